"""An operator that writes to an array that it was given has the right effect, or is refused."""

import contextlib

import numpy as np
import pytest
from conftest import has_torch_before
from numpy.testing import assert_array_equal
from operators import SameShape, operator

import mobula
from mobula.testing import to_numpy

HOSTED_TOO = True
X = np.float32([1, 2, 3])

kernels = mobula.load_source("""
template <typename T>
MOBULA_KERNEL scale_kernel(int64_t n, T* x, float by) { parfor(n, [&](int64_t i) { x[i] *= by; }); }
// As in many old kernels, the input has no const.
template <typename T>
MOBULA_KERNEL copy_kernel(int64_t n, T* x, T* y) { parfor(n, [&](int64_t i) { y[i] = x[i]; }); }
""")


def by_kernel(x, by):
    kernels.scale(mobula.size(x), x, by)


def by_framework(x, by):
    x *= by


each_way = pytest.mark.parametrize("scale", [by_kernel, by_framework])


def scaler(scale):
    """An operator that doubles its input in place, and returns a copy."""
    return operator(lambda self, x: scale(x, 2) or x + 0, lambda self, dy: 2 * dy)


def reader():
    return operator(lambda self, x: kernels.copy(mobula.size(x), x, self.y), lambda self, dy: dy)


@each_way
def test_a_backward_that_changes_dy_leaves_the_other_branches_right(framework, scale):
    triple = operator(lambda self, x: 3 * x, lambda self, dy: scale(dy, 3) or dy)

    def function(a, b, **_):
        other = b * b
        return triple(a) + other

    if framework.name == "numpy":
        dy = X.copy()
        assert_array_equal(mobula.vjp(triple, X)[1](dy)[0], 3 * X)
        assert_array_equal(dy, X)
        return
    _, gradients = framework.differentiate(function, [X, X], [X])
    assert_array_equal(gradients, [3 * X, 2 * X * X])


@each_way
def test_a_backward_that_changes_what_was_saved_can_run_twice(scale):
    def backward(self, dy):
        scale(self.x, 2)
        scale(self.y, 0.5)
        return dy * self.x + 0 * self.y

    _, pullback = mobula.vjp(operator(lambda self, x: x * x, backward), X)
    for _ in range(2):
        with pytest.warns(mobula.MobulaWarning, match=r"Sample\.backward writes to its input 'x'"):
            assert_array_equal(pullback(1)[0], 2 * X)


class Declared(SameShape, mobula.OperatorBase):
    mutates = ()

    def forward(self, x):
        return x + 0

    def backward(self, dy):
        self.seen.append(dy)
        return dy


class Derived(Declared):
    def backward(self, dy):
        return super().backward(dy)


class WithoutBase(SameShape):
    mutates, forward, backward = (), Declared.forward, Declared.backward


@pytest.mark.needs("torch")
@pytest.mark.parametrize(
    ("cls", "is_copied"), [(Declared, False), (Derived, True), (WithoutBase, False)]
)
def test_only_a_class_that_declares_its_own_methods_harmless_gets_the_very_gradient(cls, is_copied):
    import torch

    cls.seen, dy = [], torch.ones(3)
    mobula.op.register(cls)(torch.ones(3, requires_grad=True)).backward(dy)
    assert (cls.seen[0].data_ptr() != dy.data_ptr()) == is_copied


@pytest.mark.needs("torch")
class TestTorch:
    @each_way
    @pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
    def test_a_compiled_call_is_refused_even_if_nobody_uses_its_result(self, scale, backend):
        import torch

        if backend == "inductor" and has_torch_before(2, 11):
            pytest.skip("this Inductor removes every call whose results are unused")
        op = scaler(scale)

        def step(x):
            op(x)

        torch.compiler.reset()
        with pytest.raises(mobula.OperatorError, match=r"Sample\.forward writes.*input 'x'"):
            torch.compile(step, backend=backend, fullgraph=True)(torch.ones(3))

    @each_way
    def test_a_compiled_backward_may_change_dy_but_not_an_input(self, scale):
        import torch

        def gradients(backward):
            op = operator(lambda self, x: 3 * x, backward)
            a, b = (torch.tensor(X, requires_grad=True) for _ in range(2))
            torch.compiler.reset()
            function = torch.compile(lambda: b * b + op(a) + b * b, backend="aot_eager")
            return torch.autograd.grad(function(), (a, b), torch.ones(3))

        assert_array_equal(gradients(lambda self, dy: scale(dy, 3) or dy), [[3] * 3, 4 * X])
        with pytest.raises(mobula.OperatorError, match=r"Sample\.backward writes to its input 'x'"):
            gradients(lambda self, dy: scale(self.x, 3) or dy)

    @each_way
    @pytest.mark.parametrize("part", [..., slice(1, None)])
    def test_a_computed_input_that_has_changed_gives_no_wrong_gradient(self, scale, part):
        import torch

        op = scaler(scale)
        for _ in range(2):
            x = torch.tensor(X, requires_grad=True)
            computed = x + 0
            y = op(computed[part])
            (gradient,) = torch.autograd.grad(y.sum(), x, retain_graph=True)
            assert gradient[-1] == 2
            with pytest.raises(
                mobula.OperatorError, match=r"Sample\.forward writes to its input 'x'"
            ):
                computed.sum().backward()

    def test_a_write_after_many_calls_without_one_is_noticed_too(self):
        import torch

        def forward(self, x):
            if x[0] > 1:
                by_kernel(x, 2)
            return x + 0

        op = operator(forward, lambda self, dy: dy)
        x = torch.tensor(X, requires_grad=True)
        for _ in range(3):
            op(x + 0)
        op(computed := x + 1)
        with pytest.raises(mobula.OperatorError, match="writes to its input"):
            computed.sum().backward()

    def test_an_input_that_a_kernel_only_might_write_can_be_used_again(self):
        import torch

        op = reader()
        for _ in range(3):
            x = torch.tensor(X, requires_grad=True)
            computed = x + 0
            (op(computed) + computed).sum().backward()
            assert_array_equal(x.grad, [2, 2, 2])

    @each_way
    def test_a_leaf_is_updated_as_by_an_optimizer(self, scale):
        import torch

        weight = torch.tensor(X, requires_grad=True)
        scaler(scale)(weight[:])
        weight.square().sum().backward()
        assert_array_equal(weight.grad, 4 * X)


@pytest.mark.needs("mxnet")
class TestMxnet:
    @each_way
    def test_a_graph_refuses_a_write_that_first_shows_in_a_later_call(self, scale):
        mx, op = mobula.glue.import_mxnet(), scaler(scale)
        block = mx.gluon.nn.HybridLambda(lambda F, x: op(x))
        block.hybridize()
        assert_array_equal(block(mx.nd.zeros(3)).asnumpy(), [0, 0, 0])
        with pytest.raises(ValueError, match=r"Sample\.forward writes.*input 'x'"):
            block(mx.nd.ones(3)).asnumpy()

    @each_way
    def test_autograd_allows_a_write_to_a_variable_but_not_to_a_result(self, scale):
        mx, op = mobula.glue.import_mxnet(), scaler(scale)
        x, constant = mx.nd.array(X), mx.nd.array(X)
        x.attach_grad()
        with mx.autograd.record():
            op(x), op(constant), reader()(x + 0)
            with pytest.raises(mobula.OperatorError, match=r"Sample\.forward writes.*input 'x'"):
                op(x + 0)
        assert_array_equal([to_numpy(x), to_numpy(constant)], [2 * X, 2 * X])


@pytest.mark.needs("jax")
@each_way
@pytest.mark.parametrize("is_jitted", [False, True])
def test_jax_refuses_a_write_to_an_input_or_one_that_a_parameter_would_lose(scale, is_jitted):
    import jax

    prepared, x = jax.jit if is_jitted else lambda function: function, jax.numpy.ones(3)
    with pytest.raises(Exception, match=r"Sample\.forward may not write"):
        prepared(scaler(scale))(x).block_until_ready()
    counter = operator(
        lambda self, x: scale(self.total, 2) or x,
        __init__=lambda self, total: setattr(self, "total", total),
    )
    total, refusal = np.ones(1), pytest.raises(Exception, match=r"writes.*parameter 'total'")
    with refusal if is_jitted else contextlib.nullcontext():
        prepared(lambda x: counter(x, total))(x).block_until_ready()
    assert total == (1 if is_jitted else 2)


@pytest.mark.needs("autograd")
@each_way
def test_autograd_refuses_a_write_to_a_traced_input(scale):
    import autograd

    assert_array_equal(autograd.grad(lambda x: reader()(x).sum())(X.copy()), [1, 1, 1])
    with pytest.raises(mobula.OperatorError, match=r"Sample\.forward writes.*input 'x'"):
        autograd.grad(lambda x: scaler(scale)(x + 0).sum())(X.copy())
