"""`mobula export`: its command, its C functions, and its package for PyTorch."""

import concurrent.futures
import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from exported_ops import FILES, scale, scale_backward

import mobula_ops as mobula
from mobula_ops._prebuilt.targets import cpu_targets

TESTS = Path(__file__).parent
# The numbers of mobula_dtype, which cannot change.
DTYPES = {np.dtype("int32"): 4, np.dtype("int64"): 5, np.dtype("f4"): 12, np.dtype("f8"): 13}
WITHOUT_TOOLKIT = "import sys; sys.modules['mobula_ops'] = sys.modules['mobula'] = None\n"


class CArray(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int),
        ("shape", ctypes.c_int64 * 16),
    )


def as_c(x):
    if isinstance(x, np.ndarray):
        return ctypes.byref(CArray(x.ctypes.data, DTYPES[x.dtype], x.ndim, x.shape))
    return x


def real(value):
    return ctypes.byref(ctypes.c_double(value))


def integer(value):
    return ctypes.byref(ctypes.c_int64(value))


def floats(*shape, dtype="f4"):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(dtype)


def rubbish(*shape, dtype="f4"):
    return np.full(shape, np.nan, dtype)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    (folder / "Ops").mkdir()
    for name, text in FILES.items():
        (folder / "Ops" / name).write_text(text)
    target = cpu_targets(only_usable=True)[0]
    words = [sys.executable, "-m", "mobula", "export", "Ops", "-o", "demo", "--cpu", target]
    subprocess.run(
        words, cwd=folder, env=os.environ | {"PYTHONPATH": str(TESTS.parent)}, check=True
    )
    return folder


@pytest.fixture(scope="module")
def call(folder):
    """Calls a function of the header, and gives the text of its failure."""
    library = ctypes.CDLL(str(folder / "demo/libdemo.so"))

    def call(name, *arguments):
        function = library[f"demo_{name}"]
        function.restype = ctypes.c_char_p
        return (function(None, *map(as_c, arguments)) or b"").decode()

    return call


def test_a_c_program_runs_forward_and_backward(folder, tmp_path):
    flags = ["-std=c99", "-pedantic", "-Wall", "-Werror", f"-I{folder}/demo", f"-L{folder}/demo"]
    subprocess.run(["gcc", *flags, TESTS / "export_program.c", "-ldemo"], cwd=tmp_path, check=True)
    lines = subprocess.check_output(tmp_path / "a.out", env={"LD_LIBRARY_PATH": folder / "demo"})
    x, w = np.arange(1.0, 7).reshape(2, 3), np.array([1, -2, 3])
    expected = scale(x, w, alpha=2), *scale_backward(x, w, x, alpha=2)[:2]
    found = [[*map(float, line.split())] for line in lines.splitlines()]
    assert found == [y.ravel().tolist() for y in expected]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("rows", [(), (0,), (2, 3), (5000,)])
def test_dtypes_ranks_defaults_and_any_choice_of_gradients(call, dtype, rows):
    x, dy = floats(2, *rows, 40, dtype=dtype)
    w, b = floats(2, 40, dtype=dtype)
    y = rubbish(*x.shape, dtype=dtype)
    assert not call("scale", x, w, b, y, None)
    np.testing.assert_allclose(y, scale(x, w, b), atol=1e-5)
    for wanted in ({0, 1, 2}, {0}, {1}, {2}):
        dx = [
            rubbish(*z.shape, dtype=dtype) if k in wanted else None for k, z in enumerate((x, w, b))
        ]
        assert not call("scale_backward", x, w, b, dy, *dx, None)
        for k in wanted:
            np.testing.assert_allclose(dx[k], scale_backward(x, w, dy)[k], rtol=1e-4, atol=1e-3)


def test_lengths_and_templates_from_parameters_with_a_backward_by_hand(call):
    x, y, first, dx = floats(7), rubbish(2), rubbish(2), rubbish(7)
    assert not call("pool", x, y, first, integer(3), integer(1))
    np.testing.assert_allclose(y, 2 * x[:6].reshape(2, 3).sum(1), rtol=1e-6)
    assert first.tolist() == x[:6:3].tolist()
    dy = floats(3)
    assert not call("pool_backward", x, dy, -0.0 * dy, dx, None, None)
    assert dx.tolist() == [*dy.repeat(2), 0]
    assert "a gradient for 'first'" in call("pool_backward", x, dy, dy, dx, None, None)


def test_writing_in_place_pasted_cuda_and_the_toolkits_seeds(call, folder):
    p, g, y = floats(100), floats(100)[::-1].copy(), rubbish(100)
    assert not call("step", p, g, ctypes.c_double(0.25))
    np.testing.assert_allclose(p, floats(100) - g / 4, atol=1e-6)
    assert not call("square_backward", p, g, y)
    np.testing.assert_allclose(y, 2 * p * g, rtol=1e-6)
    assert not call("noise", p, np.array([5, 1], "i4"), y)
    kernel = mobula.load_file(folder / "Ops/kernels.cpp").noise
    own = mobula.from_kernel(kernel, "x[*n] -> y[*n]", publish=False)
    assert y.tolist() == own(p, seed=5 + 2**32).tolist()


def test_each_mistake_is_an_error_that_names_it(call):
    x, w, y, one = floats(2, 3), floats(3), rubbish(2, 3), rubbish(1)
    for text, *arguments in [
        ("'w[c]' has the shape (4), but the call needs (3)", "scale", x, floats(4), None, y, None),
        ("but w[c] needs rank 1", "scale", x, x, None, y, None),
        ("'w' is missing", "scale", x, None, None, y, None),
        ("not exported for this call", "scale", x, w.astype("f8"), None, y, None),
        ("'y' has the shape (3)", "scale", x, w, None, rubbish(3), None),
        ("'y' is written, and shares memory with 'x'", "scale", x, w, None, x, None),
        ("'alpha' is 1.0000000000000001e+300", "scale", x, w, None, y, real(1e300)),
        ("'d_y' has the shape (3)", "scale_backward", x, w, None, w, y, None, None, None),
        ("this call has no d_b", "scale_backward", x, w, None, x, None, None, rubbish(3), None),
        ("divides by zero", "pool", w, one, rubbish(1), integer(0), None),
        ("cannot be negative", "pool", w, one, rubbish(1), integer(-1), None),
        ("from -128 to 127", "pool", floats(200), one, rubbish(1), integer(200), None),
        ("kernels.cpp:12", "take", floats(20), np.array([13]), one),
        ("unlucky", "take", floats(20), np.array([13]), one),
        ("index 20", "take", floats(20), np.array([20]), one),
        ("index 20", "take_backward", floats(20), np.array([20]), one, rubbish(20)),
        ("'p' is written, and shares memory", "step", w[1:], w[:2], ctypes.c_double(1)),
    ]:
        failure = call(*arguments)
        assert failure.startswith(f"{arguments[0]}(): ")
        assert text in failure


def test_a_failed_call_leaves_nothing_to_free(call):
    y = CArray()
    assert call("take", floats(3), np.array([3]), ctypes.byref(y))
    assert y.data is None


def test_threads_get_their_own_results_and_failures(call):
    def work(k):
        x, y = floats(4), rubbish(50000)
        failure = call("take", x, np.full(len(y), k), y)
        return f"index {k}" in failure if k >= 4 else not failure and (y == x[k]).all()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, [*range(8)] * 10))


def test_a_class_is_refused_by_name_and_a_subclass_too(command, python, write, tmp_path):
    write("Ops/kernels.cpp", FILES["kernels.cpp"].partition("MOBULA_KERNEL take")[0])
    write(
        "Ops/Ops.py",
        """
        import mobula_ops as mobula
        kernel = mobula.load_file(__file__.replace("Ops.py", "kernels.cpp")).scale
        plain = mobula.from_kernel(kernel, "x[*n, c], w[c], b[c] -> y[*n, c]", publish=False)
        @mobula.op.register
        class Tripled(plain):
            def __init__(self): super().__init__(alpha=3)
        """,
    )
    command("export", "Ops", "-o", "out", "--dtypes", "float32", status=1)
    assert "Tripled: it is a class" in python.stderr
    assert not (tmp_path / "out").exists()
    command("export", "Ops", "-o", "my-ops", status=2)
    assert "'my-ops' cannot start" in python.stderr


@pytest.mark.parametrize("name", ["__init__.py", "mine.h", "libmine.so"])
def test_a_file_of_the_users_is_never_replaced(command, python, write, folder, name):
    path = write(f"mine/{name}", "my own")
    command("export", folder / "Ops", "-o", "mine", status=1)
    assert "is not an export's" in python.stderr
    assert path.read_text() == "my own"


def test_the_package_trains_compiles_and_exports_with_only_torch(folder, python):
    pytest.importorskip("torch")
    script = (TESTS / "export_in_torch.py").read_text()
    assert python(WITHOUT_TOOLKIT + script, env={"PYTHONPATH": folder}) == "passed"
