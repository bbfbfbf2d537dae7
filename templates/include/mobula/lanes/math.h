// The functions of mobula::math, of <cmath> and of derived gradients, for Lanes.
//
// Each means what its scalar namesake does. A lane's result depends on that lane alone, and no
// operand makes a function fail or take long. docs/math.md has their accuracy.
#ifndef MOBULA_LANES_MATH_H_
#define MOBULA_LANES_MATH_H_

#include "../gradient/arithmetic.h"
#include "../gradient/segments.h"
#include "math/angles.h"
#include "math/exact.h"
#include "math/exponential.h"
#include "math/gamma.h"
#include "math/hyperbolic.h"
#include "math/library.h"
#include "math/logarithm.h"
#include "math/power.h"
#include "math/trigonometric.h"

namespace mobula_ops::lanes {

using gradient::guarded;
using gradient::over;
using gradient::pinned;
using gradient::shrunk;
using gradient::times;

// The lanes differ in these only if their loops' counts do.
#define MOBULA_OF_SEGMENTS(name)                                                    \
  MOBULA_INLINE Lanes<int64_t> name(Lanes<int64_t> a, Lanes<int64_t> b) {           \
    return lane_by_lane([](auto x, auto y) { return gradient::name(x, y); }, a, b); \
  }
MOBULA_OF_SEGMENTS(shortest_segment)
MOBULA_OF_SEGMENTS(segment_length)
MOBULA_OF_SEGMENTS(segment_number)
#undef MOBULA_OF_SEGMENTS
MOBULA_INLINE Lanes<int32_t> digits_of(Lanes<int64_t> a) {
  return cast<int32_t>(lane_by_lane([](auto x) { return int64_t(gradient::digits_of(x | 1)); }, a));
}
// A lane holds a narrow integer extended to 32 bits, and a 16-bit float with zeros above it.
template <typename To, typename From>
MOBULA_INLINE Lanes<To> bit_cast(Lanes<From> x) {
  if constexpr (sizeof(To) >= 4) {
    return reinterpret<To>(x);
  } else if constexpr (std::is_integral_v<To>) {
    return cast<To>(gradient::bit_cast<Lanes<int32_t>>(x));
  } else {
    return gradient::bit_cast<Lanes<To>>(cast<typename To::Word>(x));
  }
}

MOBULA_INLINE Mask rarely(Mask condition) { return condition; }

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_MATH_H_
