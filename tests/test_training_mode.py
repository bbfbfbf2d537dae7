"""An operator's module or block follows the model's training mode."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from operators import SameShape

import mobula

dropout = mobula.op.Dropout
FIXTURES = Path(__file__).parent / "fixtures"


@mobula.op.register
class AddSeed(mobula.OperatorBase, SameShape):
    """Its result and its gradient both show the seed and the mode."""

    random = True
    eval_parameters = {"training": False, "seed": 7}  # noqa: RUF012

    def __init__(self, training=True):
        self.sign = 1 if training else -1

    def forward(self, x):
        return x * (self.sign * int(mobula.testing.to_numpy(self.seed)[0]))

    backward = forward


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_torch_module_drops_only_in_training(torch, is_compiled):
    model = torch.nn.Sequential(dropout.as_module(p=0.75), AddSeed.as_module(seed=3))
    run = torch.compile(model, backend="aot_eager", fullgraph=True) if is_compiled else model
    for is_training in (True, False, True):
        x, state = torch.ones(256, requires_grad=True), torch.get_rng_state()
        model.train(is_training)
        y = run(x)
        y.sum().backward()
        assert y.unique().tolist() == ([0, 12] if is_training else [-7])
        assert torch.equal(x.grad, y)
        assert torch.equal(state, torch.get_rng_state()) != is_training
    assert torch.export.export(model.eval(), (x,)).module()(x).unique().tolist() == [-7]


def test_a_module_follows_the_mode_after_torch_fx_has_traced_it(torch):
    x = torch.ones(1000)
    model = torch.fx.symbolic_trace(torch.nn.Sequential(mobula.op.Dropout.as_module(p=0.5)))
    assert (model(x) == 0).any()
    assert torch.equal(model.eval()(x), x)


def test_a_modules_arguments_are_attributes_that_can_be_set(torch):
    x = torch.ones(1000)
    for module in (mobula.op.Dropout.as_module(p=0.5), mobula.op.Dropout.as_module()):
        compiled = torch.compile(module, backend="eager", fullgraph=True)
        assert (compiled(x) == 0).any()
        module.p = 0.0
        assert (module.p, module(x).min(), compiled(x).min()) == (0, 1, 1)


def test_a_stored_module_opens_and_follows_the_mode(torch):
    """The fixture has a module with p=0.75 and seed=1, an input, and the result that it gave."""
    module, x, y = pickle.loads((FIXTURES / "dropout-module.pickle").read_bytes())
    assert module(torch.tensor(x)).tolist() == y
    assert module.eval()(torch.tensor(x)).tolist() == x


@pytest.mark.needs("mxnet")
@pytest.mark.parametrize("form", ["imperative", "hybridized", "static", "exported"])
def test_a_gluon_block_drops_only_in_training(form, tmp_path):
    mx = mobula.glue.import_mxnet()
    model, x = mx.gluon.nn.HybridSequential(), mx.nd.ones(256)
    model.add(dropout.as_block(p=0.75), AddSeed.as_block(seed=3))
    model.hybridize(form != "imperative", static_alloc=form == "static")
    assert np.unique(model(x).asnumpy()).tolist() == [-7]
    if form == "exported":
        model.export(str(tmp_path / "model"))
        model = mx.gluon.SymbolBlock.imports(str(tmp_path / "model-symbol.json"), ["data"])
    x.attach_grad()
    for is_training in (True, False, True):
        with mx.autograd.record(train_mode=is_training):
            y = model(x)
        y.backward(train_mode=is_training)
        assert np.unique(y.asnumpy()).tolist() == ([0, 12] if is_training else [-7])
        np.testing.assert_array_equal(x.grad.asnumpy(), y.asnumpy())


@pytest.mark.needs("mxnet")
def test_a_stored_gluon_graph_holds_both_modes():
    mx = mobula.glue.import_mxnet()
    block = mx.gluon.SymbolBlock.imports(str(FIXTURES / "dropout-symbol.json"), ["data"])
    assert np.unique(block(mx.nd.ones(256)).asnumpy()).tolist() == [1]
    with mx.autograd.train_mode():
        assert np.unique(block(mx.nd.ones(256)).asnumpy()).tolist() == [0, 4]


def test_eval_parameters_that_the_operator_lacks_are_refused(torch):
    @mobula.op.register
    class Renamed(dropout):
        def __init__(self, rate):
            super().__init__(p=rate)

    with pytest.raises(mobula.OperatorError, match=r"Renamed\.eval_parameters must be.*'rate'"):
        Renamed.as_module(rate=0.5)


def test_from_kernel_takes_the_declaration_and_a_pickle_keeps_it(torch):
    text = "MOBULA_KERNEL fill_kernel(int n, const float* x, float* y, float k) { y[0] = k; }"
    fill = mobula.from_kernel(text, "x[n] -> y[]", eval_parameters={"k": 2})
    module = pickle.loads(pickle.dumps(fill.as_module(k=5)))
    assert [module.train(mode)(torch.ones(1)).item() for mode in (True, False)] == [5, 2]
