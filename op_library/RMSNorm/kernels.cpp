template <typename T>
MOBULA_KERNEL rms_norm_kernel(int64_t n, int64_t c, View<const T, 2> x, View<T, 2> y,
                              const T* weight = nullptr,
                              acc_t<T> eps = std::numeric_limits<acc_t<T>>::epsilon()) {
  static_assert(!std::is_integral_v<T>, "T must be floating-point");
  CHECK_GE(eps, 0);
  using A = acc_t<T>;
  parfor(n, [&](int64_t i) {
    A squares = 0;
    for (int64_t j = 0; j < c; ++j) squares += A(x(i, j)) * x(i, j);
    const A scale = math::rsqrt(squares / c + eps);
    for (int64_t j = 0; j < c; ++j) y(i, j) = x(i, j) * scale * (weight ? A(weight[j]) : 1);
  });
}
