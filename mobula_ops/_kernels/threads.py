"""How many threads a kernel call may use."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Iterable
from pathlib import Path

from .. import config
from .._memory.protocol import MemoryAdapter

_MOST_THREADS = 1024
_FORKED_WITHOUT_EXEC = 0x40


def thread_count(adapters: Iterable[MemoryAdapter]) -> int:
    if fixed := fixed_count():
        return fixed
    for adapter in adapters:
        if count := adapter.thread_count():
            return min(count, _MOST_THREADS)
    return default_count()


def fixed_count() -> int:
    """The thread count that overrides a framework's own setting, or 0 if there is none."""
    # OpenMP hangs in a forked child if the parent ever ran a parallel region, torch's included.
    return 1 if _is_forked or not config.REWRITE_KERNELS else config.HOST_NUM_THREADS


@functools.cache
def default_count() -> int:
    # The variable may list a count for each level of nesting.
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        return min(int(asked), _MOST_THREADS)
    return min(_usable_cpus(), *cpu_quotas(Path("/sys/fs/cgroup")), _MOST_THREADS)


def _usable_cpus() -> int:
    return len(os.sched_getaffinity(0))


def cpu_quotas(root: Path, membership: Path = Path("/proc/self/cgroup")) -> list[int]:
    """The limits that a container sets without hiding any CPU, rounded up to whole CPUs."""
    folders = {root, root / "cpu"}
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            folders |= {
                top / part for top in (root, root / "cpu") for part in (group, *group.parents)
            }
    quotas = []
    for folder in folders:
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # No limit is "max" or -1.
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                quotas += [math.ceil(quota / period)] if quota > 0 else []
    return quotas


def _was_forked_before_import() -> bool:
    try:
        # The second field is the program's name, which may hold spaces and brackets.
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
    except (OSError, IndexError, ValueError):
        return False


def _note_fork() -> None:
    global _is_forked
    _is_forked = True


_is_forked = _was_forked_before_import()
os.register_at_fork(after_in_child=_note_fork)
