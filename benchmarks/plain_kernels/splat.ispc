#include "interleaved.isph"

export void splat(uniform int n, uniform int h, uniform int w, const uniform float xy[],
                  const uniform float values[], uniform float grid[]) {
  foreach (i = 0 ... n) {
    const float<2> p = load2(xy, i);
    const int left = floor(p.x), top = floor(p.y);
    const float u = p.x - left, v = p.y - top;
    const float upper = values[i] * (1 - v), lower = values[i] * v;
    uniform int cells[programCount];
    uniform float shares[4][programCount];
    cells[programIndex] = top * w + left;
    shares[0][programIndex] = upper * (1 - u);
    shares[1][programIndex] = upper * u;
    shares[2][programIndex] = lower * (1 - u);
    shares[3][programIndex] = lower * u;
    if (and(and(left >= 0, left < w - 1), and(top >= 0, top < h - 1))) {
      // Two lanes may share a cell, so they add one at a time.
      foreach_active (lane) {
        uniform float* uniform cell = grid + cells[lane];
        cell[0] += shares[0][lane];
        cell[1] += shares[1][lane];
        cell[w] += shares[2][lane];
        cell[w + 1] += shares[3][lane];
      }
    }
  }
}
