#include "interleaved.isph"

static inline float pixel_or_zero(const uniform float plane[], uniform int h, uniform int w, int row,
                                  int column) {
  float value = 0;
  if (and((uint32)row < (uniform uint32)h, (uint32)column < (uniform uint32)w)) {
    value = plane[row * w + column];
  }
  return value;
}

export void bilinear(uniform int n, uniform int channels, uniform int h, uniform int w,
                     const uniform float image[], const uniform float xy[],
                     uniform float samples[]) {
  foreach (i = 0 ... n) {
    const float<2> p = load2(xy, i);
    const int left = floor(p.x), top = floor(p.y);
    const float u = p.x - left, v = p.y - top;
    for (uniform int c = 0; c < channels; ++c) {
      const uniform float* uniform plane = image + c * h * w;
      const float upper = (1 - u) * pixel_or_zero(plane, h, w, top, left) +
                          u * pixel_or_zero(plane, h, w, top, left + 1);
      const float lower = (1 - u) * pixel_or_zero(plane, h, w, top + 1, left) +
                          u * pixel_or_zero(plane, h, w, top + 1, left + 1);
      samples[c * n + i] = (1 - v) * upper + v * lower;
    }
  }
}
