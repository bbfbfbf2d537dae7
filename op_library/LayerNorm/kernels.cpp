template <typename T>
MOBULA_KERNEL layer_norm_kernel(int64_t n, int64_t c, View<const T, 2> x, View<T, 2> y,
                                acc_t<T> eps = 1e-5, const T* weight = nullptr,
                                const T* bias = nullptr) {
  static_assert(!std::is_integral_v<T>, "T must be floating-point");
  CHECK_GE(eps, 0);
  using A = acc_t<T>;
  parfor(n, [&](int64_t i) {
    // Measured from one of its own elements, a row that hardly varies keeps its precision.
    const A origin = c > 0 ? math::stop_gradient(A(x(i, 0))) : 0;
    A sum = 0, squares = 0;
    for (int64_t j = 0; j < c; ++j) sum += x(i, j) - origin;
    const A mean = origin + sum / c;
    for (int64_t j = 0; j < c; ++j) squares += (x(i, j) - mean) * (x(i, j) - mean);
    const A scale = math::rsqrt(squares / c + eps);
    for (int64_t j = 0; j < c; ++j) {
      y(i, j) = (x(i, j) - mean) * scale * (weight ? A(weight[j]) : 1) + (bias ? A(bias[j]) : 0);
    }
  });
}
