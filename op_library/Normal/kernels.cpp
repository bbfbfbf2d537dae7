template <typename T>
MOBULA_KERNEL normal_kernel(int64_t n, Random random, const T* mean, const T* std, T* y) {
  static_assert(!std::is_integral_v<T>, "T must be floating-point");
  parfor(n, [&](int64_t i) { y[i] = mean[i] + std[i] * random.at(i).normal<acc_t<T>>(); });
  parfor(n, [&](int64_t i) { CHECK_GE(acc_t<T>(std[i]), 0); });
}
