// For each query, the closest of m points and the distance to it.
template <typename T>
MOBULA_KERNEL closest_point_kernel(int n, int m, const T* queries, const T* points, T* distance,
                                   int* index) {
  parfor(n, [&](int i) {
    T best = 1e30f;
    int best_j = 0;
    for (int j = 0; j < m; ++j) {
      const T dx = queries[3 * i] - points[3 * j];
      const T dy = queries[3 * i + 1] - points[3 * j + 1];
      const T dz = queries[3 * i + 2] - points[3 * j + 2];
      const T d = dx * dx + dy * dy + dz * dz;
      if (d < best) {
        best = d;
        best_j = j;
      }
    }
    distance[i] = std::sqrt(best);
    index[i] = best_j;
  });
}
