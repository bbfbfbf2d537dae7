"""A parameter gets no gradient, so one that wants a gradient is refused while autograd records."""

import functools
from collections import deque
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
from operators import Affine, SameShape

import mobula

scale = mobula.from_kernel(
    """
    template <typename T>
    MOBULA_KERNEL times_kernel(int64_t n, const T* x, T* y, T scale) {
      parfor(n, [&](int64_t i) { y[i] = scale * x[i]; });
    }""",
    "x[*n] -> y[*n]",
    publish=False,
)
product = mobula.elementwise("template <typename T> MOBULA_DEVICE T by(T x, T k) { return x * k; }")


@mobula.op.register
class ScaledProduct(product):
    def __init__(self, scale):
        super().__init__(k=2.0)


class Holding(SameShape):
    def __init__(self, scale):
        pass

    def forward(self, x):
        return 2 * x

    def backward(self, dy):
        return 2 * dy


Holder = mobula.op.register(Holding)


def refusal(reason="requires a gradient", error=mobula.MobulaError):
    return pytest.raises(error, match=f"parameter( 'scale')? {reason}.*an input, or detach it")


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    return torch


@pytest.mark.parametrize("operator", [scale, Affine, ScaledProduct], ids=repr)
def test_torch_refuses_it_eagerly_and_in_graphs_unless_nothing_records(torch, operator):
    x, module = torch.ones(3), operator.as_module(scale=torch.nn.Parameter(torch.tensor(2.0)))
    for run in (
        module,
        torch.compile(module, backend="aot_eager", fullgraph=True),
        torch.vmap(module),
        lambda x: torch.export.export(module, (x,)).module()(x),
    ):
        with torch.no_grad():
            assert run(x).tolist() == [2] * 3
        with refusal(error=Exception):
            run(x)


def test_a_graph_that_was_recorded_without_gradients_refuses_in_backward(torch):
    x, module = torch.ones(3), scale.as_module(scale=torch.nn.Parameter(torch.tensor(2.0)))
    with torch.no_grad():
        program = torch.export.export(module, (x,)).module()
    y = program(x)
    assert y.tolist() == [2] * 3
    with refusal():
        y.sum().backward()


def test_torch_refuses_it_under_transforms(torch):
    def function(k):
        return scale(torch.ones(3), scale=k).sum()

    k = torch.tensor(2.0)
    with refusal():
        torch.func.grad(function)(k)
    with refusal():
        torch.func.grad(lambda ks: torch.vmap(function)(ks).sum())(k.repeat(2))
    with refusal("has a tangent"):
        torch.func.jvp(function, (k,), (k,))
    with refusal("has a tangent"):
        torch.func.jvp(torch.vmap(function), (k.repeat(2),), (k.repeat(2),))
    with refusal("has a tangent"):
        torch.func.jvp(lambda k: torch.func.grad(lambda x: scale(x, scale=k))(2 * k), (k,), (k,))
    product = torch.vmap(lambda x, k: scale(x, scale=k.detach()))
    ones = torch.ones(2)
    assert torch.func.jvp(product, (ones, 3 * ones), (ones, ones))[1].tolist() == [3, 3]
    assert torch.func.grad(lambda x: product(x, 3 * x).sum())(ones).tolist() == [3, 3]
    with torch.autograd.forward_ad.dual_level(), refusal("has a tangent"):
        function(torch.autograd.forward_ad.make_dual(k, k))


def test_it_is_found_inside_containers_objects_modules_and_register(torch):
    k, x = torch.nn.Parameter(torch.ones(())), torch.ones(1)
    layer = torch.nn.PReLU()
    layer.weight = k
    cycle = [k]
    cycle.insert(0, cycle)
    for holder in (
        {"a": (1, [[[[[[k]]]]]])},
        deque([{k}]),
        MappingProxyType({"k": k}),
        SimpleNamespace(k=k),
        cycle,
        torch.nn.ParameterList([k]),
        layer.forward,
        functools.partial(torch.mul, k),
    ):
        with refusal():
            Holder(x, scale=holder)
        k.requires_grad = False
        assert Holder(x, scale=holder) == 2
        k.requires_grad = True
    with refusal():
        mobula.op.register("Fixed", scale=k)(Holding)(x)


@pytest.mark.needs("mxnet")
@pytest.mark.parametrize("is_hybrid", [False, True])
def test_mxnet_refuses_it_in_a_block_whenever_that_is_trained(is_hybrid):
    mx = mobula.glue.import_mxnet()
    x, k = mx.nd.ones(3), mx.nd.array([2])
    x.attach_grad()
    k.attach_grad()
    block = Affine.as_block(scale=k)
    block.hybridize(is_hybrid)
    assert block(x).asnumpy().tolist() == [2] * 3
    with refusal(error=Exception):
        with mx.autograd.record():
            y = block(x)
        y.backward()
        x.grad.asnumpy()

    learnt = mx.gluon.Parameter("k", shape=(1,))
    learnt.initialize()
    for given in (learnt, [learnt]):
        block = Holder.as_block(scale=given)
        block.hybridize(is_hybrid)
        with mx.autograd.record(), refusal("(requires|is a symbol)"):
            block(x)


@pytest.mark.needs("mxnet")
def test_a_graph_allows_an_array_parameter_without_a_gradient():
    mx = mobula.glue.import_mxnet()
    x, block = mx.nd.ones(3), Affine.as_block(scale=mx.nd.array([2]))
    x.attach_grad()
    block.hybridize()
    with mx.autograd.record():
        y = block(x)
    y.backward()
    assert x.grad.asnumpy().tolist() == [2] * 3


@pytest.mark.parametrize("operator", [scale, Holder], ids=repr)
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("jax", "autograd")]
)
def test_a_traced_parameter_is_refused(name, operator):
    grad = pytest.importorskip(name).grad
    with refusal("is being traced"):
        grad(lambda k: operator(np.ones(3), scale=k).sum())(2.0)
    with refusal("is being traced"):
        grad(lambda k: operator(k, scale=[k] if operator is Holder else k))(2.0)
