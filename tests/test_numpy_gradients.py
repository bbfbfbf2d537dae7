from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from operators import Affine, Exp, Mul, SumAndDifference, operator

import mobula

A, B, SEED = np.random.default_rng(0).normal(size=(3, 2, 3)).astype(np.float32)


def test_a_pullback_returns_a_tuple_and_can_be_called_again():
    y, pullback = mobula.vjp(Affine, A, scale=3)
    assert_array_equal(y, 3 * A)
    for seed in (SEED, B):
        np.testing.assert_equal(pullback(seed), (3 * seed,))


def test_a_pullback_takes_a_gradient_for_each_output_and_gives_none_for_integers():
    _, pullback = mobula.vjp(SumAndDifference, A, np.ones((2, 3), np.int8))
    for gradients in (pullback(SEED, None, B), pullback((SEED, 0, B))):
        np.testing.assert_equal(gradients, (SEED + B, None))
    with pytest.raises(TypeError, match="has 3 outputs"):
        pullback(SEED)
    with pytest.raises(ValueError, match=r"gradient of output 2 has shape \(3,\)"):
        pullback(SEED, None, B[0])


@pytest.mark.parametrize("keeps", ["input", "output"])
def test_changing_the_callers_arrays_after_forward_changes_no_gradient(keeps):
    def forward(self, x):
        self.y = np.exp(x)
        self.kept = [x[...] if keeps == "input" else self.y[...]]

    stateful = operator(forward, lambda s, dy: np.exp(s.kept[0]) if keeps == "input" else s.kept[0])
    for op in (Exp, stateful):
        x = A.copy()
        y, pullback = mobula.vjp(op, x)
        x[:] = y[:] = 0
        assert_allclose(pullback(1)[0], np.exp(A), rtol=1e-6)


def test_a_backward_that_works_in_place_leaves_the_callers_gradient_alone():
    seed = SEED.copy()
    _, pullback = mobula.vjp(operator(lambda s, x: 2 * x, lambda s, dy: dy.__imul__(2)), A)
    assert_array_equal([pullback(seed)[0], seed], [2 * SEED, SEED])


def test_an_instance_defaults_to_ones_and_returns_one_gradient_bare():
    instance = Affine[np.ndarray](scale=2)
    assert_array_equal(instance.forward(A), 2 * A)
    assert_array_equal(instance.backward(), np.full((2, 3), 2))
    instance(x=A, weight=B)
    gradients = instance.backward(SEED)
    assert isinstance(gradients, list)
    assert_allclose(gradients, [2 * SEED * B, 2 * SEED * A], rtol=1e-6)


def test_an_instance_writes_adds_or_skips_as_req_says():
    instance = Mul[np.ndarray]()
    instance(A, B)
    targets = [np.ones_like(A), np.ones_like(B)]
    returned = instance.backward(SEED, in_grad=targets, req=["add", "null"])
    assert returned[0] is targets[0]
    assert_array_equal(targets, [1 + SEED * B, np.ones_like(B)])
    instance.backward([SEED], in_grad=targets)
    assert_array_equal(targets, [SEED * B, SEED * A])


def test_an_instance_gives_integer_inputs_a_gradient():
    instance = Mul[np.ndarray]()
    instance(np.array([2, 3]), np.array([4, 5]))
    assert [gradient.tolist() for gradient in instance.backward()] == [[4, 5], [2, 3]]


def test_in_data_and_out_data_replace_what_forward_saw():
    instance = Affine[np.ndarray]()
    instance(A, B)
    assert_array_equal(instance.backward(in_data=[A, SEED])[0], SEED)
    assert_array_equal(Mul[np.ndarray]().backward(in_data=[A, B]), [B, A])
    instance = Exp[np.ndarray]()
    instance(A)
    assert_array_equal(instance.backward(out_data=B), B)


def test_in_data_that_forward_already_saw_keeps_its_random_state():
    def forward(self, x):
        self.mask = np.random.default_rng().random(x.shape)
        return x * self.mask

    instance = operator(forward, lambda self, dy: dy * self.mask)[np.ndarray]()
    y = instance(np.ones(5))
    assert_array_equal(instance.backward(in_data=[np.ones(5)]), y)


def test_an_instances_attributes_can_be_read_and_set():
    instance = Affine[np.ndarray](2)
    assert instance.scale == 2
    instance.scale = 5
    assert_array_equal(instance(A), 5 * A)
    assert instance.slope == 5


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"req": "append"}, "each req must be in"),
        ({"req": ["write"]}, "req has 1 items, but there are 2 inputs"),
        ({"in_grad": [np.zeros(3), None]}, r"in_grad\[0\] has shape \(3,\)"),
        ({"in_grad": [None, np.zeros((2, 3), int)]}, r"in_grad\[1\] is int64"),
    ],
)
def test_wrong_options_of_backward_are_refused(options, words):
    instance = Mul[np.ndarray]()
    instance(A, B)
    with pytest.raises(mobula.MobulaError, match=words):
        instance.backward(**options)


def test_backward_needs_a_forward_that_succeeded():
    instance = Mul[np.ndarray]()
    instance(A, B)
    with pytest.raises(TypeError):
        instance(A, B.astype(float))
    with pytest.raises(mobula.OperatorError, match="needs a forward first"):
        instance.backward()


def test_records_on_self_are_protected_and_keep_their_types():
    def forward(self, x):
        self.kept = OrderedDict(record=SimpleNamespace(x=x))
        return x * x

    op = operator(forward, lambda self, dy: 2 * dy * self.kept.popitem(last=False)[1].x)
    x = A.copy()
    _, pullback = mobula.vjp(op, x)
    x[:] = 0
    assert_array_equal(pullback(1)[0], 2 * A)


def test_in_data_runs_forward_again_if_the_inputs_were_not_saved():
    instance, x = Exp[np.ndarray](), A.copy()
    instance(x)
    x[:] = B
    assert_allclose(instance.backward(in_data=x), np.exp(B), rtol=1e-6)
