// Averages a window, with less weight for the pixels that differ from its centre.
template <typename T>
MOBULA_KERNEL bilateral_kernel(int h, int w, int size, View<const T, 2> x, View<const T, 2> window,
                               View<T, 2> y) {
  parfor(h * w, [&](int i) {
    const int row = i / w, column = i % w;
    T total = 0, weights = 0;
    for (int a = 0; a < size; ++a) {
      for (int b = 0; b < size; ++b) {
        const int r = std::min(std::max(row + a - size / 2, 0), h - 1);
        const int c = std::min(std::max(column + b - size / 2, 0), w - 1);
        const T difference = x(r, c) - x(row, column);
        const T weight = window(a, b) * std::exp(-8 * difference * difference);
        total += weight * x(r, c);
        weights += weight;
      }
    }
    y(row, column) = total / weights;
  });
}
