// Each kernel takes one row for each iteration, and goes along it with plain loops and sums.

template <typename T>
MOBULA_KERNEL layer_norm_kernel(int64_t n, int64_t c, View<const T, 2> x, const T* w, const T* b,
                                View<T, 2> y) {
  parfor(n, [&](int64_t i) {
    T mean = 0;
    for (int64_t j = 0; j < c; ++j) mean += x(i, j);
    mean /= c;
    T variance = 0;
    for (int64_t j = 0; j < c; ++j) variance += (x(i, j) - mean) * (x(i, j) - mean);
    const T scale = math::rsqrt(variance / c + T(1e-5));
    for (int64_t j = 0; j < c; ++j) y(i, j) = (x(i, j) - mean) * scale * w[j] + b[j];
  });
}

template <typename T>
MOBULA_KERNEL rms_norm_kernel(int n, int c, const T* x, const T* w, T* y) {
  parfor(n, [&](int i) {
    T squares = 0;
    for (int j = 0; j < c; ++j) squares += x[i * c + j] * x[i * c + j];
    const T scale = 1 / std::sqrt(squares / c + T(1e-5));
    for (int j = 0; j < c; ++j) y[i * c + j] = x[i * c + j] * scale * w[j];
  });
}

template <typename T>
MOBULA_KERNEL softmax_kernel(int64_t n, int64_t c, View<const T, 2> x, View<T, 2> y) {
  parfor(n, [&](int64_t i) {
    T most = x(i, 0);
    for (int64_t j = 1; j < c; ++j) most = std::max(most, x(i, j));
    T total = 0;
    for (int64_t j = 0; j < c; ++j) {
      y(i, j) = std::exp(x(i, j) - most);
      total += y(i, j);
    }
    for (int64_t j = 0; j < c; ++j) y(i, j) /= total;
  });
}
