#include "interleaved.isph"

static inline float scene_distance(float x, float y, float z, uniform float major,
                                   uniform float minor) {
  const float ring = sqrt(x * x + z * z) - major;
  return min(sqrt(ring * ring + y * y) - minor, y + 1);
}

export void sphere_trace(uniform int n, const uniform float eye[], const uniform float directions[],
                         const uniform float radii[], uniform float depth[]) {
  foreach (i = 0 ... n) {
    const float<3> ray = load3(directions, i);
    float t = 0;
    for (uniform int steps = 0; steps < 64; ++steps) {
      const float d = scene_distance(eye[0] + t * ray.x, eye[1] + t * ray.y, eye[2] + t * ray.z,
                                     radii[0], radii[1]);
      const bool is_moving = and(t < 20, d >= 1e-3f);
      if (!any(is_moving)) break;
      t = select(is_moving, t + d, t);
    }
    depth[i] = t;
  }
}
