static inline float filtered(uniform int h, uniform int w, uniform int size,
                             const uniform float x[], const uniform float window[], uniform int row,
                             int column, uniform bool is_inside) {
  const float centre = x[row * w + column];
  float total = 0, weights = 0;
  for (uniform int a = 0; a < size; ++a) {
    const uniform float* uniform line = x + clamp(row + a - size / 2, 0l, h - 1) * w;
    for (uniform int b = 0; b < size; ++b) {
      const int c = column + (b - size / 2);
      const float value = is_inside ? line[c] : line[clamp(c, 0l, w - 1)];
      const float difference = value - centre;
      const float weight = window[a * size + b] * exp(-8 * difference * difference);
      total += weight * value;
      weights += weight;
    }
  }
  return total / weights;
}

export void bilateral(uniform int h, uniform int w, uniform int size, const uniform float x[],
                      const uniform float window[], uniform float y[]) {
  for (uniform int row = 0; row < h; ++row) {
    foreach (column = 0 ... w) {
      // Away from the sides nothing is clamped, so the loads need no gathers.
      if (all(and(column >= size / 2, column < w - size / 2))) {
        y[row * w + column] = filtered(h, w, size, x, window, row, column, true);
      } else {
        y[row * w + column] = filtered(h, w, size, x, window, row, column, false);
      }
    }
  }
}
