"""Four bugs that debug mode finds."""

import numpy as np

import mobula

mobula.config.DEBUG = True  # Or run with MOBULA_DEBUG=1.

kernels = mobula.load_source("""
MOBULA_KERNEL trace_kernel(View<const float, 2> x, float* out) {
  parfor(x.shape(1), [&](int64_t i) { atomic_add(x(i, i), out); });
}
MOBULA_KERNEL twice_kernel(int64_t n, const float* x, float* y) {
  parfor(n, [&](int64_t i) { y[i] = 2 * x[i]; });
}
MOBULA_KERNEL sum_kernel(int64_t n, const float* x, float* out) {
  parfor(n, [&](int64_t i) { *out += x[i]; });
}
""")


@mobula.op.register
class Twice:
    overwrites = True

    def infer_shape(self, in_shape):
        return in_shape, [in_shape[0]]

    def forward(self, x):
        kernels.twice(len(x), x, self.y)


x, out = np.ones((2, 3), np.float32), np.zeros(1, np.float32)
for bug in (
    lambda: kernels.trace(x, out),
    lambda: kernels.twice(x.size, x, out),
    lambda: Twice(x),
    lambda: kernels.sum(x.size, x, out),
):
    try:
        bug()
    except mobula.KernelError as error:
        print(error)
