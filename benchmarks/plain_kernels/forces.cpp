// The softened pull of gravity on each body from all the others.
template <typename T>
MOBULA_KERNEL forces_kernel(int64_t n, View<const T, 2> position, const T* mass, View<T, 2> force) {
  parfor(n, [&](int64_t i) {
    T total[3] = {0, 0, 0};
    for (int64_t j = 0; j < n; ++j) {
      T delta[3];
      T squared = T(0.01);
      for (int k = 0; k < 3; ++k) {
        delta[k] = position(j, k) - position(i, k);
        squared += delta[k] * delta[k];
      }
      const T pull = mass[j] / (squared * math::sqrt(squared));
      for (int k = 0; k < 3; ++k) total[k] += pull * delta[k];
    }
    for (int k = 0; k < 3; ++k) force(i, k) = mass[i] * total[k];
  });
}
