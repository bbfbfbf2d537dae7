template <typename T>
MOBULA_DEVICE T pixel_or_zero(const T* plane, int64_t h, int64_t w, int64_t row, int64_t column) {
  if (row < 0 || row >= h || column < 0 || column >= w) return 0;
  return plane[row * w + column];
}

// Samples each channel of an image at the given coordinates. The image is zero outside.
template <typename T>
MOBULA_KERNEL bilinear_kernel(int64_t n, int64_t channels, int64_t h, int64_t w, const T* image,
                              const T* xy, T* samples) {
  parfor(n, [&](int64_t i) {
    const T x = xy[2 * i], y = xy[2 * i + 1];
    const int64_t left = std::floor(x), top = std::floor(y);
    const T u = x - left, v = y - top;
    for (int64_t c = 0; c < channels; ++c) {
      const T* plane = image + c * h * w;
      const T upper = (1 - u) * pixel_or_zero(plane, h, w, top, left) +
                      u * pixel_or_zero(plane, h, w, top, left + 1);
      const T lower = (1 - u) * pixel_or_zero(plane, h, w, top + 1, left) +
                      u * pixel_or_zero(plane, h, w, top + 1, left + 1);
      samples[c * n + i] = (1 - v) * upper + v * lower;
    }
  });
}
