// No mask is stored. The derived gradient draws the same numbers again.
template <typename T>
MOBULA_KERNEL dropout_kernel(int64_t n, Random random, const T* x, T* y, double p = 0.5) {
  static_assert(!std::is_integral_v<T>, "T must be floating-point");
  CHECK(0 <= p && p <= 1);
  const acc_t<T> scale = p < 1 ? 1 / (1 - p) : 0;
  parfor(n, [&](int64_t i) { y[i] = random.at(i).bernoulli(p) ? 0 : x[i] * scale; });
}
