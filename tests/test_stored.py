"""Every kind of value that a release could pickle opens today, and works.

Never regenerate the fixtures: they stand for what users have saved.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
from operators import Affine
from stored_kinds import FUNCTIONS, public

import mobula

FIXTURES = Path(__file__).parent / "fixtures"
pytestmark = pytest.mark.parametrize(
    "release", sorted(FIXTURES.glob("kinds-*")), ids=lambda path: path.name
)
X = np.float32([1, 2])


@pytest.fixture
def stored(release):
    mobula.op.load(FIXTURES / "Layers")
    return pickle.loads((release / "numpy.pickle").read_bytes())


def test_public_functions_and_classes_are_todays(stored):
    assert stored["functions"] == {path: public(path) for path in FUNCTIONS}


def test_errors_keep_their_classes_and_messages(stored):
    assert len(stored["errors"]) >= 8
    for name, error in stored["errors"].items():
        assert (type(error), str(error)) == (getattr(mobula, name), "the message")
    for name, kinds, words in [
        ("missing file", [FileNotFoundError], "Cannot load"),
        ("source", [mobula.CompileError], "there is no function"),
        ("no compiler", [mobula.CompileError], "the message"),
        ("restore", [pickle.UnpicklingError], "Upgrade"),
        ("absent member", [mobula.OperatorError, AttributeError], "only during backward"),
    ]:
        error = stored["private errors"][name]
        assert all(isinstance(error, kind) for kind in [mobula.MobulaError, *kinds])
        assert words in str(error)


def test_plain_values_keep_their_contents(stored):
    device = stored["device"]
    assert (device.kind, device.number, str(device)) == ("cpu", 0, "cpu")
    assert stored["bfloat16"] == mobula.bfloat16
    assert stored["report"]["gradient of 'x'"].outcome == "passed"
    assert stored["address"].data_ptr.value == stored["address"].tensor.ctypes.data
    with stored["settings"]:
        assert mobula.config.HOST_NUM_THREADS == 3


def test_operators_and_instances_on_numpy_run(stored):
    assert stored["operator on NumPy"](scale=2)(X).tolist() == [2, 4]
    assert stored["instance"](X).tolist() == stored["instance's method"](X).tolist() == [3, 6]
    assert stored["instance"].backward().tolist() == [3, 3]
    assert stored["formula instance"](X).tolist() == [0.5, 1]
    assert stored["derived formula"](X, 0.75, 0, -9, 9).tolist() == [0.75, 2.25]
    assert stored["operator's method"] == Affine.as_module
    assert stored["kernel's method"].__self__.__name__ == "mul"


def test_what_came_from_a_folder_runs_once_the_folder_is_loaded_from_its_new_place(stored):
    assert stored["folder's kernels"].layers_step() == 3
    assert stored["folder's operator"] is stored["folder's operators"].Stepped is mobula.op.Stepped
    assert stored["folder's object"](X).tolist() == [14, 15]


@pytest.mark.needs("torch")
def test_a_torch_model_trains_in_a_process_that_has_imported_nothing_of_ours(release, python):
    code = """
        import sys, torch
        stored = torch.load(sys.argv[1], weights_only=False)
        model, x = stored["model"], torch.ones(2)
        (y := model(x)).sum().backward()
        print(y.tolist(), model[0].weight.grad.tolist(), list(model.state_dict()))
        print(stored["operator on torch"](x, scale=2).tolist())
        print(isinstance(stored["no forward mode"], NotImplementedError))
    """
    assert python(code, release / "torch.pt").splitlines() == [
        "[2.0, 3.5] [1.5, 1.5] ['0.weight', '0.bias']",
        "[2.0, 2.0]",
        "True",
    ]


@pytest.mark.needs("mxnet")
def test_a_gluon_block_and_operators_on_mxnet_run(release):
    mx = mobula.glue.import_mxnet()
    stored, x = pickle.loads((release / "mxnet.pickle").read_bytes()), mx.nd.ones(2)
    symbol = stored["operator on mx.sym"](mx.sym.var("x"), scale=2)
    results = [stored["block"](x), stored["operator on mx.nd"](x, scale=2), symbol.eval(x=x)[0]]
    assert [y.asnumpy().tolist() for y in results] == [[3, 6], [2, 2], [2, 2]]
