// Bilinear resizing for a GPU. An iteration is one element of the resized array.
#include "axis.h"

namespace library {

// For each element of y, calls body(element, offset in x of the row above, offset of the row below,
// row, column). The last two are its coordinates in x.
template <typename A, typename Before, typename After, typename Body>
MOBULA_INLINE void for_each_place(const Before& x, const After& y, bool align_corners, Body body) {
  const int64_t height = y.shape(2), width = y.shape(3);
  const Axis rows(x.shape(2), height, align_corners), columns(x.shape(3), width, align_corners);
  parfor(y.size(), [&](int64_t k) {
    const Between<A> row = rows.at<A>(k / width % height);
    const int64_t start = k / (height * width) * x.shape(2);
    body(k, (start + row.low) * x.shape(3), (start + row.high) * x.shape(3), row,
         columns.at<A>(k % width));
  });
}

}  // namespace library

template <typename T>
MOBULA_KERNEL forward_kernel(View<T, 4> y, View<const T, 4> x, bool align_corners) {
  library::for_each_place<acc_t<T>>(
      x, y, align_corners, [&](int64_t k, int64_t upper, int64_t lower, auto row, auto column) {
        const auto line = [&](int64_t at) {
          return column.mix(x.data()[at + column.low], x.data()[at + column.high]);
        };
        y.data()[k] = T(row.mix(line(upper), line(lower)));
      });
}

// Adds the gradient of x to dx.
template <typename T>
MOBULA_KERNEL backward_kernel(View<const T, 4> dy, View<acc_t<T>, 4> dx, bool align_corners) {
  using A = acc_t<T>;
  library::for_each_place<A>(dx, dy, align_corners,
                             [&](int64_t k, int64_t upper, int64_t lower, auto row, auto column) {
                               const auto line = [&](int64_t at, A given) {
                                 atomic_add((1 - column.part) * given, dx.data() + at + column.low);
                                 atomic_add(column.part * given, dx.data() + at + column.high);
                               };
                               line(upper, (1 - row.part) * A(dy.data()[k]));
                               line(lower, row.part * A(dy.data()[k]));
                             });
}
