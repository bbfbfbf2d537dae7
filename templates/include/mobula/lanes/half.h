// Converts lanes to and from the 16-bit floats.
#ifndef MOBULA_LANES_HALF_H_
#define MOBULA_LANES_HALF_H_

#include "../half.h"
#include "values.h"

namespace mobula_ops::lanes {

template <typename Half>
MOBULA_INLINE Lanes<float> widened(Lanes<Half> x) {
  return lane_by_lane([](Half y) { return float(y); }, x);
}

template <typename Half, typename From>
MOBULA_INLINE Lanes<Half> rounded(Lanes<From> x) {
  return reinterpret<Half>(lane_by_lane([](From y) { return uint32_t(Half(y).bits); }, x));
}

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_HALF_H_
