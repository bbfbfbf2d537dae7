"""An export in each of its hosts, in processes that have no toolkit and no compiler."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from export_models import W, reference
from exported_ops import FILES
from exporting import TESTS, WITHOUT_TOOLKIT, demo_folder, export, in_toolkit

import mobula

STORED = TESTS / "fixtures/export-1"
REFUSAL = "take(): kernels.cpp:13: index 4 is out of bounds for 'x', whose length is 4."
NEEDS = {"onnx": ("torch", "onnxscript", "onnxruntime"), "jax": ("jax",)}
each_portable_host = pytest.mark.parametrize(
    "host", [pytest.param(name, marks=pytest.mark.needs(*needs)) for name, needs in NEEDS.items()]
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return demo_folder(tmp_path_factory)


@pytest.fixture
def alone(python, folder):
    """Runs a script beside an export."""
    return lambda code, *words, beside=folder: python(
        WITHOUT_TOOLKIT + code, *words, env={"PYTHONPATH": beside, "CXX": "false"}
    )


@pytest.fixture
def store(python, folder, tmp_path):
    shutil.copytree(folder / "Ops", tmp_path / "Ops")
    return lambda host: python((TESTS / "export_models.py").read_text(), "store", host)


@pytest.fixture
def serve(alone):
    return lambda host, **where: alone(
        (TESTS / "export_models.py").read_text(), "serve", host, **where
    )


@pytest.mark.needs("torch")
def test_the_package_trains_compiles_and_exports_with_only_torch(alone):
    assert alone((TESTS / "export_in_torch.py").read_text()) == "passed"


@pytest.mark.needs("torch")
def test_aot_inductor_runs_an_unchanged_model_from_python_and_from_cpp(
    store, serve, python, folder
):
    import torch

    if torch.__version__ < "2.10":
        pytest.skip("an older torch passes no strings to a library")
    store("aoti")
    root = Path(torch.__file__).parent
    flags = [f"-I{root}/include", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-Wl,--no-as-needed"]
    build = [
        "g++",
        "-std=c++20",
        TESTS / "export_aoti.cpp",
        *flags,
        "-ltorch",
        "-ltorch_cpu",
        "-lc10",
    ]
    subprocess.run(build, cwd=python.folder, check=True)
    printed = subprocess.check_output(["./a.out", folder / "demo/libdemo.so"], cwd=python.folder)
    x = np.ones((5, 4))
    expected = [y.sum() for y in (*reference(x, W), 0.75 * x - 2.5 * W)] + [2, 0]
    np.testing.assert_allclose([*map(float, printed.split())], expected, rtol=1e-5)
    assert REFUSAL in serve("aoti") + python.stderr  # torch 2.10 only logs it.
    with_toolkit = "import mobula; mobula.op.load('Ops'); mobula.op.LayerNorm\n"
    with_toolkit += "import export_models; export_models.serve_aoti()"
    assert "index 4 is out of bounds" in python(with_toolkit) + python.stderr


@each_portable_host
def test_a_stored_model_runs_with_a_dynamic_batch_on_a_new_export_and_an_old_one(
    store, serve, host
):
    store(host)
    assert REFUSAL in serve(host)
    if os.uname().machine == "x86_64":
        assert REFUSAL in serve(host, beside=STORED)


@each_portable_host
def test_a_new_export_serves_a_model_of_format_1(serve, host, tmp_path):
    shutil.copy(STORED / f"model.{host}", tmp_path)
    assert REFUSAL in serve(host)


@pytest.mark.slow
def test_the_oldest_onnx_runtime_serves_it_too(folder, tmp_path):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("that is the oldest for Python 3.11")
    pip = [sys.executable, "-m", "pip", "install", "-qq", "--target", tmp_path / "old"]
    subprocess.run([*pip, "onnxruntime==1.15.0", "numpy<2"], check=True)
    command = [sys.executable, TESTS / "export_models.py", "serve", "onnx"]
    paths = {"PYTHONPATH": f"{tmp_path}/old:{folder}"}
    assert REFUSAL in subprocess.check_output(command, cwd=STORED, env=paths, text=True)


def test_the_package_needs_only_numpy_for_numpys_arrays(alone):
    code = """
import numpy as np, demo, pytest
x = np.arange(6.0).reshape(3, 2).T
assert demo.scale(x, np.ones(3), alpha=2).tolist() == (2 * x * x).tolist()
assert demo.blend(x, np.float32(2)).tolist() == (x + 1).tolist()
p = np.ones((2, 2), "f4")
assert demo.step(column := p[:, 0], np.ones(2, "f4"), rate=3) is column
assert p.tolist() == [[-2, 1], [-2, 1]]
assert (demo.noise(p, seed=1) == demo.noise(p, seed=np.int32(1))).all()
assert (demo.noise(p) != p).all()
with pytest.raises(ValueError, match="may share an address"):
    demo.step(np.lib.stride_tricks.as_strided(p, strides=(4, 4)), p + 1, rate=1)
with pytest.raises(ValueError, match="not an integer"):
    demo.pool(p[0], k=1.5)
print(sorted({"torch", "jax"} & {*sys.modules}))
"""
    assert alone(code) == "[]"


@pytest.mark.needs("jax")
def test_the_package_trains_with_only_jax(alone):
    code = """
import demo, jax, numpy as np, pytest
x, w = jax.numpy.arange(6.0).reshape(2, 3), jax.numpy.array([1.0, -2, 3])
def ours(x, w):
    sums, _ = demo.pool(demo.scale(x, w, alpha=2).ravel(), k=3)
    return demo.blend(sums, 2.0, share=sums).sum()
found = jax.jit(jax.value_and_grad(ours, (0, 1)))(x, w)
expected = jax.value_and_grad(lambda x, w: 10 * (x * x * w).sum(), (0, 1))(x, w)
jax.tree.map(np.testing.assert_allclose, found, expected)
np.testing.assert_allclose(jax.vmap(demo.square)(x), x * x)
np.testing.assert_allclose(demo.step(x, x, rate=3), -2 * x)
noisy = lambda x: demo.noise(x, seed=jax.random.key(0)).sum()
np.testing.assert_allclose(jax.grad(noisy)(w) @ w, noisy(w), 1e-6)
assert (jax.jit(demo.noise)(w, seed=7) == demo.noise(w, seed=7)).all()
with jax.enable_x64() if hasattr(jax, "enable_x64") else jax.experimental.enable_x64():
    np.testing.assert_allclose(jax.jit(demo.blend)(w, 2.0), w + 1)
with pytest.raises(ValueError, match="would have the shape"):
    demo.pool(w, k=-1)
with pytest.raises(Exception, match="needs"):
    demo.scale(x, w[:2]).block_until_ready()
with pytest.raises(TypeError, match="without d_p"):
    jax.grad(lambda x: demo.step(x, x, rate=1).sum())(x)
print("torch" in sys.modules)
"""
    assert alone(code) == "False"


@pytest.mark.needs("torch")
def test_an_operator_may_have_a_name_of_pythons_or_of_torchs(alone, tmp_path):
    text = """import mobula
for name in ("sum", "filter", "name"):
    head = f"template <typename T> MOBULA_DEVICE T {name}"
    mobula.elementwise(head + "(T x, int self) { return x * self; }")
"""
    export(tmp_path, {"Ops.py": text}, "Ops", "-o", "named", "--dtypes", "float32")
    code = """
import named, pytest, torch
x = torch.ones((), requires_grad=True)
named.name(named.filter(named.sum(x, 2), 3), self=4).backward()
print(x.grad.item())
with pytest.raises(RuntimeError, match="'self' is 4294967296"):
    named.sum(x, 2**32)
"""
    assert alone(code, beside=tmp_path) == "24.0"


@pytest.mark.needs("torch", "jax")
def test_two_exports_and_the_toolkit_share_a_process(python, folder, tmp_path):
    """`other` has the very same LayerNorm, and another `scale`."""
    files = {
        "kernels.cpp": FILES["kernels.cpp"].replace("alpha * x", "-alpha * x"),
        "Ops.py": FILES["Ops.py"].partition("mobula.from_kernel(k.take")[0],
    }
    export(tmp_path, files, "Ops", "LayerNorm", "-o", "other")
    code = """
        import sys, demo, other, jax.export, mobula, pytest, torch
        op, x, w = mobula.op.load(sys.argv[1]).op, torch.ones(2, 2), torch.ones(2)
        assert demo.scale(x, w).sum() == 2 == -other.scale(x, w).sum()
        # Only the toolkit has this dtype.
        compiled = torch.compile(op.scale, backend="aot_eager", fullgraph=True)
        assert compiled(x.half(), w.half()).sum() == 2
        x, w = jax.numpy.eye(2), jax.numpy.ones(2)
        assert demo.scale(x, w).sum() == 1 == -other.scale(x, w).sum()
        assert jax.export.export(jax.jit(mobula.op.LayerNorm))(x).call(x)[0, 0] > 0.99
        with pytest.raises(Exception, match="different operators of this name"):
            jax.export.export(jax.jit(op.scale))(x, w).call(x, w).block_until_ready()
    """
    python(code, folder / "Ops", env={"PYTHONPATH": f"{folder}:{tmp_path}:{TESTS.parent}"})


@pytest.mark.needs("jax")
def test_jax_infers_symbolic_shapes_and_refuses_what_no_export_serves(folder):
    import jax.export

    n, m = jax.export.symbolic_shape("n, m")
    x, op = jax.ShapeDtypeStruct((n, m), "f4"), in_toolkit(folder)
    smaller = mobula.from_kernel(
        "MOBULA_KERNEL smaller_kernel(const float* x, float* y) {}",
        "x[n, m] -> y[min(n, m), 2 * m]",
        publish=False,
    )
    assert jax.eval_shape(smaller, x).shape == (jax.core.min_dim(n, m), 2 * m)
    assert jax.eval_shape(lambda x: op.pool(x.ravel(), k=3)[0], x).shape == (n * m // 3,)
    for function in (mobula.op.Softmax, mobula.op.LayerNorm, lambda x: op.blend(x, x[0])):
        assert jax.eval_shape(jax.grad(lambda x, f=function: f(x).sum()), x).shape == (n, m)
    for function, text in (
        (mobula.op.Softmax, "Softmax cannot be exported"),
        (lambda x: jax.jvp(op.blend, (x, x), (x, x)), "no forward mode"),
        (lambda x: op.rank(x[0]), "no int64 without jax_enable_x64"),
    ):
        with pytest.raises(mobula.OperatorError, match=text):
            jax.export.export(jax.jit(function))(x)
    stepped = jax.export.export(jax.jit(lambda x: op.step(x, x, rate=1)))(x)
    with pytest.raises(mobula.OperatorError, match="step has no gradient"):
        stepped.serialize(vjp_order=1)
