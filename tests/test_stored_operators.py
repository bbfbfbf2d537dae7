"""Each kind of operator, as a release stored it in graphs, pickles and a bundle, opens today.

Never regenerate the fixtures: they stand for what users have saved. stored_operators.py wrote them.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from conftest import has_torch_before
from numpy.testing import assert_allclose
from stored_operators import CALLS, DRAWS, W, X

import mobula

FOLDER, STORED = (Path(__file__).parent / "fixtures" / x for x in ("Kinds1", "operators-1"))
VALUES, SLOPES = [call[2] for call in CALLS], [call[3] for call in CALLS]
needs_new_torch = pytest.mark.skipif(
    has_torch_before(2, 11), reason="torch cannot read a later torch's archive"
)


@pytest.fixture
def loaded():
    return mobula.op.load(FOLDER).op


def program(name):
    import torch

    return torch.export.load(STORED / name).module()


def assert_values_and_slopes(outputs, x):
    import torch

    assert_allclose([y.detach().numpy() for y in outputs], VALUES, rtol=1e-5)
    slopes = [torch.autograd.grad(y.sum(), x)[0].numpy() for y in outputs]
    assert_allclose(slopes, SLOPES, rtol=1e-5)


@pytest.mark.needs("torch")
@needs_new_torch
def test_an_exported_program_runs_trains_and_writes_in_place(loaded):
    import torch

    x, total = torch.tensor(X, requires_grad=True), torch.ones(2)
    assert_values_and_slopes(program("forward.pt2")(x, torch.tensor(W), total), x)
    assert total.tolist() == [13, 13]


@pytest.mark.needs("torch")
@needs_new_torch
def test_exported_programs_that_hold_derivatives_run(loaded):
    import torch

    x, w = torch.tensor(X), torch.tensor(W)
    assert_allclose(torch.stack(program("backward.pt2")(x, w)), SLOPES, rtol=1e-5)
    assert_allclose(torch.stack(program("higher.pt2")(x)), [6 * X**2, 6 * X**2, 12 * X], rtol=1e-5)


@pytest.mark.needs("torch")
def test_pickled_modules_train(loaded):
    import torch

    x = torch.tensor(X, requires_grad=True)
    modules = torch.load(STORED / "modules.pt", weights_only=False)
    assert_values_and_slopes([module(x) for module in modules], x)


@pytest.mark.needs("mxnet")
def test_a_saved_symbol_trains(loaded):
    mx = mobula.glue.import_mxnet()
    arrays, dx = {"x": mx.nd.array(X), "w": mx.nd.array(W)}, mx.nd.zeros(X.shape)
    executor = mx.sym.load(str(STORED / "symbol.json")).bind(mx.cpu(), arrays, {"x": dx})
    outputs = executor.forward(is_train=True)
    assert_allclose([y.asnumpy() for y in outputs], VALUES, rtol=1e-5)
    executor.backward([mx.nd.ones_like(y) for y in outputs])
    assert_allclose(dx.asnumpy(), sum(SLOPES), rtol=1e-5)


def test_pickled_operators_from_kernels_keep_their_gradients_and_declarations():
    gained, noisy, counted = pickle.loads((STORED / "unloaded.pickle").read_bytes()).values()
    y, pullback = mobula.vjp(gained, X, W)
    assert_allclose([y, pullback(1)[0]], [3 * W * X**2, 6 * W * X])
    assert_allclose(noisy(X, **noisy.eval_parameters), X * DRAWS, rtol=1e-5)
    assert counted(W.copy(), step=2).tolist() == [5, 0]
    declared = gained.batched_inputs, gained.takes_16_bit, gained.unchecked_gradients
    assert (*declared, counted.autocast) == (("x",), True, ("w",), False)


@pytest.mark.needs("torch")
def test_a_bundle_runs_every_kind_without_a_compiler(python, tmp_path):
    script = """
        import sys, mobula, numpy as np, torch
        from stored_operators import X, derivatives, on_numpy
        operators = mobula.op.load(sys.argv[1]).op
        print(np.array([*on_numpy(operators)]).tolist())
        print(torch.stack(derivatives(operators.bent, torch.tensor(X))).tolist())
    """
    bare = {"PATH": "", "CXX": None, "MOBULA_CACHE_DIR": tmp_path / "empty"}
    first, higher = map(json.loads, python(script, FOLDER, env=bare).splitlines())
    assert_allclose(np.swapaxes(first, 0, 1), [VALUES, SLOPES], rtol=1e-5)
    assert_allclose(higher, [6 * X**2, 6 * X**2, 12 * X], rtol=1e-5)
