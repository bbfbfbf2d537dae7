constexpr int K = 8;

// For each query, the K nearest of m points and their squared distances, nearest first.
template <typename T>
MOBULA_KERNEL k_nearest_kernel(int n, int m, View<const T, 2> queries, View<const T, 2> points,
                               View<T, 2> distances, View<int, 2> indices) {
  parfor(n, [&](int i) {
    T best[K];
    int best_j[K];
    for (int k = 0; k < K; ++k) {
      best[k] = 1e30f;
      best_j[k] = -1;
    }
    for (int j = 0; j < m; ++j) {
      T d = 0;
      for (int axis = 0; axis < 3; ++axis) {
        const T delta = queries(i, axis) - points(j, axis);
        d += delta * delta;
      }
      if (d >= best[K - 1]) continue;
      int k = K - 1;
      while (k > 0 && best[k - 1] > d) {
        best[k] = best[k - 1];
        best_j[k] = best_j[k - 1];
        --k;
      }
      best[k] = d;
      best_j[k] = j;
    }
    for (int k = 0; k < K; ++k) {
      distances(i, k) = best[k];
      indices(i, k) = best_j[k];
    }
  });
}
