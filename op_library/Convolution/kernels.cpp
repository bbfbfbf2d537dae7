// im2col and col2im for one piece of the output positions, as common/convolving.py describes. The
// column matrix is (C * kernel height * kernel width, positions).
#include "window.h"

namespace library {

// `count` consecutive elements in one row of the column matrix, from the offset `column` on. For k
// in [low, high), element k is the image's element `at + k * stride_x`. The others lie in the
// padding.
struct Run {
  int64_t column, count, low, high, at;
};

// Calls body(run) for the runs that cover one channel and the piece's positions [first, last).
template <typename Image, typename Body>
MOBULA_INLINE void for_each_run(const Window& w, const Image& x, int64_t channel, int64_t start,
                                int64_t length, int64_t first, int64_t last, Body body) {
  const int64_t height = x.shape(2), width = x.shape(3);
  int64_t left = (start + first) % w.out_width, row = (start + first) / w.out_width;
  int64_t n = row / w.out_height;
  row %= w.out_height;
  while (first < last) {
    const int64_t count = math::min(last - first, w.out_width - left);
    for (int64_t j = 0; j < w.width; ++j) {
      const int64_t from = w.x(left, j);
      const auto reach = [&](int64_t edge) {
        const int64_t gap = math::max(edge - from, 0);
        return math::min(w.stride_x == 1 ? gap : kOnGpu ? gap > 0 : pieces(gap, w.stride_x), count);
      };
      const int64_t low = reach(0), high = reach(width);
      for (int64_t i = 0; i < w.height; ++i) {
        const int64_t y = w.y(row, i);
        const bool is_inside = y >= 0 && y < height;
        body(Run{((channel * w.height + i) * w.width + j) * length + first, count, low,
                 is_inside ? high : low,
                 is_inside ? ((n * x.shape(1) + channel) * height + y) * width + from : 0});
      }
    }
    first += count, left = 0;
    if (++row == w.out_height) row = 0, ++n;
  }
}

}  // namespace library

// im2col: fills the column matrix from x.
template <typename T>
MOBULA_KERNEL gather_kernel(int64_t threads, View<const T, 4> x, int64_t start,
                            View<acc_t<T>, 3> columns, LIBRARY_WINDOW_PARAMETERS) {
  using namespace library;
  using A = acc_t<T>;
  const int64_t length = columns.shape(2);
  for_spans<1024>(x.shape(1), length, [&](int64_t channel, int64_t first, int64_t last) {
    for_each_run(LIBRARY_WINDOW, x, channel, start, length, first, last, [&](const Run run) {
      A* __restrict__ const to = columns.data() + run.column;
      const T* const from = x.data();
      for (int64_t k = 0; k < run.low; ++k) to[k] = 0;
      if (stride_x == 1) {
        for (int64_t k = run.low; k < run.high; ++k) to[k] = A(from[run.at + k]);
      } else {
        for (int64_t k = run.low; k < run.high; ++k) to[k] = A(from[run.at + k * stride_x]);
      }
      for (int64_t k = run.high; k < run.count; ++k) to[k] = 0;
    });
  });
}

// col2im: adds the column matrix's gradient to dx.
template <typename A>
MOBULA_KERNEL scatter_kernel(int64_t threads, View<const A, 3> columns, int64_t start,
                             View<A, 4> dx, LIBRARY_WINDOW_PARAMETERS) {
  using namespace library;
  const int64_t length = columns.shape(2);
  for_rows(dx.shape(1), length, [&](int64_t channel, int64_t first, int64_t last) {
    for_each_run(LIBRARY_WINDOW, dx, channel, start, length, first, last, [&](const Run run) {
      const A* __restrict__ const from = columns.data() + run.column;
      if (stride_x == 1) {
        for (int64_t k = run.low; k < run.high; ++k) add_to(dx.data() + run.at + k, from[k]);
      } else {
        for (int64_t k = run.low; k < run.high; ++k)
          add_to(dx.data() + run.at + k * stride_x, from[k]);
      }
    });
  });
}
