template <typename T>
MOBULA_KERNEL gamma_kernel(int64_t n, Random random, const T* shape, const T* scale, T* y) {
  parfor(n, [&](int64_t i) {
    CHECK_GE(acc_t<T>(scale[i]), 0);
    y[i] = scale[i] * random.at(i).gamma(acc_t<T>(shape[i]));
  });
}
