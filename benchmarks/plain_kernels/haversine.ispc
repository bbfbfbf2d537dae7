#include "interleaved.isph"

export void haversine(uniform int n, uniform int m, const uniform float starts[],
                      const uniform float ends[], uniform float distances[]) {
  for (uniform int i = 0; i < n; ++i) {
    const uniform float latitude = starts[2 * i], longitude = starts[2 * i + 1];
    const uniform float cosine = cos(latitude);
    foreach (j = 0 ... m) {
      const float<2> end = load2(ends, j);
      const float north = sin((end.x - latitude) / 2);
      const float east = sin((end.y - longitude) / 2);
      const float a = north * north + cosine * cos(end.x) * east * east;
      distances[i * m + j] = 2 * 6371 * atan2(sqrt(a), sqrt(1 - a));
    }
  }
}
