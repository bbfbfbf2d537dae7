"""Sample operators that are made from kernels with signatures, and their formulas in NumPy."""

import numpy as np

import mobula

kernels = mobula.load_source("""
template <typename T>
MOBULA_KERNEL rms_norm_kernel(int64_t n, int64_t c, View<const T, 2> x, const T* w, View<T, 2> y,
                              acc_t<T>* scale, const T* bias = nullptr, float eps = 0.25f) {
  using A = acc_t<T>;
  parfor_group(n, [&](int64_t i, Group g) {
    const A s = math::rsqrt(g.sum(c, [&](int64_t j) { return A(x(i, j)) * x(i, j); }) / c + eps);
    g.once([&] { scale[i] = s; });
    g.each(c, [&](int64_t j) { y(i, j) = s * x(i, j) * w[j] + (bias ? A(bias[j]) : A(0)); });
  });
}

template <typename T>
MOBULA_KERNEL rms_norm_backward_kernel(int64_t n, int64_t c, View<const T, 2> x, const T* w,
                                       const acc_t<T>* scale, View<const T, 2> d_y, View<T, 2> d_x,
                                       acc_t<T>* d_w = nullptr, acc_t<T>* d_bias = nullptr) {
  using A = acc_t<T>;
  parfor_group(n, [&](int64_t i, Group g) {
    const A s = scale[i];
    const A dot = g.sum(c, [&](int64_t j) { return A(d_y(i, j)) * w[j] * x(i, j); });
    g.each(c, [&](int64_t j) {
      d_x(i, j) = s * (A(d_y(i, j)) * w[j] - s * s * dot / c * x(i, j));
      if (d_w) atomic_add(s * d_y(i, j) * x(i, j), d_w + j);
      if (d_bias) atomic_add(A(d_y(i, j)), d_bias + j);
    });
  });
}

template <typename T>
MOBULA_KERNEL slide_kernel(int count, int w, int m, const T* x, T* y, int k = 2, int stride = 1,
                           acc_t<T> gain = 1) {
  parfor(count, [&](int i) {
    for (int j = 0; j < k; ++j) y[i] = y[i] + gain * x[i / m * w + i % m * stride + j];
  });
}

template <typename T>
MOBULA_KERNEL slide_backward_kernel(int n, int w, int m, int k, int stride, acc_t<T> gain,
                                    const T* d_y, acc_t<T>* d_x) {
  parfor(n, [&](int i) {
    for (int j = 0; j < m * k; ++j) {
      d_x[i * w + j / k * stride + j % k] += gain * d_y[i * m + j / k];
    }
  });
}

template <typename T>
MOBULA_KERNEL top_kernel(int64_t n, int64_t c, const T* x, T* value, int32_t* index) {
  parfor(n, [&](int64_t i) {
    for (int j = 0; j < c; ++j) index[i] = x[i * c + j] > x[i * c + index[i]] ? j : index[i];
    value[i] = x[i * c + index[i]];
  });
}

template <typename T>
MOBULA_KERNEL top_backward_kernel(int64_t n, int64_t c, const int32_t* index, const T* d_value,
                                  T* d_x) {
  parfor(n, [&](int64_t i) { d_x[i * c + index[i]] = d_value[i]; });
}

MOBULA_KERNEL histogram_kernel(int64_t n, int64_t bins, const int32_t* x, int32_t* h) {
  parfor(n, [&](int64_t i) { if (x[i] < bins) atomic_add(1, h + x[i]); });
}

template <typename T>
MOBULA_KERNEL momentum_kernel(int64_t n, T* p, const T* g, T* v, acc_t<T> lr = 0.5) {
  parfor(n, [&](int64_t i) {
    v[i] = v[i] / acc_t<T>(2) + g[i];
    p[i] = p[i] - lr * v[i];
  });
}

template <typename T>
MOBULA_KERNEL exchange_kernel(int64_t n, const T* x, T* old, T* cell) {
  parfor(n, [&](int64_t i) { old[i] = cell[i], cell[i] = x[i]; });
}
""")

rms_norm = mobula.from_kernel(
    kernels.rms_norm,
    "x[*n, c], w[c], bias[c] -> y[*n, c], scale[*n]",
    backward=kernels.rms_norm_backward,
    overwrites=("y", "scale"),
    hidden_outputs=1,
)
slide = mobula.from_kernel(
    kernels.slide,
    "x[*n, w] -> y[*n, m] where m = (w - k) // stride + 1, count = n * m",
    backward=kernels.slide_backward,
)
derived_slide = mobula.from_kernel(
    kernels.slide, slide._mobula_declared.definition.signature, name="derived_slide"
)
top = mobula.from_kernel(
    kernels.top, "x[*n, c] -> value[*n], index[*n]", backward=kernels.top_backward
)
histogram = mobula.from_kernel(kernels.histogram, "x[*n] -> h[bins]")
momentum = mobula.from_kernel(kernels.momentum, "p[*n], g[*n], v[*n] -> p, v")
exchange = mobula.from_kernel(kernels.exchange, "cell[*n], x[*n] -> old[*n], cell")


def rms_norm_formula(x, w, bias=0, eps=0.25):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps) * w + bias


def slide_formula(x, k=2, stride=1, gain=1):
    return gain * np.lib.stride_tricks.sliding_window_view(x, k, axis=-1)[..., ::stride, :].sum(-1)


def top_formula(x):
    return x.max(axis=-1), x.argmax(axis=-1)


def momentum_formula(p, g, v, lr=0.5):
    return p - lr * (v / 2 + g), v / 2 + g
