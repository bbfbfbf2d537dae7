"""Compiles a kernel's ISPC twin, for each target that this processor supports."""

from __future__ import annotations

import ctypes
import functools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from plain_kernels import FOLDER
from plain_kernels.cases import Arguments

# Each target, with the flag that it needs in /proc/cpuinfo.
# Those that are wider than a register run several vectors at once, which hides latency.
TARGETS = {
    "avx512skx-i8x64": "avx512vl",
    "avx512skx-i16x32": "avx512vl",
    "avx512skx-i32x16": "avx512vl",
    "avx512skx-i32x8": "avx512vl",
    "avx2-i32x16": "avx2",
    "avx2-i32x8": "avx2",
    "sse4-i32x4": "sse4_2",
    "neon-i32x4": "asimd",
}


def compiler() -> str:
    if path := shutil.which(os.environ.get("ISPC", "ispc")):
        return path
    raise SystemExit(
        "These rows need the ISPC compiler. Get it with `micromamba install -c conda-forge ispc`, "
        "and put it on PATH or set the environment variable ISPC to its path."
    )


def compiled(name: str, target: str) -> Callable[..., None]:
    with tempfile.TemporaryDirectory() as folder:
        code, library = Path(folder, f"{name}.o"), Path(folder, f"{name}.so")
        options = ["-O3", "--pic", "--addressing=32", "--wno-perf", f"--target={target}"]
        subprocess.run([compiler(), *options, FOLDER / f"{name}.ispc", "-o", code], check=True)
        subprocess.run(["g++", "-shared", code, "-o", library], check=True)
        return ctypes.CDLL(str(library))[name]


def calls(name: str, arguments: Arguments) -> dict[str, Callable[[], None]]:
    """The twin with its arguments bound, by target."""
    flags = Path("/proc/cpuinfo").read_text().split()
    arrays = [*arguments.inputs, *arguments.outputs]
    pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in arrays]
    return {
        target: functools.partial(compiled(name, target), *arguments.lengths, *pointers)
        for target, flag in TARGETS.items()
        if flag in flags
    }
