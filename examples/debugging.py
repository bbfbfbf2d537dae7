"""Three bugs that only debug mode finds."""

import numpy as np

import mobula

mobula.config.DEBUG = True  # Or run with MOBULA_DEBUG=1.

kernels = mobula.load_source("""
#include <vector>

// Its vector makes it opaque, so its pointers are not checked in a normal run.
MOBULA_KERNEL twice_kernel(int64_t n, const float* x, float* y) {
  const std::vector<float> factors{2};
  parfor(n, [&](int64_t i) { y[i] = factors[0] * x[i]; });
}
// Whether its iterations are independent depends on the values in `parent`.
MOBULA_KERNEL depth_kernel(int64_t n, const int64_t* parent, float* depth) {
  parfor(n, [&](int64_t i) { depth[i] = depth[parent[i]] + 1; });
}
""")


@mobula.op.register
class Twice:
    overwrites = True

    def infer_shape(self, in_shape):
        return in_shape, [in_shape[0]]

    def forward(self, x):
        kernels.twice(len(x), x, self.y)


x, out = np.ones((2, 3), np.float32), np.zeros(3, np.float32)
for bug in (
    lambda: kernels.twice(x.size, x, out),
    lambda: Twice(x),
    lambda: kernels.depth(3, np.array([0, 0, 1]), out),
):
    try:
        bug()
    except mobula.KernelError as error:
        print(error)
