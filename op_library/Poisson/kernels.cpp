template <typename T>
MOBULA_KERNEL poisson_kernel(int64_t n, Random random, const T* rate, T* y) {
  static_assert(!std::is_integral_v<T>, "T must be floating-point");
  parfor(n, [&](int64_t i) { y[i] = acc_t<T>(random.at(i).poisson(rate[i])); });
}
