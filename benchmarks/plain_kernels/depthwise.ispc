export void depthwise(uniform int batch, uniform int channels, uniform int h, uniform int w,
                      uniform int size, const uniform float x[], const uniform float filters[],
                      const uniform float bias[], uniform float y[]) {
  const uniform int pad = size / 2;
  for (uniform int plane = 0; plane < batch * channels; ++plane) {
    const uniform int c = plane % channels;
    for (uniform int row = 0; row < h; ++row) {
      // The rows of the filter that lie on the image.
      const uniform int first = max(pad - row, 0l), last = min(h + pad - row, size);
      foreach (column = 0 ... w) {
        // Away from the sides no tap is padding, so the loads need no masks.
        const uniform bool is_inside = all(and(column >= pad, column < w - pad));
        float total = bias[c];
        for (uniform int a = first; a < last; ++a) {
          const uniform float* uniform taps = filters + (c * size + a) * size;
          const uniform float* uniform line = x + (plane * h + row + a - pad) * w - pad;
          if (is_inside) {
            for (uniform int b = 0; b < size; ++b) total += taps[b] * line[column + b];
          } else {
            for (uniform int b = 0; b < size; ++b) {
              if ((uint32)(column + b - pad) < (uniform uint32)w) {
                total += taps[b] * line[column + b];
              }
            }
          }
        }
        y[(plane * h + row) * w + column] = total;
      }
    }
  }
}
