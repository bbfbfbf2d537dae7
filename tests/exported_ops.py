"""An operator folder for the tests of `mobula export`, and NumPy's version of each operator."""

import numpy as np

KERNELS = """
template <typename T>
MOBULA_KERNEL scale_kernel(int64_t n, int c, View<const T, 2> x, const T* w, T* y, T alpha = 0.5,
                           const T* b = nullptr) {
  parfor(n, [&](int64_t i) {
    for (int j = 0; j < c; ++j) y[i * c + j] = alpha * x(i, j) * x(i, j) * w[j] + (b ? b[j] : 0);
  });
}

MOBULA_KERNEL take_kernel(int m, const float* x, const int64_t* at, float* y) {
  parfor(m, [&](int i) {
    CHECK_NE(at[i], 13) << "unlucky";
    y[i] = x[at[i]];
  });
}

template <bool Doubles = false>
MOBULA_KERNEL pool_kernel(int m, const float* x, float* y, float* first, int8_t k = 2) {
  parfor(m, [&](int i) {
    for (int j = 0; j < k; ++j) y[i] += x[i * k + j] * (1 + Doubles);
    first[i] = x[i * k];
  });
}

template <bool Doubles = false>
MOBULA_KERNEL unpool_kernel(int m, const float* d_y, float* d_x, int8_t k) {
  parfor(m * k, [&](int i) { d_x[i] = d_y[i / k] * (1 + Doubles); });
}

MOBULA_KERNEL step_kernel(int n, float* p, const float* g, float rate) {
  parfor(n, [&](int i) { p[i] -= rate * g[i]; });
}

MOBULA_KERNEL rank_kernel(int n, const float* x, float* y, int64_t* below) {
  parfor(n, [&](int i) {
    y[i] = x[i];
    for (int j = 0; j < n; ++j) below[i] += x[j] < x[i];
  });
}

MOBULA_KERNEL noise_kernel(int n, const float* x, float* y, Random random) {
  parfor(n, [&](int i) { y[i] = x[i] * random.at(i).uniform<float>(); });
}
"""

PASTED = """
__global__ void square(int n, const float* x, float* y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] * x[i];
}
"""

OPERATORS = """
from pathlib import Path

import mobula_ops as mobula

k = mobula.load_file(Path(__file__).with_name("kernels.cpp"))
mobula.from_kernel(k.scale, "x[*n, c], w[c], b[c] -> y[*n, c]")
mobula.from_kernel(k.take, "x[n], at[m] -> y[m]")
mobula.from_kernel(k.pool, "x[n] -> y[m], first[m] where m = n // k", backward=k.unpool)
mobula.from_kernel(k.step, "p[*n], g[*n] -> p")
mobula.from_kernel(k.rank, "x[n] -> y[n], below[n]")
mobula.from_kernel(k.noise, "x[*n] -> y[*n]")
square = mobula.load_file(Path(__file__).with_name("pasted.cu")).square
mobula.from_kernel(square, "x[*n] -> y[*n]", grid="(n + 31) // 32", block=32)
mobula.elementwise('''
template <typename T> MOBULA_DEVICE T blend(T x, T y, T share = 0.25) { return x + share * y * y; }
''')
"""

FILES = {"kernels.cpp": KERNELS, "pasted.cu": PASTED, "Ops.py": OPERATORS}


def scale(x, w, b=0, alpha=0.5):
    return alpha * x * x * w + b


def scale_backward(x, w, dy, alpha=0.5):
    others = tuple(range(np.ndim(x) - 1))
    return 2 * alpha * x * w * dy, (alpha * x * x * dy).sum(others), dy.sum(others)
