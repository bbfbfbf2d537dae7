#include "interleaved.isph"

export void composite(uniform int h, uniform int w, uniform int m, const uniform float means[],
                      const uniform float conics[], const uniform float opacities[],
                      const uniform float colours[], uniform float image[]) {
  for (uniform int row = 0; row < h; ++row) {
    foreach (column = 0 ... w) {
      const float px = column;
      float light = 1, red = 0, green = 0, blue = 0;
      // A flag for each lane, in place of a varying break, keeps the loop uniform.
      bool is_open = true;
      for (uniform int j = 0; j < m; ++j) {
        const float dx = means[2 * j] - px;
        const uniform float dy = means[2 * j + 1] - row;
        const uniform float* uniform conic = conics + 3 * j;
        const float power = -0.5f * (conic[0] * dx * dx + conic[2] * dy * dy) - conic[1] * dx * dy;
        const bool is_covered = and(is_open, power >= -8);
        if (!any(is_covered)) continue;
        const float alpha = select(is_covered, min(0.99f, opacities[j] * exp(power)), 0.f);
        red += colours[3 * j] * (alpha * light);
        green += colours[3 * j + 1] * (alpha * light);
        blue += colours[3 * j + 2] * (alpha * light);
        light *= 1 - alpha;
        is_open = light >= 1e-3f;
        if (!any(is_open)) break;
      }
      store3(image + 3 * row * w, column, red, green, blue);
    }
  }
}
