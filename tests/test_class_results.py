"""A class's outputs and gradients are right, or its mistake is an error, on every framework."""

import abc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from operators import Mul, SameShape, operator

import mobula
from mobula.testing import to_numpy
from mobula_ops._debug.unwritten import Filling, filled_with

ON_GPU_TOO = HOSTED_TOO = True
A, B = np.float32([1, 2, 3]), np.float32([4, 5, 6])
IDS, TABLE = np.int32([1, 0]), np.float32([0.25, 1.75])

kernels = mobula.load_source("""
template <typename T>
MOBULA_KERNEL add_first_kernel(int64_t n, const T* x, T* y) {
  parfor(n, [&](int64_t i) { atomic_add(x[i], y); });
}
template <typename T>
MOBULA_KERNEL copy_kernel(int64_t n, const T* x, T* y) {
  parfor(n, [&](int64_t i) { y[i] = x[i]; });
}""")


class Total(SameShape):
    def forward(self, x):
        kernels.add_first(3, x, self.y)

    def backward(self, dy):
        kernels.add_first(3, dy, self.dx)


def with_dirty_memory():
    """Every array that is not zeroed starts with this byte."""
    return filled_with(Filling(byte=0x55))


@pytest.mark.parametrize("is_debugged", [False, True])
def test_results_start_as_zeros(framework, is_debugged):
    with with_dirty_memory(), mobula.config.TempConfig(DEBUG=is_debugged):
        (y,), (dx,) = framework.differentiate(mobula.op.register(Total), [A], [B])
    assert_array_equal([y, dx], [[6, 0, 0], [15, 0, 0]])


@pytest.mark.parametrize(
    ("overwrites", "dirty"),
    [
        (True, [True, True, True, True]),
        (False, [False, False, False, False]),
        ("y", [True, False, False, False]),
        (("Y", "dx"), [True, True, True, False]),
        (["dX"], [False, False, True, True]),
    ],
)
def test_only_what_overwrites_names_is_left_as_it_was_found(overwrites, dirty):
    op = operator(
        lambda self, a, b: [*self.Y],
        lambda self, *dy: [*self.dX],
        infer_shape=lambda self, shapes: (shapes, shapes),
        overwrites=overwrites,
    )
    with with_dirty_memory():
        outputs, pullback = mobula.vjp(op, A, B)
        assert [x.any() for x in (*outputs, *pullback(1, 1))] == dirty


def test_a_subclass_with_its_own_forward_does_not_inherit_overwrites():
    class Full(SameShape):
        overwrites = True

        def forward(self, x):
            self.y[:] = x

    with with_dirty_memory():
        op = mobula.op.register(type("Partial", (Full,), {"forward": Total.forward}))
        assert_array_equal(op(A), [6, 0, 0])
    with pytest.raises(mobula.OperatorError, match="overwrites must be True, or list some of"):
        operator(Total.forward, overwrites=("out",))


def forgets_return(self, dy):
    _ = dy * self.X[1], dy * self.X[0]


def forgets_return_after_req(self, dy):
    if self.req[0] != "null":
        _ = dy * self.X[1]  # This should return it.


@pytest.mark.parametrize(
    ("backward", "words"),
    [
        (forgets_return_after_req, "no gradient for 'a': it returned 0 of 2"),
        (forgets_return, "no gradient for 'a': it returned 0 of 2"),
        (lambda self, dy: (dy * 2, None)[1], "no gradient for 'a': it returned 0 of 2"),
        (lambda self, dy: [], "no gradient for 'a': it returned 0 of 2"),
        (lambda self, dy: dy, "no gradient for 'b': it returned 1 of 2"),
        (lambda self, dy: [dy] if self.req[0] != "null" else None, "no gradient for 'b'"),
    ],
)
def test_a_backward_that_leaves_out_a_wanted_gradient_raises(framework, backward, words):
    with pytest.raises(Exception, match=words):
        framework.differentiate(operator(lambda self, a, b: a * b, backward), [A, B])


def passes(self, dy):
    """There is no gradient."""
    pass


def returns_early(self, dy):
    if self.req[0] == "null" or self.X[0].shape == (3,):
        return
    raise AssertionError


def writes_the_first(self, dy):
    if self.req[0] != "null":
        self.dX[0][:] = dy


@pytest.mark.parametrize(
    ("backward", "first"),
    [
        (passes, 0),
        (lambda self, dy: None, 0),
        (returns_early, 0),
        (writes_the_first, 1),
        (lambda self, dy: (dy, None), 1),
        (lambda self, dy: (dy, 0), 1),
    ],
)
def test_each_deliberate_way_to_give_no_gradient_gives_zeros(framework, backward, first):
    _, gradients = framework.differentiate(operator(lambda self, a, b: a + b, backward), [A, B])
    assert_array_equal(gradients, [[first] * 3, [0] * 3])


def test_so_does_a_backward_whose_only_gradient_is_not_wanted(framework):
    op = operator(lambda self, a, b: a + b, writes_the_first)
    assert_array_equal(framework.differentiate(op, [A, B], wanted=[False, True])[1][1], [0] * 3)


def test_a_gradient_that_nobody_wants_may_be_left_out(framework):
    op = operator(lambda self, a, labels: a * 2, lambda self, dy: dy * 2)
    assert_array_equal(framework.differentiate(op, [A, B], wanted=[True, False])[1][0], [2] * 3)
    assert_array_equal(framework.differentiate(op, [A, IDS])[1][0], [2] * 3)


COPY = """template <typename T> MOBULA_KERNEL same_kernel(int64_t n, const T* x, T* y) {
  parfor(n, [&](int64_t i) { y[i] = x[i]; });
}"""
PARENTS = {
    "class": lambda: operator(lambda self, x: x, lambda self, dy: dy),
    "kernel": lambda: mobula.from_kernel(COPY, "x[n] -> y[n]"),
    "formula": lambda: mobula.elementwise("template <typename T> T same(T x) { return x; }"),
}


@pytest.mark.parametrize("parent", PARENTS)
def test_a_subclass_that_changes_forward_does_not_get_the_old_gradient(framework, parent):
    class Doubled(PARENTS[parent]()):
        def forward(self, x):
            return x * 2

    op = mobula.op.register(Doubled)
    assert_array_equal(to_numpy(op(framework.array(A))), 2 * A)
    with pytest.raises(Exception, match=r"Doubled (replaces forward but inherits|has no) backward"):
        framework.differentiate(op, [A])


def test_a_backward_that_was_written_for_this_forward_is_inherited():
    class Base(SameShape, abc.ABC):
        @abc.abstractmethod
        def forward(self, a, b): ...

        backward = Mul.backward

    class Concrete(Base):
        forward = Mul.forward

    class Logged(Concrete):
        def forward(self, a, b):
            return super().forward(a, b)

        def backward(self, dy):
            return super().backward(dy)

    class Unwritten(SameShape):
        def forward(self, a, b):
            raise NotImplementedError

        backward = Mul.backward

    written = type("Written", (Unwritten,), {"forward": Mul.forward})
    for cls in (Concrete, Logged, written, type("Same", (Logged,), {})):
        assert_array_equal(mobula.vjp(mobula.op.register(cls), A, B)[1](1), [B, A])


def test_a_formula_may_be_given_another_backward(framework):
    class Reversed(PARENTS["formula"]()):
        def backward(self, dy):
            return -dy * self.x

    (y,), (dx,) = framework.differentiate(mobula.op.register(Reversed), [A], [B])
    assert_array_equal([y, dx], [A, -A * B])


@pytest.mark.parametrize("parent", ["kernel", "formula"])
def test_a_subclass_of_a_declared_operator_may_call_the_inherited_methods(framework, parent):
    class Tripled(PARENTS[parent]()):
        def forward(self, x):
            return super().forward(x) * 3

        def backward(self, dy):
            return super().backward(dy) * 3

    (y,), (dx,) = framework.differentiate(mobula.op.register(Tripled), [A], [B])
    assert_array_equal([y, dx], [3 * A, 3 * B])


def returned(self, value):
    return value


def assigned(self, value):
    self.y = value


def assigned_to_a_slice(self, value):
    self.y[:] = value


def assigned_by_req(self, value):
    self.assign(self.y, self.req[0], value)


each_way_to_store = pytest.mark.parametrize(
    "store", [returned, assigned, assigned_to_a_slice, assigned_by_req]
)


@each_way_to_store
@pytest.mark.parametrize("table", [TABLE, np.zeros(2, np.float32)])
def test_floats_are_not_cut_to_the_first_inputs_integers(framework, store, table):
    op = operator(lambda self, ids, table: store(self, table))
    with pytest.raises(mobula.OperatorError, match=r"float32 values, but .* int32.*`infer_type`"):
        op(framework.array(IDS), framework.array(table))


@each_way_to_store
@pytest.mark.parametrize(("value", "fits"), [(0.5, False), (2**40, False), (3.0, True), (3, True)])
def test_integer_outputs_take_exactly_the_values_that_they_can_hold(framework, store, value, fits):
    op = operator(lambda self, ids: store(self, value))
    if fits:
        y = to_numpy(op(framework.array(IDS)))
        assert (y.dtype, y.tolist()) == (np.int32, [3, 3])
    else:
        with pytest.raises(mobula.OperatorError, match="like its first input"):
            op(framework.array(IDS))


@pytest.mark.needs("torch")
def test_nor_are_they_by_a_method_that_fills_or_copies():
    import torch

    tensors = torch.tensor(IDS), torch.tensor(TABLE)
    for inputs, method in (((IDS, TABLE), "fill"), (tensors, "fill_"), (tensors, "copy_")):
        op = operator(lambda self, ids, table, name=method: getattr(self.y, name)(table[0]))
        with pytest.raises(mobula.OperatorError, match="like its first input"):
            op(*inputs)
    assert operator(lambda self, ids: self.y.copy_(ids))(tensors[0]).tolist() == [1, 0]


def test_integer_outputs_are_ordinary_arrays_that_kernels_can_write(framework):
    def forward(self, ids, table):
        kernels.copy(2, ids, self.y)
        self.y += 1

    y = operator(forward)(framework.array(IDS), framework.array(TABLE))
    assert (type(y), to_numpy(y).tolist()) == (type(framework.array(IDS)), [2, 1])


def test_infer_type_decides_either_way(framework):
    for dtype, expected in ((np.float32, [0.25, 1.75]), (np.int32, [0, 1])):
        op = operator(
            lambda self, ids, table: table, infer_type=lambda self, given, y=dtype: (given, [y])
        )
        assert to_numpy(op(framework.array(IDS), framework.array(TABLE))).tolist() == expected
