// Helpers for the operators whose gradients are derived. They are plain C++, for a CPU or a GPU.
#ifndef LIBRARY_SAMPLING_H_
#define LIBRARY_SAMPLING_H_

#include <cmath>

namespace library {

// How many channels a kernel sums at a time, in a local array of acc_t. A GPU has few registers.
constexpr int kChannels = USING_CUDA || USING_HIP ? 8 : 32;

// Checks a row of rois, and returns its batch index. That is negative if the row is padding.
template <typename R>
MOBULA_DEVICE int64_t image_of(View<const R, 2> rois, int64_t row, int64_t batch) {
  const double index = acc_t<R>(rois(row, 0));
  if (index < 0 && std::isfinite(index)) return -1;
  CHECK(index < batch && index >= 0 && index == int64_t(index))
      << "row " << row << " of rois has the batch index " << index << ", but data holds " << batch
      << " images.";
  for (int column = 1; column < rois.shape(1); ++column) {
    const double coordinate = acc_t<R>(rois(row, column));
    CHECK(math::abs(coordinate) <= 1e15)
        << "row " << row << " of rois has the coordinate " << coordinate << ".";
  }
  return index;
}

// The two pixels on either side of a coordinate, which is first moved into [0, length - 1].
// `part` is the weight of the second. A NaN coordinate has the first pixel, and a NaN weight.
template <typename A>
struct Between {
  int64_t first, second;
  A part;

  MOBULA_DEVICE Between(A at, int64_t length) {
    at = at < 0 ? 0 : at > length - 1 ? length - 1 : at;
    first = at > 0 ? math::min(int64_t(at), length - 1) : 0;
    second = math::min(first + 1, length - 1);
    part = at - first;
  }
};

// Interpolates in one channel of an image, whose rows have the given width.
template <typename T, typename A>
MOBULA_DEVICE A bilinear(const T* plane, int64_t width, Between<A> row, Between<A> column) {
  const auto along = [&](const T* line) {
    return (1 - column.part) * line[column.first] + column.part * line[column.second];
  };
  return (1 - row.part) * along(plane + row.first * width) +
         row.part * along(plane + row.second * width);
}

}  // namespace library

#endif  // LIBRARY_SAMPLING_H_
