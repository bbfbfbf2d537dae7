// Copies between the layout of a convolution's output, (N, O, height, width), and that of the
// matrix product, (O, positions), where O is the number of output channels. Each call handles one
// piece: a range of the whole batch's positions, which begins at `start`.
#include "loops.h"

namespace library {

// Splits a piece's columns [first, last) where they cross from one image to the next, and calls
// body(first column, offset in y, count) for each part.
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

// Copies a piece of the matrix product into y, and adds the bias.
template <typename T>
MOBULA_KERNEL store_kernel(int64_t threads, View<const acc_t<T>, 3> piece, int64_t start,
                           View<T, 4> y, const T* bias = nullptr) {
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

// Copies a piece of dy into the matrix product's layout. For the bias's gradient, it also adds each
// channel's sum to one row of `sums`, which is (copies, O), unless `sums` is empty.
template <typename T>
MOBULA_KERNEL load_kernel(int64_t threads, View<acc_t<T>, 3> piece, int64_t start,
                          View<const T, 4> dy, View<double, 2> sums) {
  using namespace library;
  using A = acc_t<T>;
  const int64_t width = piece.shape(2);
  for_rows(dy.shape(1), width, [&](int64_t channel, int64_t first, int64_t last) {
    A* const row = piece.data() + channel * width;
    for_each_image(dy, channel, start, first, last, [&](int64_t column, int64_t at, int64_t count) {
      for (int64_t k = 0; k < count; ++k) row[column + k] = A(dy.data()[at + k]);
    });
    if (sums.size() == 0) return;
    double total = 0;
    for (int64_t k = first; k < last; ++k) total += row[k];
    add_to(&sums(first % sums.shape(0), channel), total);
  });
}
