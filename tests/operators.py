"""Operators that several test modules share."""

import numpy as np

import mobula

kernels = mobula.load_source("""
template <typename T>
MOBULA_KERNEL mul_kernel(const int64_t n, const T* a, const T* b, T* out) {
  parfor(n, [&](int64_t i) { out[i] = a[i] * b[i]; });
}
template <typename T>
MOBULA_KERNEL exp_kernel(const int64_t n, const T* x, T* y) {
  parfor(n, [&](int64_t i) { y[i] = math::exp(x[i]); });
}
""")


class SameShape:
    def infer_shape(self, in_shape):
        return in_shape, [in_shape[0]]


@mobula.op.register("Product")
class Mul(SameShape):
    def forward(self, a, b):
        kernels.mul(mobula.size(a), a, b, self.y)

    def backward(self, dy):
        for k in (0, 1):
            if self.req[k] != "null":
                kernels.mul(mobula.size(dy), dy, self.X[1 - k], self.dX[k])


@mobula.op.register("Exponential")
class Exp(SameShape):
    saves = ()

    def forward(self, x):
        kernels.exp(mobula.size(x), x, self.y)

    def backward(self, dy):
        return dy * self.y


@mobula.op.register
class Affine(SameShape):
    """scale * x * weight + bias, where weight and bias are optional."""

    def __init__(self, scale=1.0):
        self.scale = scale

    def forward(self, x, weight=None, bias=None):
        self.slope = self.scale if weight is None else self.scale * weight
        return x * self.slope + (0 if bias is None else bias)

    def backward(self, dy):
        return dy * self.slope, dy * self.x * self.scale, dy


@mobula.op.register
class SumAndDifference:
    """With an integer output between the two."""

    def infer_shape(self, in_shape):
        return in_shape, [in_shape[0], (1,), in_shape[0]]

    def infer_type(self, in_type):
        return in_type, [in_type[0], np.int32, in_type[0]]

    def forward(self, a, b):
        return a + b, mobula.size(a), a - b

    def backward(self, of_sum, of_count, of_difference):
        return of_sum + of_difference, of_sum - of_difference


def operator(forward, backward=None, **members):
    """An operator from its parts, with an output like its first input."""
    members = {"forward": forward, **({"backward": backward} if backward else {}), **members}
    return mobula.op.register(type("Sample", (SameShape,), members))
