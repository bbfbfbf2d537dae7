"""`mobula export --cuda`. Its kernels run in the emulator, beside a stand-in for the driver."""

import ctypes
import subprocess

import numpy as np
import pytest
from emulation import EMULATOR
from exported_ops import FILES, scale, scale_backward
from exporting import caller, check_blend, export, floats, rubbish

import mobula
from mobula_ops._build.gpu_toolchain import find_nvcc

pytestmark = pytest.mark.needs("nvcc")

# The first loop's tape is planned from a parameter, and the second's needs an arena.
CHAIN = '''
mobula.from_kernel("""
MOBULA_KERNEL chain_kernel(int n, const float* x, float* y, int steps) {
  parfor(n, [&](int i) {
    float h = x[i];
    for (int j = 0; j < steps; ++j) h = h * h * 0.001f + h * 0.999f;
    for (int j = 0; j < int(400 * x[i]); ++j) h = h * h * 0.001f + h * 0.999f;
    y[i] = h;
  });
}""", "x[n] -> y[n]")
'''


def with_operators(*names, more=""):
    lines = FILES["Ops.py"].splitlines(keepends=True)
    kept = (x for x in lines if "from_kernel(" not in x or any(f"k.{y}," in x for y in names))
    return FILES | {"Ops.py": "".join(kept) + more}


def check_in_emulator(place):
    """This needs a process of its own, which takes the stand-in for the driver."""
    driver, call = ctypes.CDLL("libcuda.so.1"), caller(place, uses_gpu=1, gpu=1, stream=77)

    def state(name):
        return ctypes.c_int.in_dll(driver, name)

    x, w, y, dx, dw = floats(50, 40), floats(40), rubbish(50, 40), rubbish(50, 40), rubbish(40)
    assert not call("scale", x, w, None, y, None)
    np.testing.assert_allclose(y, scale(x, w), atol=1e-5)
    assert not call("scale_backward", x, w, None, x, dx, dw, None, None)
    np.testing.assert_allclose(dw, scale_backward(x, w, x)[1], 1e-4)
    for shapes in ([(9, 70), (9, 70)], [(9, 72), (72,), None], [(9, 1), None, (2, 1, 7)]):
        check_blend(call, shapes)
    assert (state("waits").value, state("last_stream").value) == (0, 77)

    x = np.linspace(0.1, 0.9, 40, dtype="f4")
    expected = mobula.vjp(mobula.op.load("Ops").op.chain, x, steps=100)[1](x)[0]
    for waits in (2, 3):  # Only the first call has to run twice.
        assert not call("chain_backward", x, x, dw, ctypes.c_int64(100))
        np.testing.assert_allclose(dw, expected, 1e-3)
        assert state("waits").value == waits

    failure = call("take", w, np.array([40]), rubbish(1))
    assert "kernels.cpp:13: index 40 is out of bounds" in failure
    assert not call("take", w, np.array([39]), rubbish(1))
    assert "invalid device" in caller(place, uses_gpu=1, gpu=2)(
        "take", w, np.array([0]), rubbish(1)
    )
    state("major").value = 8
    assert "sm_90: it needs" in caller(place, uses_gpu=1)("take", w, np.array([0]), rubbish(1))
    assert state("live_allocations").value == state("pushed_contexts").value == 0


def test_its_plans_run_on_the_hosts_stream(python, tmp_path):
    words = "Ops", "-o", "both", "--dtypes=float32", "--cuda=sm_90"
    files = with_operators("scale", "take", more=CHAIN)
    export(tmp_path, files, *words, env={"NVCC": str(EMULATOR / "nvcc")})
    build = [find_nvcc(mobula.config.NVCC, ""), "-shared", "-Xcompiler=-fPIC", "-cudart=none"]
    subprocess.run([*build, EMULATOR / "driver.c", "-o", tmp_path / "libcuda.so.1"], check=True)
    code = "import pathlib, test_export_gpu as t; t.check_in_emulator(pathlib.Path.cwd() / 'both')"
    python(code, env={"LD_LIBRARY_PATH": tmp_path})


def test_nvcc_compiles_it_and_the_library_still_works_without_a_driver(tmp_path):
    formula = """
import mobula
mobula.elementwise("template <typename T> MOBULA_DEVICE T times(T x, T y) { return x * y; }")
"""
    export(tmp_path, {"Ops.py": formula}, "Ops", "-o", "real", "--dtypes=float16", "--cuda=sm_90")
    x, y = floats(5, dtype="f2"), rubbish(5, dtype="f2")
    assert not caller(tmp_path / "real")("times", x, x, y, None, None)
    assert y.tolist() == (x * x).tolist()
    if not mobula.utils.list_gpus():
        assert "libcuda" in caller(tmp_path / "real", uses_gpu=1)("times", x, x, y, None, None)


@pytest.mark.gpu
@pytest.mark.needs("torch on a GPU")
def test_the_package_trains_on_a_real_gpu(python, tmp_path):
    import torch

    target = "--cuda=sm_{}{}".format(*torch.cuda.get_device_capability())
    export(tmp_path, with_operators("scale"), "Ops", "-o", "card", "--dtypes=float64", target)
    code = """
        import card, torch
        x, w = (torch.randn(n).double().cuda().requires_grad_() for n in ((5, 3), 3))
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda.current_stream().wait_stream(torch.cuda.default_stream())
            torch.testing.assert_close(card.scale(x, w), 0.5 * x * x * w)
            both = lambda x, w: card.blend(card.scale(x, w), w)
            assert torch.autograd.gradcheck(both, (x, w), nondet_tol=1e-9)
    """
    python(code)
