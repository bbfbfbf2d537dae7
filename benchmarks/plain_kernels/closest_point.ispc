#include "interleaved.isph"

export void closest_point(uniform int n, uniform int m, const uniform float queries[],
                          const uniform float points[], uniform float distance[],
                          uniform int index[]) {
  foreach (i = 0 ... n) {
    const float<3> q = load3(queries, i);
    float best = 1e30f;
    int best_j = 0;
    for (uniform int j = 0; j < m; ++j) {
      const float dx = q.x - points[3 * j];
      const float dy = q.y - points[3 * j + 1];
      const float dz = q.z - points[3 * j + 2];
      const float d = dx * dx + dy * dy + dz * dz;
      best_j = d < best ? j : best_j;
      best = min(d, best);
    }
    distance[i] = sqrt(best);
    index[i] = best_j;
  }
}
