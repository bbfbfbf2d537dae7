"""The glue needs nothing but a record. This one is made by hand, with no front end behind it."""

import dataclasses
import inspect
import itertools

import numpy as np
import pytest
from native_operators import by_hand, derived, formula, samples
from numpy.testing import assert_allclose

import mobula
from mobula_ops._front_ends.classes.members import Members
from mobula_ops._front_ends.operator import Operator
from mobula_ops._operators.record import Batch, Input, Record

ON_GPU_TOO = HOSTED_TOO = True
A, B = np.float32([1, 2, 3]), np.float32([4, 5, 7])


def start(call):
    """The state is any value at all. Here it is the parameter itself."""
    return call.parameters.kwargs.get("scale", 1)


def backward(call, dy, wanted, saved):
    inputs, _ = saved()
    return [dy[0] * inputs[1 - k] * call.state if wanted[k] else None for k in range(2)]


PRODUCT = Record(
    name="HandMadeProduct",
    inputs=(Input("a"), Input("b")),
    start=start,
    infer_shapes=lambda call, shapes: [shapes[0]],
    infer_dtypes=lambda call, dtypes, count: [dtypes[0]],
    forward=lambda call, inputs: [inputs[0] * inputs[1] * call.state],
    backward=backward,
)


def operator_of(**rules):
    return Operator(dataclasses.replace(PRODUCT, **rules), object, inspect.Signature())


def test_the_required_rules_are_enough_on_every_framework(framework):
    (y,), gradients = framework.differentiate(
        operator_of(), [A, B], [np.float32([1, 0, 2])], scale=2
    )
    assert_allclose([y, *gradients], [[8, 20, 42], [8, 0, 28], [2, 0, 12]])


def test_they_are_enough_for_vjp():
    y, pullback = mobula.vjp(operator_of(), A, B)
    assert_allclose([y, *pullback(1)], [A * B, B, A])


@pytest.mark.needs("mxnet")
def test_they_are_enough_for_a_hybridized_block():
    mx = mobula.glue.import_mxnet()
    block, (a, b) = operator_of().as_block(scale=2), map(mx.nd.array, (A, B))
    block.hybridize()
    a.attach_grad()
    with mx.autograd.record():
        y = block(a, b)
    y.backward()
    assert_allclose([y.asnumpy(), a.grad.asnumpy()], [2 * A * B, 2 * B])


@pytest.mark.needs("torch")
def test_they_are_enough_for_a_compiled_graph_and_for_vmap():
    import torch

    op, a, b = operator_of(), torch.tensor(A, requires_grad=True), torch.tensor(B)
    torch.compile(lambda a, b: op(a, b, scale=2).sum(), backend="aot_eager", fullgraph=True)(
        a, b
    ).backward()
    assert_allclose(a.grad, 2 * B)
    assert_allclose(torch.vmap(op)(a.detach(), b), A * B)


@pytest.mark.needs("torch")
def test_torch_uses_each_optional_rule_that_is_there():
    import torch

    used = []

    def tangents(call, operations, inputs, given):
        used.append("tangents")
        return [given[0] * inputs[1] + inputs[0] * given[1]]

    def batch(call, size, is_batched):
        used.append([*is_batched])
        return Batch(call.record, call.parameters, [(size,), (size,)])

    def differentiable_backward(call, operations, dy, wanted, saved):
        used.append("differentiable_backward")
        return backward(call, dy, wanted, lambda: saved)

    op = operator_of(
        tangents=tangents, batch=batch, differentiable_backward=differentiable_backward
    )
    a, b = torch.tensor(A), torch.tensor(B)
    assert_allclose(torch.func.jvp(op, (a, b), (b, a))[1], A * A + B * B)
    assert_allclose(torch.vmap(op)(a, b), A * B)
    (slope,) = torch.autograd.grad(op(a.requires_grad_(), a).sum(), a, create_graph=True)
    assert_allclose(torch.autograd.grad(slope.sum(), a)[0], [2, 2, 2])
    assert used == ["tangents", [True, True], "differentiable_backward"]
    with pytest.raises(NotImplementedError, match="HandMadeProduct has no forward-mode"):
        torch.func.jvp(operator_of(), (b, b), (b, b))


@pytest.mark.parametrize("op", [formula, derived, by_hand], ids=repr)
def test_a_front_ends_record_needs_neither_its_class_nor_its_name(framework, op):
    record = dataclasses.replace(op._record, name="Anonymous")
    anonymous, (x, w) = Operator(record, object, inspect.Signature()), samples()
    found, expected = (framework.differentiate(f, [x, w], [x]) for f in (anonymous, op))
    for ours, theirs in zip(*(itertools.chain(*r) for r in (found, expected)), strict=True):
        assert_allclose(ours, theirs, rtol=1e-6)


class Scaled(mobula.OperatorBase):
    saves_outputs = False

    def infer_shape(self, in_shape):
        return in_shape, [in_shape[0]]

    def forward(self, x):
        self.assign(self.y, "write", 3 * x)

    def backward(self, dy):
        self.assign(self.dx, self.req[0], 3 * dy)


def test_a_class_may_derive_from_operator_base(framework):
    (y,), (dx,) = framework.differentiate(mobula.op.register(Scaled), [A])
    assert_allclose([y, dx], [3 * A, [3, 3, 3]])


def test_an_authors_own_attribute_still_wins_over_operator_bases():
    class Own(Scaled):
        F = 5

        def __init__(self, x=1):
            self.x = x

        def forward(self, data):
            return data * self.F + self.x

    assert_allclose(mobula.op.register(Own)(A, x=2), 5 * A + 2)


def test_operator_base_has_a_type_for_every_member():
    members = {name for name in vars(Members) if not name.startswith("_")}
    members -= {"in_data", "out_data", "in_grad", "out_grad"}  # MobulaOP's other names.
    assert len(members) == 13
    assert members <= mobula.OperatorBase.__annotations__.keys()
