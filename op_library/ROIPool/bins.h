// Which cells ROIPool's bins hold. The CPU's kernels and the GPU's share this, and so agree.
#ifndef ROI_POOL_BINS_H_
#define ROI_POOL_BINS_H_

#include "box.h"

namespace library {

struct Cells {
  int64_t first, last;
};

// Halves go away from zero.
template <typename G>
MOBULA_INLINE G nearest(G x) {
  return sizeof(G) == 4 ? G(__builtin_roundf(x)) : G(__builtin_round(x));
}

// Along one side of a box. It stays in floating point until it is inside the image.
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
