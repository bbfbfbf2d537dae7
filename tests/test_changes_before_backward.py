"""A gradient belongs to the values that forward saw, whatever has changed since."""

import argparse
import dataclasses
import logging
from collections import deque

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from operators import Mul, operator

import mobula
from mobula.testing import to_numpy

X = np.float32([1, 2])


def numpy_pullback(op, **parameters):
    pullback = mobula.vjp(op, X, **parameters)[1]
    return lambda: pullback(2)[0]


def instance_pullback(op, **parameters):
    instance = op[np.ndarray](**parameters)
    instance(X)
    return lambda: instance.backward(2)


def torch_pullback(op, **parameters):
    import torch

    x = torch.tensor(X, requires_grad=True)
    total = 2 * op(x, **parameters).sum()
    return lambda: torch.autograd.grad(total, x, retain_graph=True)[0]


def mxnet_pullback(op, **parameters):
    mx = mobula.glue.import_mxnet()
    x = mx.nd.array(X)
    x.attach_grad()
    with mx.autograd.record():
        y = 2 * op(x, **parameters)
    return lambda: y.backward(retain_graph=True) or x.grad.asnumpy()


def jax_pullback(op, **parameters):
    import jax

    pullback = jax.vjp(lambda x: op(x, **parameters), jax.numpy.asarray(X))[1]
    return lambda: pullback(jax.numpy.full(2, 2, "float32"))[0]


def autograd_pullback(op, **parameters):
    import autograd

    pullback = autograd.make_vjp(lambda x: op(x, **parameters))(X)[0]
    return lambda: pullback(np.full(2, 2, "float32"))


@pytest.fixture(
    params=[
        numpy_pullback,
        instance_pullback,
        *(
            pytest.param(function, marks=pytest.mark.needs(function.__name__.partition("_")[0]))
            for function in (torch_pullback, mxnet_pullback, jax_pullback, autograd_pullback)
        ),
    ]
)
def record(request):
    """Runs forward on X, and returns a function that gives the gradient of twice the sum."""
    return request.param


@dataclasses.dataclass
class Settings:
    weights: object


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    weights: object


class Layer:
    def __init__(self, weights):
        self.weights = weights

    def reset(self):
        self.weights = None


def weigher(read):
    """An operator that multiplies by what `read` finds in its parameter."""
    return operator(
        lambda self, x: to_numpy(x) * np.float32(read(self.given)),
        lambda self, dy: to_numpy(dy) * np.float32(read(self.given)),
        __init__=lambda self, given: setattr(self, "given", given),
    )


# How the weights are wrapped in the parameter, and how the operator finds them there.
WRAPPINGS = {
    "bare": (lambda w: w, lambda given: given),
    "view": (lambda w: w[None], lambda given: given[0]),
    "nested": (lambda w: {"all": [(w,)]}, lambda given: given["all"][0][0]),
    "deep": (lambda w: [[[[[[[w]]]]]]], lambda given: given[0][0][0][0][0][0][0]),
    "deque": (lambda w: deque([w]), lambda given: given[0]),
    "slots": (Frozen, lambda given: given.weights),
    "dataclass": (Settings, lambda given: given.weights),
    "object": (Layer, lambda given: given.weights),
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_an_array_parameter_may_be_refilled_before_backward(record, wrapping):
    (wrap, read), weights = WRAPPINGS[wrapping], np.float32([3, 4])
    gradient = record(weigher(read), given=wrap(weights))
    weights[:] = 100
    assert_array_equal(gradient(), [6, 8])
    assert_array_equal(weights, [100, 100])


def test_so_may_one_in_a_list_that_holds_itself():
    given = [np.float32([3, 4])]
    given.append(given)
    gradient = numpy_pullback(weigher(lambda given: given[0]), given=given)
    given[0][:] = 100
    assert_array_equal(gradient(), [6, 8])


def test_so_may_a_list_or_a_record_of_numbers(record):
    weights, settings, layer = [3, 4], Settings(5), Layer(np.float32([6, 7]))
    config = argparse.Namespace(weights=8)
    gradients = [
        record(weigher(lambda given: given), given=weights),
        *(record(weigher(lambda given: given.weights), given=x) for x in (settings, layer, config)),
    ]
    weights[0], settings.weights, layer.weights, config.weights = 100, 100, np.zeros(2), 100
    assert_array_equal([f() for f in gradients], [[6, 8], [10, 10], [12, 14], [16, 16]])


def test_a_backward_that_uses_up_its_state_gives_the_same_gradient_again(record):
    def forward(self, x):
        self.slope, self.factors, self.passes = np.exp(to_numpy(x)), [5, 3], 1
        return 3 * self.slope

    def backward(self, dy):
        self.slope *= to_numpy(dy) * self.factors.pop() * self.passes
        self.passes += 1
        return vars(self).pop("slope")

    gradient = record(operator(forward, backward))
    for _ in range(3):
        assert_allclose(gradient(), 6 * np.exp(X), rtol=1e-6)


def test_the_frameworks_own_arrays_give_the_same_gradient_or_torchs_error(record):
    def backward(self, dy):
        self.slope *= dy
        return self.slope

    gradient = record(operator(lambda self, x: setattr(self, "slope", 2 * x) or x * x, backward))
    assert_array_equal(gradient(), 4 * X)
    if record is torch_pullback:
        with pytest.raises(RuntimeError, match=r"modified by an inplace .* reads self\.slope"):
            gradient()
    else:
        assert_array_equal(gradient(), 4 * X)


def reporter(report):
    return operator(
        lambda self, x: x,
        lambda self, dy: report(self.to) or dy,
        __init__=lambda self, to: setattr(self, "to", to),
    )


def test_backward_reaches_the_callers_own_objects_or_says_that_it_cannot(record):
    op, notes = reporter(lambda to: to.append(1)), []
    first, second = record(op, to=notes), record(op, to=notes)
    first()
    assert notes == [1]
    with pytest.raises(Exception, match=r"writes to self\.to, but that write would be lost"):
        second()


def test_a_function_or_a_logger_serves_any_number_of_calls(record, caplog):
    notes, logger = [], logging.getLogger("probe")
    gradients = [record(reporter(lambda to: to(1)), to=notes.append) for _ in range(2)]
    gradients += [record(reporter(lambda to: to.error("here")), to=logger) for _ in range(2)]
    logging.getLogger(f"probe.{record.__name__}")
    for gradient in gradients:
        assert_array_equal(gradient(), [2, 2])
    assert (notes, caplog.messages) == ([1, 1], ["here", "here"])


def test_an_attribute_that_is_set_on_an_instance_reaches_its_next_backward():
    instance = weigher(lambda given: given)[np.ndarray](given=3)
    instance(X)
    instance.given = 5
    assert_array_equal([instance.backward(), instance.backward()], [[5, 5]] * 2)


@pytest.mark.needs("mxnet")
def test_an_mxnet_array_parameter_may_be_refilled_too():
    weights = mobula.glue.import_mxnet().nd.array([3, 4])
    gradient = mxnet_pullback(weigher(to_numpy), given=weights)
    weights[:] = 100
    assert_array_equal(gradient(), [6, 8])


PRODUCT = """template <typename T>
MOBULA_KERNEL product_kernel(int64_t n, const T* x, const T* w, T* y, T scale = 1) {
  parfor(n, [&](int64_t i) { y[i] = scale * x[i] * x[i] * w[i]; });
}"""
PRODUCTS = {
    "class": lambda: Mul,
    "kernel": lambda: mobula.from_kernel(PRODUCT, "x[n], w[n] -> y[n]"),
    "formula": lambda: mobula.elementwise("template <typename T> T f(T x, T w) { return x * w; }"),
}


@pytest.mark.needs("torch")
class TestTorch:
    @pytest.mark.parametrize("kind", PRODUCTS)
    @pytest.mark.parametrize("route", ["eager", "create_graph", "vmap"])
    def test_a_saved_input_that_was_swapped_for_another_size_or_dtype_is_refused(self, kind, route):
        import torch

        op = PRODUCTS[kind]()
        for new in (torch.ones(2), torch.ones(0), torch.ones(4, dtype=torch.float16)):
            x, w = torch.ones(4, requires_grad=True), torch.nn.Parameter(torch.ones(4))
            y = torch.vmap(op, (0, None))(x.expand(3, 4), w) if route == "vmap" else op(x, w)
            w.data = new
            with pytest.raises((mobula.MobulaError, RuntimeError), match=r"'[wb]'|shape"):
                torch.autograd.grad(y.sum(), x, create_graph=route == "create_graph")

    @pytest.mark.parametrize("kind", PRODUCTS)
    def test_so_is_one_that_a_hook_gives_back_shorter(self, kind):
        import torch

        x = torch.ones(4, requires_grad=True)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: t[:2]):
            y = PRODUCTS[kind]()(x, torch.ones(4))
        with pytest.raises(mobula.OperatorError, match=r"was float32 of shape \(4,\) on cpu in f"):
            y.sum().backward()

    def test_so_is_a_tensor_parameter(self):
        import torch

        for change in (lambda w: w.zero_(), lambda w: setattr(w, "data", torch.ones(1))):
            weights = torch.ones(2)
            gradient = torch_pullback(weigher(to_numpy), given=weights)
            change(weights)
            with pytest.raises(RuntimeError, match=r"reads self\.given, which has changed"):
                gradient()

    def test_so_is_a_tensor_whose_numpy_array_has_been_refilled(self):
        import torch

        weights = np.float32([3, 4])
        gradient = torch_pullback(weigher(to_numpy), given=torch.from_numpy(weights))
        assert_array_equal(gradient(), [6, 8])
        weights[:] = 100
        with pytest.raises(RuntimeError, match=r"reads self\.given, which has changed"):
            gradient()

    @pytest.mark.parametrize("kind", ["class", "kernel"])
    def test_a_second_derivative_does_not_see_a_later_value_either(self, kind):
        import torch

        x, scale = torch.tensor(X, requires_grad=True), np.array(3.0)
        if kind == "kernel":
            y = PRODUCTS[kind]()(x, torch.ones(2), scale=scale)
        else:
            y = operator(
                lambda self, x: float(self.scale) * x * x,
                lambda self, dy: 2 * float(self.scale) * self.x * dy,
                __init__=lambda self, scale: setattr(self, "scale", scale),
            )(x, scale)
        (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        scale[...] = 100
        if kind == "kernel":
            assert_array_equal(torch.autograd.grad(first.sum(), x)[0], [6, 6])
        else:
            with pytest.raises(mobula.OperatorError, match=r"reads self\.scale"):
                torch.autograd.grad(first.sum(), x)
