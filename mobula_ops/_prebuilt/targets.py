"""The processors that a bundle can be built for, and which of those builds this machine can run."""

from __future__ import annotations

import platform
import re
from collections.abc import Iterable

from .._build.toolchain import Settings, cpu_identity

# The suffix of a target that is built without OpenMP. A machine with no compiler often lacks
# OpenMP's library too.
SERIAL = "-serial"

_V3 = "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3 abm avx avx2 bmi1 bmi2 f16c fma movbe xsave"
# For each architecture, the values of -march from best to worst, with the features that
# /proc/cpuinfo must list for each.
_LEVELS = {
    "x86_64": {
        "x86-64-v4": f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl",
        "x86-64-v3": _V3,
        "x86-64": "",
    },
    "aarch64": {"armv8-a": ""},
}


def cpu_targets(only_usable: bool = False) -> list[str]:
    """This architecture's targets, best first. `only_usable` drops any that this CPU can't run."""
    features = set(" ".join(cpu_identity()).split())
    levels = _LEVELS.get(platform.machine(), {})
    found = [
        name for name, needs in levels.items() if not only_usable or {*needs.split()} <= features
    ]
    return found + [name + SERIAL for name in found[-1:]]


def best_gpus_first(targets: Iterable[str]) -> list[str]:
    return sorted(targets, key=lambda name: (int(re.sub(r"\D", "", name)), name), reverse=True)


def ranked(settings: Settings, offered: Iterable[str]) -> list[str]:
    """The `offered` targets that can run a call with these settings, best first."""
    if settings.debug or not (settings.optimise and settings.rewrites) or settings.backend == "hip":
        return []
    if settings.backend == "cpu":
        usable = cpu_targets(only_usable=True)
        return [name for name in usable[0 if settings.openmp else -1 :] if name in offered]
    # A library holds PTX beside its machine code, so the driver can compile it for a newer GPU.
    own = re.fullmatch(r"sm_(\d+)\w?", settings.architecture)
    older = [int(found[1]) for name in offered if (found := re.fullmatch(r"sm_(\d+)", name))]
    fitting = [f"sm_{number}" for number in sorted(older)[::-1] if own and number <= int(own[1])]
    return [name for name in dict.fromkeys([settings.architecture, *fitting]) if name in offered]
