"""Sends GPU calls to the emulator, in which kernels take the GPU's path and then run on the CPU."""

import contextlib
import sys
from pathlib import Path
from unittest import mock

import mobula

EMULATOR = Path(__file__).parent / "emulator"


@contextlib.contextmanager
def emulating(compiler="nvcc"):
    """Gives the stand-in for CuPy."""
    with mock.patch("sys.path", [str(EMULATOR), *sys.path]):
        import cupy
    cupy.current.streams.clear()
    with (
        mock.patch("mobula_ops._memory.driver.architecture", return_value="sm_90"),
        mock.patch.object(cupy.current, "is_available", True),
        mobula.config.TempConfig(NVCC=EMULATOR / compiler),
    ):
        yield cupy
