template <typename T>
MOBULA_DEVICE T squared_distance(const T* a, const T* b, int features) {
  T sum = 0;
  for (int k = 0; k < features; ++k) sum += (a[k] - b[k]) * (a[k] - b[k]);
  return sum;
}

// The covariance of a Gaussian process between each of n samples and each of m others.
template <typename T>
MOBULA_KERNEL rbf_matrix_kernel(int n, int m, int features, const T* a, const T* b,
                                const T* length_scale, T* covariance) {
  parfor(n, [&](int i) {
    for (int j = 0; j < m; ++j) {
      const T squared = squared_distance(&a[i * features], &b[j * features], features);
      covariance[i * m + j] = std::exp(-squared / (2 * length_scale[0] * length_scale[0]));
    }
  });
}
