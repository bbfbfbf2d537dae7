"""Asks nvcc's assembler, ptxas, what each GPU function needs of a multiprocessor."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from .compiler import STATISTICS_FLAG
from .forward import compile_request
from .request import Request

# As kBarrierBytes in mobula/gpu/threads.h.
_BARRIER_BYTES = 4096
_FUNCTION = re.compile(
    r"Compiling entry function '(?P<symbol>\w+)'.*?(?P<local>\d+) bytes stack frame, "
    r"(?P<spilled>\d+) bytes spill stores.*?Used (?P<registers>\d+) registers"
    r"(?:[^\n]*?(?P<shared>\d+) bytes smem)?",
    re.S,
)


class Resources(NamedTuple):
    """What one __global__ function needs."""

    symbol: str
    # These three are for each thread. Local memory holds spilled registers and indexed arrays.
    registers: int
    spilled_bytes: int
    local_bytes: int
    # This is for each block.
    shared_bytes: int

    @property
    def is_own(self) -> bool:
        """Whether the source itself defines it, so that it chooses the launch's blocks too."""
        return "mobula_detail3gpu5Setup" not in self.symbol and "gpu10kernel_run" not in self.symbol

    @property
    def runs_as_one_block(self) -> bool:
        return not self.is_own and self.shared_bytes >= _BARRIER_BYTES


def resources_of(request: Request) -> list[Resources]:
    """Compiles the request, and returns an item for each __global__ function in it."""
    toolchain = request.toolchain._replace(flags=(*request.toolchain.flags, STATISTICS_FLAG))
    with tempfile.TemporaryDirectory() as name:
        compiled, _ = compile_request(request._replace(toolchain=toolchain), Path(name))
    return [
        Resources(
            x["symbol"], *(int(x[k] or 0) for k in ("registers", "spilled", "local", "shared"))
        )
        for x in _FUNCTION.finditer(compiled.statistics)
        # The empty kernel that prepares a device for a source's own kernels is of no interest.
        if "7Nothing" not in x["symbol"]
    ]
