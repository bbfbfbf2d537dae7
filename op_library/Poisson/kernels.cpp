template <typename T>
MOBULA_KERNEL poisson_kernel(int64_t n, Random random, const T* rate, T* y) {
  parfor(n, [&](int64_t i) { y[i] = acc_t<T>(random.at(i).poisson(rate[i])); });
}
