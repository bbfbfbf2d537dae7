// Works out which pixels each of ROIPool's bins covers. The CPU and GPU kernels share this code, so
// that they agree.
#ifndef ROI_POOL_BINS_H_
#define ROI_POOL_BINS_H_

#include "box.h"

namespace library {

// A range [first, last) of rows or columns.
struct Cells {
  int64_t first, last;
};

// Rounds to the nearest whole number, with halves going away from zero.
template <typename G>
MOBULA_INLINE G nearest(G x) {
  return sizeof(G) == 4 ? G(__builtin_roundf(x)) : G(__builtin_round(x));
}

// Returns the pixels of one bin along one side of a box. The bounds stay in floating point until
// they are clamped to the image, so that a huge coordinate cannot overflow an integer.
template <typename G>
MOBULA_INLINE Cells cells_of(G low, G high, int64_t bin, int64_t bins, int64_t length) {
  const G start = nearest(low), size = math::max(nearest(high) - start + 1, 1) / G(bins);
  const auto inside = [&](G offset) {
    return int64_t(math::min(math::max(double(start) + offset, 0), length));
  };
  return {inside(rounded_down(G(bin) * size)), inside(rounded_up(G(bin + 1) * size))};
}

}  // namespace library

#endif  // ROI_POOL_BINS_H_
