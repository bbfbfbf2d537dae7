#include "interleaved.isph"

static inline uniform float<3> load(const uniform float p[]) {
  const uniform float<3> point = {p[0], p[1], p[2]};
  return point;
}

static inline float dot(float<3> a, float<3> b) { return a.x * b.x + a.y * b.y + a.z * b.z; }

static inline float<3> cross(float<3> a, float<3> b) {
  const float<3> c = {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
  return c;
}

// It returns early only when every lane has missed, which needs no masks.
static inline float intersect(float<3> origin, float<3> direction, const uniform float corners[]) {
  const uniform float<3> a = load(corners);
  const uniform float<3> ab = load(corners + 3) - a, ac = load(corners + 6) - a;
  const float<3> p = cross(direction, ac);
  const float determinant = dot(ab, p);
  const float inverse = 1 / determinant;
  const float<3> s = origin - a;
  const float u = dot(s, p) * inverse;
  const bool may_hit = and(abs(determinant) >= 1e-8f, and(u >= 0, u <= 1));
  if (!any(may_hit)) return -1;
  const float<3> q = cross(s, ab);
  const float v = dot(direction, q) * inverse;
  return select(and(may_hit, and(v >= 0, u + v <= 1)), dot(ac, q) * inverse, -1.f);
}

export void ray_triangle(uniform int n, uniform int m, const uniform float origins[],
                         const uniform float directions[], const uniform float triangles[],
                         uniform float depth[], uniform int hit[]) {
  foreach (i = 0 ... n) {
    const float<3> origin = load3(origins, i), direction = load3(directions, i);
    float nearest = 100;
    int nearest_j = -1;
    for (uniform int j = 0; j < m; ++j) {
      const float t = intersect(origin, direction, triangles + 9 * j);
      if (and(t > 0, t < nearest)) {
        nearest = t;
        nearest_j = j;
      }
    }
    depth[i] = nearest;
    hit[i] = nearest_j;
  }
}
