export void spline(uniform int n, uniform int pieces, const uniform float knots[],
                   const uniform float coefficients[], const uniform float x[], uniform float y[]) {
  foreach (i = 0 ... n) {
    // The range shrinks alike in every lane, so the search needs no mask.
    int low = 0;
    for (uniform int length = pieces; length > 1; length -= length / 2) {
      const int middle = low + length / 2;
      low = select(knots[middle] <= x[i], middle, low);
    }
    const float t = x[i] - knots[low];
    float value = 0;
    for (uniform int k = 3; k >= 0; --k) value = value * t + coefficients[4 * low + k];
    y[i] = value;
  }
}
