"""Runs `mobula export`, and calls the C functions of its library."""

import ctypes
import fcntl
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from exported_ops import FILES

from mobula_ops._loading.folders import load_folder
from mobula_ops._prebuilt.targets import cpu_targets

TESTS = Path(__file__).parent
TARGET = cpu_targets(only_usable=True)[0]
WITHOUT_TOOLKIT = "import sys; sys.modules['mobula_ops'] = sys.modules['mobula'] = None\n"
# The numbers of mobula_dtype, which cannot change.
DTYPES = {"bool": 1, "int32": 4, "int64": 5, "float16": 10, "float32": 12, "float64": 13}
DTYPES |= {"float8_e5m2": 15, "complex64": 16}


def export(folder, files, *words, env=None):
    """Writes the files to the operator folder `Ops` in that one, and gives what is printed."""
    (folder / "Ops").mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / "Ops" / name).write_text(text)
    command = [sys.executable, "-m", "mobula", "export", *words, "--cpu", TARGET]
    variables = os.environ | {"PYTHONPATH": f"{TESTS.parent}:{TESTS}", **(env or {})}
    return subprocess.check_output(command, cwd=folder, env=variables, text=True)


def demo_folder(tmp_path_factory):
    """It holds the operators of exported_ops.py, and their export `demo`. All workers share it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "export"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "demo").exists():
            export(folder, FILES, "Ops", "LayerNorm", "-o", "demo")
    return folder


def in_toolkit(folder):
    """The operators of `demo_folder`. They are not published, since other tests use their names."""
    return load_folder(str(folder / "Ops"), publishes=False).op


class CArray(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int),
        ("shape", ctypes.c_int64 * 16),
    )


class Options(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("threads", "uses_gpu", "gpu", "waits")),
        ("stream", ctypes.c_void_p),
    )


def caller(place, **options):
    """Gives a function that calls one of the header's, and gives the text of its failure."""
    library = ctypes.CDLL(str(place / f"lib{place.name}.so"))

    def as_c(x):
        if isinstance(x, np.ndarray):
            return ctypes.byref(CArray(x.ctypes.data, DTYPES[x.dtype.name], x.ndim, x.shape))
        return x

    def call(name, *arguments):
        function = library[f"{place.name}_{name}"]
        function.restype = ctypes.c_char_p
        return (function(ctypes.byref(Options(**options)), *map(as_c, arguments)) or b"").decode()

    return call


def real(value):
    return ctypes.byref(ctypes.c_double(value))


def integer(value):
    return ctypes.byref(ctypes.c_int64(value))


def floats(*shape, dtype="f4"):
    return np.asarray(np.random.default_rng(len(shape)).normal(size=shape), dtype)


def rubbish(*shape, dtype="f4"):
    return np.full(shape, np.nan, dtype)


def check_blend(call, shapes, dtype="f4", tolerance=1e-4):
    """Compares both passes of the formula `blend` with NumPy's. None stands for the number 1.5."""
    arrays = [None if shape is None else floats(*shape, dtype=dtype) for shape in shapes]
    numbers = [real(1.5) if x is None else None for x in arrays] + [None] * (3 - len(arrays))
    x, y, share = [1.5 if z is None else z.astype("f8") for z in arrays] + [0.25] * (
        3 - len(arrays)
    )
    arrays += [None] * (3 - len(arrays))
    expected = np.asarray(x + share * y * y)
    found, dy = rubbish(*expected.shape, dtype=dtype), floats(*expected.shape, dtype=dtype)
    assert not call("blend", *arrays, found, *numbers)
    np.testing.assert_allclose(found, expected, tolerance, tolerance)
    gradients = [z if z is None else rubbish(*z.shape, dtype=dtype) for z in arrays]
    assert not call("blend_backward", *arrays, dy, *gradients, *numbers)
    for gradient, slope in zip(gradients, (1, 2 * share * y, y * y), strict=True):
        if gradient is not None:
            padded = (1,) * (dy.ndim - gradient.ndim) + gradient.shape
            axes = tuple(d for d, length in enumerate(padded) if length == 1)
            total = (dy.astype("f8") * slope).sum(axes).reshape(gradient.shape)
            np.testing.assert_allclose(gradient, total, tolerance, 10 * tolerance)
    return arrays, dy, gradients
