// The lanes share a row, which takes one gather a step. A row for each lane would take three.
export void csr_product(uniform int rows, const uniform int starts[], const uniform int columns[],
                        const uniform float values[], const uniform float x[], uniform float y[]) {
  for (uniform int row = 0; row < rows; ++row) {
    float total = 0;
    foreach (k = starts[row] ... starts[row + 1]) {
      total += values[k] * x[columns[k]];
    }
    y[row] = reduce_add(total);
  }
}
