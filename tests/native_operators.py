"""One operator of each kind, all of x[n, c] and w[c], for the tests of what frameworks can do."""

from typing import Any, NamedTuple

import numpy as np

import mobula

formula = mobula.elementwise(
    "template <typename T> MOBULA_DEVICE T waved(T x, T w) { return math::sin(x * w); }"
)
MIXED = """
template <typename T>
MOBULA_KERNEL mixed_kernel(int n, int c, View<const T, 2> x, const T* w, View<T, 2> y, T k = 1) {
  parfor(n, [&](int i) {
    for (int j = 0; j < c; ++j) y(i, j) = k * x(i, j) * x(i, 0) * w[j];
  });
}"""
MIXED_BACKWARD = """
template <typename T>
MOBULA_KERNEL back_kernel(int n, int c, View<const T, 2> x, const T* w, View<const T, 2> d_y,
                          View<T, 2> d_x, T* d_w, T k) {
  parfor(n, [&](int i) {
    for (int j = 0; j < c; ++j) {
      d_x(i, j) += k * d_y(i, j) * x(i, 0) * w[j];
      d_x(i, 0) += k * d_y(i, j) * x(i, j) * w[j];
      atomic_add(k * d_y(i, j) * x(i, j) * x(i, 0), d_w + j);
    }
  });
}"""
SIGNATURE = "x[*n, c], w[c] -> y[*n, c]"
derived = mobula.from_kernel(MIXED, SIGNATURE)
by_hand = mobula.from_kernel(MIXED, SIGNATURE, name="mixed_by_hand", backward=MIXED_BACKWARD)


class Mixed(mobula.OperatorBase):
    def __init__(self, k=1):
        self.k = k

    def infer_shape(self, in_shape):
        return in_shape, [in_shape[0]]

    def forward(self, x, w):
        return self.k * x * x[:, :1] * w

    def backward(self, dy):
        (x, w), dy = self.X, self.k * dy
        first = self.F.zeros_like(x)
        first[:, 0] = (dy * x * w).sum(1)
        return dy * x[:, :1] * w + first, (dy * x * x[:, :1]).sum(0)


a_class = mobula.op.register(Mixed)


@mobula.op.register
class declared_rows(Mixed):
    """It also leaves state, and notes the shapes that it is called with."""

    batched_inputs = ("x",)
    calls = []  # noqa: RUF012

    def forward(self, x, w):
        self.calls.append(tuple(x.shape))
        self.rows = len(x) + 0.0
        return super().forward(x, w)

    def backward(self, dy):
        assert self.rows == len(dy)
        return super().backward(dy)


class Case(NamedTuple):
    op: Any
    # Takes the framework's module, x and w.
    reference: Any
    # "derived" if the toolkit knows all its derivatives, and otherwise "kernel" or "class".
    kind: str


def mixed(module, x, w):
    return x * x[..., :1] * w


CASES = {
    "a formula": Case(formula, lambda module, x, w: module.sin(x * w), "derived"),
    "a derived gradient": Case(derived, mixed, "derived"),
    "a backward kernel": Case(by_hand, mixed, "kernel"),
    "a class": Case(a_class, mixed, "class"),
    "a class with rows": Case(declared_rows, mixed, "class"),
}


def samples():
    random = np.random.default_rng(0)
    return random.uniform(-1, 1, (4, 3)).astype("f4"), random.uniform(0.5, 1, 3).astype("f4")
