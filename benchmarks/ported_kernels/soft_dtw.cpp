// costs[b, n, m] -> total[b]
// Dynamic time warping with a soft minimum. It keeps two rows of the table.
#include <algorithm>

template <typename T>
MOBULA_KERNEL soft_dtw_kernel(int64_t b, int64_t n, int64_t m, View<const T, 3> costs, T* total) {
  parfor(b, [&](int64_t s) {
    const T far = 1e9f;
    T even[m + 1], odd[m + 1], *last = even, *row = odd;
    std::fill(last, last + m + 1, far);
    last[0] = 0;
    for (int64_t i = 0; i < n; ++i) {
      row[0] = far;
      for (int64_t j = 1; j <= m; ++j) {
        const T least = std::min({last[j - 1], last[j], row[j - 1]});
        const T sum = std::exp(least - last[j - 1]) + std::exp(least - last[j]) +
                      std::exp(least - row[j - 1]);
        row[j] = costs(s, i, j - 1) + least - std::log(sum);
      }
      std::swap(last, row);
    }
    total[s] = last[m];
  });
}
