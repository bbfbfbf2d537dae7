"""A declared operator's pass is a plan, whose lengths are expressions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from signature_operators import derived_slide, slide, slide_formula, top

import mobula
from mobula_ops._kernels.runner import Runner
from mobula_ops._memory.protocol import CPU
from mobula_ops._operators.call import Call
from mobula_ops._operators.frameworks import adapter_for
from mobula_ops._operators.record import Operations, Parameters
from mobula_ops.glue.numpy_adapter import ADAPTER as NUMPY


def plans(op, x, **parameters):
    call = Call(op._record, NUMPY, Parameters((), parameters))
    call.prepare([x])
    return call.record.plan_forward(call).plan, call.record.plan_backward(call, [True]).plan


@pytest.mark.parametrize("op", [slide, derived_slide], ids=repr)
def test_the_plans_for_one_shape_serve_any_other(op):
    forward, backward = plans(op, np.ones(4), k=3, gain=1.0)
    assert plans(op, np.ones((7, 9)), k=3, gain=5.0) == (forward, backward)

    x = np.arange(20.0).reshape(2, 2, 5)
    lengths = forward.checks.settle([x.shape])
    (y,) = Runner(forward, lengths, NUMPY, CPU).run([2.0], [x])
    (dx,) = Runner(backward, lengths, NUMPY, CPU).run([2.0], [x, y, np.ones_like(y)])
    assert_allclose(y, slide_formula(x, k=3, gain=2))
    assert_allclose(dx, np.broadcast_to([2, 4, 6, 4, 2], x.shape))
    with pytest.raises(ValueError, match="a length cannot be negative"):
        forward.checks.settle([(1,)])


def test_a_plan_that_includes_others_grows_their_arenas(emulator, monkeypatch):
    monkeypatch.setattr("mobula_ops._front_ends.declared.scratch._FIRST_GUESS", 0.001)
    text = """MOBULA_KERNEL power_kernel(int n, const double* x, double* y, int k) {
      parfor(n, [&](int i) {
        double product = 1;
        for (int j = 0; j < k && product < 99; ++j) product *= x[i];
        y[i] = product;
      });
    }"""
    record = mobula.from_kernel(text, "x[n] -> y[n]", publish=False)._record
    values, calls = np.linspace(1, 2, 40), []
    x, one = emulator.asarray(values), emulator.asarray(np.ones(40))

    def apply(record, inputs, parameters):
        calls.append(call := Call(record, adapter_for(type(x)), parameters))
        call.prepare(inputs)
        return call.forward(inputs)

    apply(record, [x], Parameters((), {"k": 5}))
    operations = Operations(emulator, apply, lambda array, dtype: array)
    record.differentiable_backward(calls[0], operations, [one], [True], ([x], ()))
    dx, d_dy = calls[1].backward([one], [True, True], lambda: ([x, one], [None]))
    assert calls[1].record.plan_backward(calls[1], [True, True]).plan.counters
    assert_allclose([dx.get(), d_dy.get()], [20 * values**3, 5 * values**4])


def test_an_inherited_backward_needs_a_gradient_for_each_floating_point_output():
    def subclass(backward):
        return mobula.op.register(type("Top", (top.op,), {"backward": backward}))

    x = np.float32([1, 3, 2])
    brief = subclass(lambda self, d_value, d_index: top.op.backward(self, d_value))
    assert mobula.vjp(brief, x)[1](5, 0)[0].tolist() == [0, 5, 0]
    forgetful = subclass(lambda self, d_value, d_index: top.op.backward(self))
    with pytest.raises(mobula.OperatorError, match="takes 2 gradients, one for each output"):
        mobula.vjp(forgetful, x)[1](5, 0)
