template <typename T>
MOBULA_KERNEL swish_kernel(const int64_t n, const T beta, const T* x, T* y) {
  parfor(n, [&](int64_t i) { y[i] = x[i] * math::sigmoid(beta * x[i]); });
}

template <typename T>
MOBULA_KERNEL swish_gradient_kernel(const int64_t n, const T beta, const T* x, const T* dy, T* dx) {
  parfor(n, [&](int64_t i) {
    const T s = math::sigmoid(beta * x[i]);
    dx[i] = dy[i] * s * (1 + beta * x[i] * (1 - s));
  });
}
