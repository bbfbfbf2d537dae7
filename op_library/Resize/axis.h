// Maps the pixels of a resized image to coordinates in the original, one axis at a time.
#ifndef RESIZE_AXIS_H_
#define RESIZE_AXIS_H_

#include "loops.h"

namespace library {

// A coordinate that lies the fraction `part` of the way from the pixel `low` to the pixel `high`.
template <typename A>
struct Between {
  int64_t low, high;
  A part;

  MOBULA_INLINE A mix(A at_low, A at_high) const { return (1 - part) * at_low + part * at_high; }
};

class Axis {
 public:
  MOBULA_INLINE Axis(int64_t before, int64_t after, bool align_corners)
      : last_(before - 1),
        scale_(align_corners ? double(last_) / math::max(after - 1, 1) : double(before) / after),
        shift_(align_corners ? 0 : (scale_ - 1) / 2) {}

  template <typename A>
  MOBULA_INLINE Between<A> at(int64_t k) const {
    const double place = math::min(math::max(scale_ * k + shift_, 0), last_);
    const int64_t low = int64_t(place);
    return {low, low + (place > low), A(place - low)};
  }

 private:
  int64_t last_;
  double scale_, shift_;
};

}  // namespace library

#endif  // RESIZE_AXIS_H_
