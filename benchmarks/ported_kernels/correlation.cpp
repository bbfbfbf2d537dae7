// first[b, c, h, w], second[b, c, h, w] -> y[b, 2 * reach + 1, 2 * reach + 1, h, w] where count = b * h * w
// The cost volume of optical flow: each pixel's likeness to its neighbours in the other image.
template <typename T>
MOBULA_KERNEL correlation_kernel(int64_t count, int64_t c, int64_t h, int64_t w, int64_t reach,
                                 View<const T, 4> first, View<const T, 4> second, View<T, 5> y) {
  parfor(count, [&](int64_t index) {
    const int64_t b = index / (h * w), i = index / w % h, j = index % w;
    for (int64_t di = -reach; di <= reach; ++di) {
      for (int64_t dj = -reach; dj <= reach; ++dj) {
        if (i + di < 0 || i + di >= h || j + dj < 0 || j + dj >= w) continue;
        T total = 0;
        for (int64_t k = 0; k < c; ++k) total += first(b, k, i, j) * second(b, k, i + di, j + dj);
        y(b, di + reach, dj + reach, i, j) = total / c;
      }
    }
  });
}
