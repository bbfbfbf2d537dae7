// No mask is stored. The derived gradient draws the same numbers again.
template <typename T>
MOBULA_KERNEL dropout_kernel(int64_t n, Random random, const T* x, T* y, double p) {
  const acc_t<T> scale = p < 1 ? 1 / (1 - p) : 0;
  parfor(n, [&](int64_t i) { y[i] = random.at(i).bernoulli(p) ? 0 : x[i] * scale; });
}
