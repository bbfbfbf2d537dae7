"""An operator of a `__global__` function goes wherever any other goes.

Never regenerate the fixtures: they stand for what users have stored.
"""

import copy
import inspect
import pickle
import shutil

import numpy as np
import pytest
from conftest import ROOT
from numpy.testing import assert_allclose, assert_array_equal

import mobula

HOSTED_TOO = True
FIXTURES = ROOT / "tests/fixtures"
SOURCE = (FIXTURES / "Pasted1/Pasted1.cu").read_text()
X, LINE = np.float32([[1, 2, 3], [4, 5, 6]]), {"slope": 2, "offset": 1}
# What Pasted1/calls.py prints.
PRINTED = "[29.0, 65.0] [[8.0, 10.0, 12.0], [2.0, 4.0, 6.0]] [7.0, 7.0, 0.0]"


@pytest.fixture
def total():
    kernel = mobula.load_source(SOURCE).pasted_total
    return mobula.from_kernel(kernel, "x[n, c] -> y[n]", grid="n", block=2, shared=8, publish=False)


@pytest.fixture
def folder(tmp_path):
    unbuilt = shutil.ignore_patterns("prebuilt")
    return shutil.copytree(FIXTURES / "Pasted1", tmp_path / "Pasted1", ignore=unbuilt)


def test_each_framework_gets_the_gradient(framework, total):
    (y,), (dx,) = framework.differentiate(total, [X], line=LINE)
    assert_allclose(y, 2 * X @ X[0] + 1)
    assert_allclose(dx, 2 * np.array([X[0] + X.sum(0), X[0]]))


@pytest.mark.needs("torch")
def test_torchs_graphs_and_vmap(total, tmp_path):
    import torch

    x, module = torch.tensor(X, requires_grad=True), total.as_module(line=LINE)
    compiled = torch.compile(lambda x: total(x, line=LINE), backend="aot_eager", fullgraph=True)
    torch.export.save(torch.export.export(module, (x,)), tmp_path / "total.pt2")
    for function in (compiled, torch.export.load(tmp_path / "total.pt2").module()):
        assert function(x).tolist() == [29, 65]
        assert torch.autograd.grad(function(x)[1], x)[0].tolist() == [[8, 10, 12], [2, 4, 6]]
    assert torch.vmap(module)(torch.stack([x, 0 * x])).tolist() == [[29, 65], [1, 1]]


def test_check_and_the_signature(total):
    assert str(inspect.signature(total)) == "(x, *, line)"
    assert str(inspect.signature(mobula.load_source(SOURCE).pasted_fill)) == "(value, y)"
    assert mobula.testing.check(total, X, line=LINE)


def test_a_backward_kernel_shares_the_launch():
    op = mobula.from_kernel(
        "__global__ void twice(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }",
        "x[n] -> y[n]",
        backward="__global__ void back(const float* d_y, float* d_x) { d_x[threadIdx.x] = *d_y; }",
        grid=1,
        block="n",
        publish=False,
    )
    y, pullback = mobula.vjp(pickle.loads(pickle.dumps(op)), X[1])
    assert_array_equal([y, *pullback(y)], [[8, 10, 12], [8, 8, 8]])


def test_pickles_and_copies(total):
    stored = pickle.loads((FIXTURES / "format-5.pickle").read_bytes())
    kernels = mobula.load_source(SOURCE)
    new = total, kernels, kernels.pasted_fill
    for op, kernels, fill in (stored, pickle.loads(pickle.dumps(new)), copy.deepcopy(new)):
        assert_array_equal(op(X, line=LINE), [29, 65])
        for kernel in (fill, kernels.pasted_fill):
            kernel[1, 2](7, y := np.zeros(3, "f4"))
            assert_array_equal(y, [7, 7, 0])
    assert [x.__reduce__()[1][0] for x in new] == [5, 5, 5]


def test_a_bundle_runs_with_no_compiler(folder, command, python, tmp_path):
    script = "import runpy, sys; runpy.run_path(sys.argv[1])"
    command("build", folder, "--cpu", "x86-64", "--run", folder / "calls.py")
    assert str(tmp_path) not in (folder / "prebuilt/manifest.json").read_text()
    moved = folder.rename(tmp_path.joinpath("elsewhere").mkdir() or tmp_path / "elsewhere/Pasted1")
    bare = {"PATH": "", "CXX": None, "MOBULA_CACHE_DIR": tmp_path / "empty"}
    for place in (moved, FIXTURES / "Pasted1"):
        printed = python(script, place / "calls.py", env=bare | {"PYTHONDONTWRITEBYTECODE": 1})
        assert printed == PRINTED
    (moved / "Pasted1.cu").write_text(SOURCE.replace("= value", "= -value"))
    python(script, moved / "calls.py", env=bare, status=1)
    assert "compiler" in python.stderr.splitlines()[-1]


def test_inspect_reports_on_each_function(folder, command):
    (folder / "Pasted1.cu").write_text(f"{SOURCE}__global__ void rows(float** y) {{}}")
    printed = command("inspect", folder)
    fill = "kernel pasted_fill(float value, float* y) at Pasted1/Pasted1.cu:16"
    for line in ("operator pasted_total(x, *, line)", fill, "rows cannot be loaded"):
        assert line in printed


@pytest.mark.needs("IPython")
def test_a_cell_takes_a_launch(python, tmp_path):
    script = r"""
        from IPython.core.interactiveshell import InteractiveShell
        import numpy as np
        shell = InteractiveShell.instance()
        shell.run_cell("%load_ext mobula_ops")
        text = "__global__ void mark(const float* x, float* y) { y[threadIdx.y] = blockDim.y; }"
        shell.run_cell(f"%%mobula --signature 'x[n] -> y[n]' --grid 1 --block '1,min(n,2)'\n{text}")
        print(shell.user_ns["mark"](np.ones(3, "f4")))
        shell.run_cell(f"%%mobula\n{text}")
        shell.user_ns["mark"][1, (1, 3)](np.ones(3, "f4"), y := np.zeros(3, "f4"))
        print(y)
    """
    assert python(script, env={"IPYTHONDIR": tmp_path}) == "[2. 2. 0.]\n[3. 3. 3.]"
