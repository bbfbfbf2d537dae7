"""How each operator's time and peak memory grow at ten times its benchmark's size."""

from __future__ import annotations

import ctypes
import functools
import gc
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from library import CASES
from ported_kernels.cases import PORTS, Port
from ports import runs_of
from timing import median_seconds

HEADING = "| Case | Time | Peak memory |\n|---|---|---|"


def peak_bytes(run: Callable[[], object]) -> int:
    """Beyond what the process held before."""

    def status(field: str) -> int:
        return 1024 * int(
            re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]
        )

    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    run()
    return status("VmHWM") - before


def library_run(name: str, scale: int) -> Callable[[], object]:
    case = CASES[name](scale)
    return case.passes(case.ours, case.inputs)


def port_run(port: Port, scale: int) -> Callable[[], object]:
    return runs_of(port, torch.float32, scale)["ours"]


def measure(is_chosen: Callable[[str], bool]) -> Iterator[str]:
    makers = {name: functools.partial(library_run, name) for name in CASES}
    makers |= {f"Ported `{x.name}`": functools.partial(port_run, x) for x in PORTS.values()}
    for name in filter(is_chosen, makers):
        runs = {scale: makers[name](scale) for scale in (1, 10)}
        for run in runs.values():
            run()
        times, peaks = (
            median_seconds(runs, rounds=5),
            [peak_bytes(run) / 2**20 for run in runs.values()],
        )
        memory = f"{peaks[0]:.0f} to {peaks[1]:.0f} MiB"
        yield f"| {name} | {times[10] / times[1]:.1f} times | {memory} |"
