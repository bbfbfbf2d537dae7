// Moves a piece of a convolution's result between (N, O, positions) and the matrix product's
// (O, positions of all images). The piece is the positions from `start` on.
#include "loops.h"

namespace library {

// Calls body(column, offset in the result, count) for each image's part of some columns.
template <typename Result, typename Body>
MOBULA_INLINE void for_each_image(const Result& y, int64_t channel, int64_t start, int64_t first,
                                  int64_t last, Body body) {
  const int64_t positions = y.shape(2) * y.shape(3);
  while (first < last) {
    const int64_t n = (start + first) / positions, position = (start + first) % positions;
    const int64_t count = math::min(last - first, positions - position);
    body(first, (n * y.shape(1) + channel) * positions + position, count);
    first += count;
  }
}

}  // namespace library

template <typename T>
MOBULA_KERNEL store_kernel(View<const acc_t<T>, 3> piece, int64_t start, View<T, 4> y,
                           const T* bias = nullptr) {
  using namespace library;
  const int64_t width = piece.shape(2);
  for_spans(y.shape(1), width, [&](int64_t channel, int64_t first, int64_t last) {
    const acc_t<T> shift = bias ? acc_t<T>(bias[channel]) : 0;
    const acc_t<T>* const row = piece.data() + channel * width;
    for_each_image(y, channel, start, first, last, [&](int64_t column, int64_t at, int64_t count) {
      for (int64_t k = 0; k < count; ++k) y.data()[at + k] = T(row[column + k] + shift);
    });
  });
}

// Also adds each channel's sum to one of the copies in `sums`, which is (copies, O).
template <typename T>
MOBULA_KERNEL load_kernel(View<acc_t<T>, 3> piece, int64_t start, View<const T, 4> dy,
                          View<double, 2> sums) {
  using namespace library;
  using A = acc_t<T>;
  const int64_t width = piece.shape(2);
  for_rows(dy.shape(1), width, [&](int64_t channel, int64_t first, int64_t last) {
    A* const row = piece.data() + channel * width;
    for_each_image(dy, channel, start, first, last, [&](int64_t column, int64_t at, int64_t count) {
      for (int64_t k = 0; k < count; ++k) row[column + k] = A(dy.data()[at + k]);
    });
    if (sums.size() == 0) return;
    add_to(&sums(first % sums.shape(0), channel),
           sum<A>(first, last, [&](int64_t k) { return row[k]; }));
  });
}
