template <typename T>
MOBULA_KERNEL rms_norm_kernel(int64_t n, int64_t c, View<const T, 2> x, View<T, 2> y,
                              const T* weight = nullptr,
                              acc_t<T> eps = std::numeric_limits<acc_t<T>>::epsilon()) {
  using A = acc_t<T>;
  parfor_group(n, [&](int64_t i, Group g) {
    const A square = g.sum(c, [&](int64_t j) { return A(x(i, j)) * x(i, j); }) / c;
    const A scale = math::rsqrt(square + eps);
    g.each(c, [&](int64_t j) { y(i, j) = x(i, j) * scale * (weight ? A(weight[j]) : 1); });
  });
}
