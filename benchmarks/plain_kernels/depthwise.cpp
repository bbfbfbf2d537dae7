// Convolves each channel with a filter of its own. The images are NCHW, and padded with zeros.
template <typename T>
MOBULA_KERNEL depthwise_kernel(int64_t batch, int64_t channels, int64_t h, int64_t w, int64_t size,
                               const T* x, const T* filters, const T* bias, T* y) {
  parfor(batch * channels * h * w, [&](int64_t i) {
    const int64_t column = i % w;
    const int64_t row = (i / w) % h;
    const int64_t c = (i / (w * h)) % channels;
    const int64_t n = i / (w * h * channels);
    const int64_t pad = size / 2;
    y[i] = bias[c];
    for (int64_t a = 0; a < size; ++a) {
      for (int64_t b = 0; b < size; ++b) {
        const int64_t in_row = row + a - pad, in_column = column + b - pad;
        if (in_row >= 0 && in_row < h && in_column >= 0 && in_column < w) {
          y[i] += filters[(c * size + a) * size + b] *
                  x[((n * channels + c) * h + in_row) * w + in_column];
        }
      }
    }
  });
}
