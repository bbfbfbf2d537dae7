// Several rows at once share each load of b, and their sums do not wait for each other.
#define ROWS 4

export void rbf_matrix(uniform int n, uniform int m, uniform int features, const uniform float a[],
                       const uniform float b[], const uniform float length_scale[],
                       uniform float covariance[]) {
  // With b transposed, the lanes load neighbours and need no gathers.
  uniform float* uniform transposed = uniform new uniform float[features * m];
  for (uniform int k = 0; k < features; ++k) {
    foreach (j = 0 ... m) transposed[k * m + j] = b[j * features + k];
  }
  const uniform float width = 2 * length_scale[0] * length_scale[0];
  for (uniform int first = 0; first < n; first += ROWS) {
    uniform int rows[ROWS];
    for (uniform int r = 0; r < ROWS; ++r) rows[r] = min(first + r, n - 1);
    foreach (j = 0 ... m) {
      float squared[ROWS] = {0, 0, 0, 0};
      for (uniform int k = 0; k < features; ++k) {
        const float other = transposed[k * m + j];
#pragma unroll
        for (uniform int r = 0; r < ROWS; ++r) {
          const float delta = a[rows[r] * features + k] - other;
          squared[r] += delta * delta;
        }
      }
#pragma unroll
      for (uniform int r = 0; r < ROWS; ++r) covariance[rows[r] * m + j] = exp(-squared[r] / width);
    }
  }
  delete[] transposed;
}
