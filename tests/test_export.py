"""`mobula export`: its command, and its C functions."""

import concurrent.futures
import ctypes
import re
import subprocess

import numpy as np
import pytest
from exported_ops import FILES, scale, scale_backward
from exporting import (
    DTYPES,
    TARGET,
    TESTS,
    CArray,
    caller,
    check_blend,
    demo_folder,
    export,
    floats,
    in_toolkit,
    integer,
    real,
    rubbish,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import mobula_ops as mobula


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return demo_folder(tmp_path_factory)


@pytest.fixture(scope="module")
def call(folder):
    return caller(folder / "demo")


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
        ("'alpha' is 1e+300", "scale", x, w, None, y, real(1e300)),
        ("'d_y' has the shape (3)", "scale_backward", x, w, None, w, y, None, None, None),
        ("this call has no d_b", "scale_backward", x, w, None, x, None, None, rubbish(3), None),
        ("divides by zero", "pool", w, one, rubbish(1), integer(0), None),
        ("cannot be negative", "pool", w, one, rubbish(1), integer(-1), None),
        ("from -128 to 127", "pool", floats(200), one, rubbish(1), integer(200), None),
        ("kernels.cpp:12", "take", floats(20), np.array([13]), one),
        ("unlucky", "take", floats(20), np.array([13]), one),
        ("index 20", "take", floats(20), np.array([20]), one),
        ("index 20", "take_backward", floats(20), np.array([20]), one, rubbish(20)),
        ("'x' (2, 3) and 'y' (2) do not", "blend", x, w[:2], None, y, None, None, None),
        ("'y' is missing", "blend", x, None, None, y, None, None, None),
        ("'y' was given twice", "blend", x, x, None, y, None, real(1), None),
        ("not exported", "blend", x, w.astype("f8"), None, y, None, None, None),
        ("has no d_y", "blend_backward", x, None, None, x, None, y, None, None, real(1), None),
        ("eps", "LayerNorm", x, None, None, y, real(-1)),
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


def test_a_class_is_refused_by_name_and_so_is_a_subclass_with_python(
    command, python, write, tmp_path
):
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
        @mobula.op.register
        class Renamed(plain): ...
        @mobula.op.register
        class Checked(mobula.op.LayerNorm):
            def check_inputs(self, x): ...
        """,
    )
    words = "export", "Ops", "Softmax", "-o", "out", "--dtypes", "float32", "--cpu", TARGET
    command(*words, status=1)
    refused = re.findall(r"(\w+): it is a class", python.stderr)
    assert refused == ["Tripled", "Checked", "Softmax"]
    assert not (tmp_path / "out").exists()
    command("export", "Ops", "-o", "my-ops", status=2)
    assert "'my-ops' cannot start" in python.stderr


@pytest.mark.parametrize("name", ["__init__.py", "_hosts.py", "mine.h", "libmine.so"])
def test_a_file_of_the_users_is_never_replaced(command, python, write, folder, name):
    path = write(f"mine/{name}", "my own")
    command("export", folder / "Ops", "-o", "mine", status=1)
    assert "is not an export's" in python.stderr
    assert path.read_text() == "my own"


@settings(max_examples=150)
@given(
    mutually_broadcastable_shapes(num_shapes=3, min_side=0, max_side=3, max_dims=7),
    st.sets(st.integers(0, 2), max_size=2),
    st.integers(2, 3),
)
def test_a_formula_takes_any_mix_of_numbers_and_shapes(call, drawn, numbers, count):
    shapes = [None if k in numbers else x for k, x in enumerate(drawn.input_shapes[:count])]
    check_blend(call, shapes, "f8" if any(x is not None for x in shapes) else "f4")


@pytest.mark.parametrize(
    "shapes",
    [
        [(300, 700), (700,)],
        [(9, 40, 500), (40, 1), (9, 1, 500)],
        [(3, 1, 2, 1, 9000), (2, 1, 2, 1)],
    ],
)
def test_a_formulas_sums_have_the_same_bits_as_the_toolkits(call, folder, shapes):
    arrays, dy, gradients = check_blend(call, shapes, "f8")
    blend = in_toolkit(folder).blend
    expected = mobula.vjp(blend, *arrays[: len(shapes)])[1](dy)
    for found, theirs in zip(gradients[1:], expected[1:], strict=False):
        assert found.tobytes() == theirs.tobytes()


def test_a_script_adds_templates_dtypes_and_built_ins_and_numbers_stay_exact(tmp_path):
    files = {
        "Ops.py": '''
import mobula
mobula.elementwise("""template <typename T>
    MOBULA_DEVICE T pick(bool keep, T x, T power, float low = -1) {
      return keep ? pow(x, power) : low;
    }""")
mobula.from_kernel("""template <int K, typename T>
    MOBULA_KERNEL add_kernel(int n, const T* x, T* y, T step) {
      parfor(n, [&](int i) { y[i] = x[i] + K * step; });
    }""", "x[n] -> y[n]")
''',
        "calls.py": """
import mobula, numpy as np
op = mobula.op.load("Ops").op
op.pick(np.ones(3, bool), np.ones(3, "f2"), 2)
for dtype in ("i8", "f2"):
    op.add(np.ones(3, dtype), step=1, K=3)
mobula.op.CvtColor(np.ones((3, 1, 1), "f2"), mode="RGB2GRAY")
""",
    }
    printed = export(tmp_path, files, "Ops", "-o", "more", "--dtypes=float16", "--run=Ops/calls.py")
    assert "Linking pick, add, CvtColor." in printed
    call, keep = caller(tmp_path / "more"), np.array([True, False, True])
    x, y = np.array([3, 4, 1000], "f2"), rubbish(3, dtype="f2")
    assert not call("pick", keep, x, None, None, y, None, None, real(1.0004), None)
    assert y.tolist() == [np.float16(3**1.0004), -1, np.float16(1000**1.0004)]
    assert not call("pick", keep, x / 10, None, None, y, None, None, real(2), None)
    assert y.tolist() == np.where(keep, (x / 10) ** 2, -1).tolist()
    sums = np.zeros(1, "i8")
    assert not call("add", np.ones(1, "i8"), sums, ctypes.c_double(2**52), ctypes.c_int64(3))
    assert sums == 3 * 2**52 + 1
    failure = call("add", np.ones(1, "i8"), sums, ctypes.c_double(2**53 + 1), ctypes.c_int64(3))
    assert "may have been rounded" in failure
    assert "K = 3" in call("add", x, y, ctypes.c_double(1), ctypes.c_int64(4))


def test_complex_numbers_8_bit_floats_and_starting_values_are_exported(tmp_path):
    text = '''
import mobula
mobula.from_kernel("""MOBULA_KERNEL peak_kernel(int n, const std::complex<float>* z,
        const float8_e5m2* w, std::complex<float>* y, float* top, std::complex<float> a = 2) {
      parfor(n, [&](int i) { y[i] = a * z[i] * z[i] * float(w[i]), atomic_max(-norm(z[i]), top); });
    }""", "z[n], w[n] -> y[n], top[] = -inf")
'''
    export(tmp_path, {"Ops.py": text}, "Ops", "-o", "kinds")
    call, z, w = caller(tmp_path / "kinds"), np.array([1j, 2], "c8"), np.array([60, 64], "u1")
    w = CArray(w.ctypes.data, DTYPES["float8_e5m2"], 1, w.shape), w  # These bits are 1 and 2.
    y, top, dz = np.empty_like(z), rubbish(), np.empty_like(z)
    assert not call("peak", z, ctypes.byref(w[0]), y, top, real(3))
    assert (y.tolist(), top) == ([-3, 24], -1)
    gradients = np.ones_like(z), np.ones_like(top)
    assert not call("peak_backward", z, ctypes.byref(w[0]), *gradients, dz, None, None)
    assert dz.tolist() == [-4j - 2j, 16]
