#include "interleaved.isph"

export void forces(uniform int n, const uniform float position[], const uniform float mass[],
                   uniform float force[]) {
  foreach (i = 0 ... n) {
    const float<3> p = load3(position, i);
    float x = 0, y = 0, z = 0;
    for (uniform int j = 0; j < n; ++j) {
      const float dx = position[3 * j] - p.x;
      const float dy = position[3 * j + 1] - p.y;
      const float dz = position[3 * j + 2] - p.z;
      const float squared = 0.01f + dx * dx + dy * dy + dz * dz;
      const float pull = mass[j] / (squared * sqrt(squared));
      x += pull * dx;
      y += pull * dy;
      z += pull * dz;
    }
    store3(force, i, mass[i] * x, mass[i] * y, mass[i] * z);
  }
}
