"""The rules that hold on every framework."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from operators import Affine, Exp, Mul, SumAndDifference, operator

import mobula
from mobula.testing import to_numpy

pytestmark = pytest.mark.usefixtures("both_paths")

ON_GPU_TOO = HOSTED_TOO = True
A, B, C, SEED = np.random.default_rng(0).normal(size=(4, 2, 3)).astype(np.float32)


def test_kernels_fill_the_outputs_and_the_gradients(framework):
    (y,), (da, db) = framework.differentiate(Mul, [A, B], [SEED])
    assert_array_equal([y, da, db], [A * B, SEED * B, SEED * A])


@pytest.mark.parametrize("shape", [(), (0, 3), (1,) * 7])
def test_scalars_empty_arrays_and_high_ranks_work(framework, shape):
    x = np.full(shape, 0.5)
    (y,), (dx,) = framework.differentiate(Exp, [x])
    assert y.shape == dx.shape == shape
    assert_allclose([y, dx], [np.exp(x)] * 2)


def test_inputs_go_by_position_or_name_among_the_parameters(framework):
    a, b, c = map(framework.array, (A, B, C))
    for y in (
        Affine(a, b, c, 2),
        Affine(bias=c, scale=2, x=a, weight=b),
        Affine(a, b, scale=2, bias=c),
    ):
        assert_allclose(to_numpy(y), 2 * A * B + C, rtol=1e-6)


@pytest.mark.parametrize(
    ("inputs", "expected"), [([A], [2 * SEED]), ([A, None, C], [2 * SEED, None, SEED])]
)
def test_optional_inputs_may_be_absent_and_backward_may_return_too_many(
    framework, inputs, expected
):
    _, gradients = framework.differentiate(Affine, inputs, [SEED], scale=2)
    np.testing.assert_equal(gradients, expected)


def test_absent_inputs_are_dropped_at_the_end_and_none_in_the_middle(framework):
    seen = []

    def infer_shape(self, in_shape):
        seen.append(in_shape)
        return in_shape, [in_shape[0]]

    def backward(self, dy):
        seen.extend([[x is None for x in self.X], [dx is None for dx in self.dX], list(self.req)])
        self.dX = [0, None, 0]

    op = operator(lambda self, a, b=None, c=None, d=None: a, backward, infer_shape=infer_shape)
    framework.differentiate(op, [A, None, C, None][:3])
    absent = [False, True, False]
    assert seen[:1] + seen[-3:] == [
        [(2, 3), None, (2, 3)],
        absent,
        absent,
        ["write", "null", "write"],
    ]


def test_forward_may_take_any_number_of_inputs(framework):
    op = operator(lambda self, *xs: sum(xs), lambda self, dy: [dy] * len(self.X))
    (y,), gradients = framework.differentiate(op, [A, B, C], [SEED])
    assert_allclose([y, *gradients], [A + B + C, SEED, SEED, SEED], rtol=1e-6)


def test_several_outputs_of_several_dtypes(framework):
    (total, count, difference), (da, db) = framework.differentiate(
        SumAndDifference, [A, B], [SEED, None, C]
    )
    assert (count.dtype, count.tolist()) == (np.int32, [6])
    assert_array_equal([total, difference, da, db], [A + B, A - B, SEED + C, SEED - C])


def test_an_unwanted_gradient_is_null_but_still_a_real_array(framework):
    seen = []

    def backward(self, dy):
        seen.extend([self.req[0], self.req[1], tuple(self.dX[0].shape)])
        self.dX[1][:] = dy

    op = operator(lambda self, a, b: a + b, backward)
    _, (_, db) = framework.differentiate(op, [A, B], [SEED], wanted=[False, True])
    assert seen == ["null", "write", (2, 3)]
    assert_array_equal(db, SEED)


def test_returned_values_are_broadcast_and_cast(framework):
    op = operator(lambda self, a, b: np.arange(3), lambda self, dy: [2, dy[:1]])
    (y,), (da, db) = framework.differentiate(op, [A, B], [SEED])
    assert y.dtype == da.dtype == np.float32
    assert_array_equal([y, da, db], [[[0, 1, 2]] * 2, np.full((2, 3), 2), [SEED[0]] * 2])


def test_setting_a_member_stores_into_it(framework):
    def forward(self, x):
        self.y = x
        self.y += 1
        self.Y[0] = self.y * 2

    def backward(self, dy):
        self.dx = 2 * self.dy

    (y,), (dx,) = framework.differentiate(operator(forward, backward), [A], [SEED])
    assert_array_equal([y, dx], [(A + 1) * 2, 2 * SEED])


def test_the_authors_own_attributes_may_use_a_members_name(framework):
    def init(self, x0, y):
        self.x, self.y = x0, y

    op = operator(lambda self, image: image * self.x + self.y, __init__=init)
    assert_array_equal(to_numpy(op(framework.array(A), 2, 3)), A * 2 + 3)


def test_setting_dx_in_backward_stores_the_gradient_even_if_forward_used_that_name(framework):
    def forward(self, x):
        self.dx = 2 * x
        return x * x

    op = operator(forward, lambda self, dy: setattr(self, "dx", self.dx * dy))
    assert_array_equal(framework.differentiate(op, [A], [SEED])[1], [2 * A * SEED])


def test_more_gradients_than_forward_declares_inputs_warn():
    with pytest.warns(mobula.MobulaWarning, match="returned 2 gradients"):
        mobula.vjp(operator(lambda self, x: x, lambda self, dy: (dy, dy)), A)[1](SEED)


@pytest.mark.parametrize("source", ["input", "view", "parameter", "output"])
def test_results_alias_nothing(framework, source):
    x, constant = framework.array(A), framework.array(A)

    def forward(self, x):
        self.y = x
        return None, {"input": x, "view": x.reshape(2, 3), "parameter": constant, "output": self.y}[
            source
        ]

    op = operator(forward, infer_shape=lambda self, shapes: (shapes, shapes * 2))
    first, second = op(x)
    if framework.is_hosted:
        assert not any(
            np.shares_memory(to_numpy(second), to_numpy(v)) for v in (x, constant, first)
        )
    else:
        second[:] = 0
    assert_array_equal([to_numpy(v) for v in (x, constant, first)], [A] * 3)


def test_swapped_buffers_are_both_read_before_either_is_written(framework):
    def forward(self, x):
        self.Y = [1, 2]
        self.Y = [self.Y[1], self.Y[0]]

    op = operator(forward, infer_shape=lambda self, shapes: (shapes, [(1,), (1,)]))
    assert [to_numpy(y).item() for y in op(framework.array(A))] == [2, 1]


def test_hidden_outputs_reach_backward_but_not_the_caller(framework):
    op = operator(
        lambda self, x: (x * x, 2 * x),
        lambda self, dy: dy * self.Y[1],
        infer_shape=lambda self, shapes: (shapes, shapes * 2),
        hidden_outputs=1,
        saves=(),
        saves_outputs=False,
    )
    (y,), (dx,) = framework.differentiate(op, [A], [SEED])
    assert_array_equal([y, dx], [A * A, SEED * (2 * A)])


def test_an_outputs_size_may_depend_on_the_data(framework):
    def backward(self, dy):
        gradient = np.zeros(self.x.shape)
        gradient[to_numpy(self.x) > 0] = to_numpy(dy)
        return gradient

    op = operator(
        lambda self, x: to_numpy(x)[to_numpy(x) > 0],
        backward,
        infer_shape=lambda self, shapes: (shapes, [(None,)]),
    )
    if framework.name == "jax.jit":
        with pytest.raises(mobula.OperatorError, match="depends on the data"):
            framework.differentiate(op, [A])
        return
    (y,), (dx,) = framework.differentiate(op, [A])
    assert_array_equal(y, A[A > 0])
    assert_array_equal(dx, A > 0)


@pytest.mark.parametrize(
    ("backward", "members", "words"),
    [
        (None, {}, "has no backward"),
        (lambda self: None, {}, "forward-only"),
        (lambda self, a, b: None, {}, "must take 1 gradients"),
        (lambda self, dy: self.x * dy, {"saves": ()}, "reads the input 'x'. Add that to `saves`"),
        (lambda self, dy: self.y, {"saves_outputs": False}, "`saves_outputs` is false"),
        (lambda self, dy: dy.reshape(3, 2), {}, r"'x' has shape \(3, 2\), which does not broad"),
        (lambda self, dy: 1 / 0, {}, "division by zero"),
    ],
)
def test_a_faulty_backward_raises_with_its_reason(framework, backward, members, words):
    with pytest.raises(Exception, match=words):
        framework.differentiate(operator(lambda self, x: x, backward, **members), [A])


def answering(method, answer):
    return {method: lambda self, given: answer}


@pytest.mark.parametrize(
    ("forward", "members", "words"),
    [
        (lambda self, x: None, {}, r"neither wrote to self.Y\[0\] nor returned"),
        (lambda self, x: (x, x), {}, "returned 2 values, but infer_shape declares 1"),
        (lambda self, x: np.ones(5), {}, r"output 0 has shape \(5,\)"),
        (lambda self, x: "text", {}, "output 0 must be .* not the str"),
        (lambda self, x: 1j, {}, "output 0 is float.* cannot hold complex numbers"),
        (lambda self, x: self.dx, {}, "self.dx exists only during backward"),
        (lambda self, x: x, answering("infer_shape", [(2, 3)]), "must return `in_shape, "),
        (lambda self, x: x, answering("infer_shape", ([], (2, 3))), "one shape for each"),
        (lambda self, x: x, answering("infer_shape", ([], [(2, -3)])), "negative"),
        (
            lambda self, x: x,
            answering("infer_shape", ([(3, 2)], [(1,)])),
            r"'x' has shape \(2, 3\)",
        ),
        (lambda self, x: x, answering("infer_type", (["f8"], ["f8"])), "'x' is float32, but"),
        (lambda self, x: x, answering("infer_type", ([], ["m8"])), "infer_type gave"),
        (lambda self, x: self.y, answering("infer_shape", ([], [(None,)])), "must return it"),
    ],
)
def test_a_faulty_forward_raises_with_its_reason(framework, forward, members, words):
    with pytest.raises(mobula.MobulaError, match=f"Sample.*{words}"):
        operator(forward, **members)(framework.array(A))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Mul(A), "input 'b' is missing"),
        (lambda: Mul(A, [1, 2]), "input 'b' must be .* not the list"),
        (lambda: Mul(1, 2), "input 'a' must be .* not the int"),
        (lambda: Mul(A, B, a=A), "input 'a' was given twice"),
        (lambda: Mul(A, B, C), "no parameters, but was given 1 more by position"),
        (lambda: Affine(A, scal=2), "unexpected keyword argument 'scal'"),
        (lambda: Mul[list], r"\[...\] takes np.ndarray"),
    ],
)
def test_a_wrong_call_is_a_type_error(call, words):
    with pytest.raises(TypeError, match=words):
        call()


def test_inputs_of_two_frameworks_are_refused(framework):
    if framework.is_hosted:  # These take NumPy arrays beside their own.
        assert_array_equal(to_numpy(Mul(A, framework.array(B))), A * B)
        assert isinstance(Mul(A, framework.array(B)), framework.array_type)
    elif framework.name != "numpy":
        with pytest.raises(TypeError, match="input 'b' is a NumPy array, but this call is on"):
            Mul(framework.array(A), B)
    else:
        assert_array_equal(Mul(np.asmatrix(A), B), A * B)


def test_a_class_that_cannot_be_an_operator_is_refused_when_registered():
    with pytest.raises(mobula.OperatorError, match="needs a method `forward`"):
        mobula.op.register(type("Empty", (), {}))
    with pytest.raises(mobula.OperatorError, match="saves must list inputs"):
        operator(lambda self, x: x, saves=("y",))
    with pytest.raises(mobula.OperatorError, match="keyword-only argument 'mask'"):
        operator(lambda self, x, *, mask=None: x)
    with pytest.raises(ValueError, match="cannot be called 'load'"):
        mobula.op.register("load")(Mul)


def test_an_operator_can_derive_from_another():
    @mobula.op.register
    class Doubled(Affine):
        def __init__(self):
            super().__init__(scale=2)

    assert_array_equal(Doubled(A), 2 * A)


def test_the_portable_helpers_stay_in_the_framework(framework):
    x = framework.array(A)
    made = [
        mobula.zeros((2, np.int64(2)), like=x),
        mobula.empty(4, like=x, dtype="int32"),
        mobula.matmul(x, framework.array(B.T)),
        mobula.matmul(framework.array([A, B]), framework.array(C[0])),
    ]
    assert {type(array) for array in made} == {type(x)}
    zeros, empty, product, batched = map(to_numpy, made)
    assert (zeros.tolist(), zeros.dtype) == ([[0, 0], [0, 0]], np.float32)
    assert (empty.shape, empty.dtype, mobula.size(x)) == ((4,), np.int32, 6)
    assert_allclose(product, A @ B.T, rtol=1e-5)
    assert_allclose(batched, np.array([A, B]) @ C[0], rtol=1e-5)
    with pytest.raises(ValueError, match=r"cannot multiply \(2, 3\) by \(2, 3\)"):
        mobula.matmul(x, x)
    with pytest.raises(ValueError, match="negative length"):
        mobula.zeros((-1,), like=x)
