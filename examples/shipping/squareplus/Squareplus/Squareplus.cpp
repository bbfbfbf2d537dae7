template <typename T>
MOBULA_KERNEL squareplus_kernel(int64_t n, const T* x, T* y) {
  parfor(n, [&](int64_t i) { y[i] = (x[i] + math::sqrt(x[i] * x[i] + 4)) / 2; });
}

template <typename T>
MOBULA_KERNEL squareplus_gradient_kernel(int64_t n, const T* x, const T* dy, T* dx) {
  parfor(n, [&](int64_t i) { dx[i] = dy[i] * (1 + x[i] * math::rsqrt(x[i] * x[i] + 4)) / 2; });
}
