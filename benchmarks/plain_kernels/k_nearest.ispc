#include "interleaved.isph"

#define K 8

export void k_nearest(uniform int n, uniform int m, const uniform float queries[],
                      const uniform float points[], uniform float distances[],
                      uniform int indices[]) {
  foreach (i = 0 ... n) {
    const float<3> q = load3(queries, i);
    float best[K];
    int best_j[K];
    for (uniform int k = 0; k < K; ++k) {
      best[k] = 1e30f;
      best_j[k] = -1;
    }
    for (uniform int j = 0; j < m; ++j) {
      const float dx = q.x - points[3 * j];
      const float dy = q.y - points[3 * j + 1];
      const float dz = q.z - points[3 * j + 2];
      const float d = dx * dx + dy * dy + dz * dz;
      if (!any(d < best[K - 1])) continue;
      // Every lane visits every place, so the index is uniform and the arrays stay in registers.
#pragma unroll
      for (uniform int k = K - 1; k > 0; --k) {
        best_j[k] = select(d < best[k - 1], best_j[k - 1], select(d < best[k], j, best_j[k]));
        best[k] = max(best[k - 1], min(d, best[k]));
      }
      best_j[0] = select(d < best[0], j, best_j[0]);
      best[0] = min(d, best[0]);
    }
    for (uniform int k = 0; k < K; ++k) {
      distances[i * K + k] = best[k];
      indices[i * K + k] = best_j[k];
    }
  }
}
