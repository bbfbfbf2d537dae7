template <typename T>
MOBULA_KERNEL layer_norm_kernel(int64_t n, int64_t c, View<const T, 2> x, View<T, 2> y,
                                acc_t<T> eps, const T* weight = nullptr, const T* bias = nullptr) {
  using A = acc_t<T>;
  parfor_group(n, [&](int64_t i, Group g) {
    // Measured from one of its own elements, a row that hardly varies keeps its precision.
    const A origin = c > 0 ? math::stop_gradient(A(x(i, 0))) : 0;
    const A mean = origin + g.sum(c, [&](int64_t j) { return x(i, j) - origin; }) / c;
    const A variance = g.sum(c, [&](int64_t j) { return (x(i, j) - mean) * (x(i, j) - mean); }) / c;
    const A scale = math::rsqrt(variance + eps);
    g.each(c, [&](int64_t j) {
      y(i, j) = (x(i, j) - mean) * scale * (weight ? A(weight[j]) : 1) + (bias ? A(bias[j]) : 0);
    });
  });
}
