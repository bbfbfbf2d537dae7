// Adds each value into the four cells around its point. A point outside the grid is dropped.
template <typename T>
MOBULA_KERNEL splat_kernel(int64_t n, int h, int w, View<const T, 2> xy, const T* values,
                           View<T, 2> grid) {
  parfor(n, [&](int64_t i) {
    const int left = std::floor(xy(i, 0)), top = std::floor(xy(i, 1));
    if (left < 0 || left >= w - 1 || top < 0 || top >= h - 1) return;
    const T u = xy(i, 0) - left, v = xy(i, 1) - top;
    grid(top, left) += values[i] * (1 - v) * (1 - u);
    grid(top, left + 1) += values[i] * (1 - v) * u;
    grid(top + 1, left) += values[i] * v * (1 - u);
    grid(top + 1, left + 1) += values[i] * v * u;
  });
}
