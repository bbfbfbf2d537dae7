template <typename T>
MOBULA_KERNEL beta_kernel(int64_t n, Random random, const T* alpha, const T* beta, T* y) {
  parfor(n, [&](int64_t i) { y[i] = random.at(i).beta(alpha[i], beta[i]); });
}
