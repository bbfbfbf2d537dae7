// A piecewise cubic. A binary search finds the piece, and Horner's rule evaluates it.
template <typename T>
MOBULA_KERNEL spline_kernel(int64_t n, int pieces, const T* knots, View<const T, 2> coefficients,
                            const T* x, T* y) {
  parfor(n, [&](int64_t i) {
    int low = 0, high = pieces;
    while (high - low > 1) {
      const int middle = (low + high) / 2;
      if (knots[middle] <= x[i]) {
        low = middle;
      } else {
        high = middle;
      }
    }
    const T t = x[i] - knots[low];
    T value = 0;
    for (int k = 3; k >= 0; --k) value = value * t + coefficients(low, k);
    y[i] = value;
  });
}
