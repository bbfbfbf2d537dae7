// The functions of mobula::math, of <cmath> and of derived gradients, for Lanes.
//
// Each means what its scalar namesake does. A lane's result depends on that lane alone, and no
// operand makes a function fail or take long. docs/math.md has their accuracy.
#ifndef MOBULA_LANES_MATH_H_
#define MOBULA_LANES_MATH_H_

#include "../gradient/arithmetic.h"
#include "../math/power.h"
#include "../math/trigonometric.h"
#include "math/exact.h"

namespace mobula_ops::lanes {

using gradient::guarded;
using gradient::over;
using gradient::shrunk;
using gradient::times;

#define MOBULA_SHARED(name)                 \
  template <typename T>                     \
  MOBULA_INLINE Lanes<T> name(Lanes<T> x) { \
    return numerics::name(x);               \
  }
MOBULA_SHARED(exp)
MOBULA_SHARED(expm1)
MOBULA_SHARED(log)
MOBULA_SHARED(log1p)
MOBULA_SHARED(rsqrt)
MOBULA_SHARED(sigmoid)
MOBULA_SHARED(tanh)
MOBULA_SHARED(erf)
MOBULA_SHARED(sin)
MOBULA_SHARED(cos)
#undef MOBULA_SHARED

template <typename T>
MOBULA_INLINE Lanes<T> pow(Lanes<T> x, Lanes<T> y) {
  return numerics::with_pow_limits(x, y,
                                   numerics::positive_pow(abs(x), numerics::finite_exponent(y)));
}

// These call the C library for each lane.
#define MOBULA_FROM_LIBRARY(name)                             \
  template <typename T, typename... Others>                   \
  MOBULA_INLINE Lanes<T> name(Lanes<T> x, Others... others) { \
    const auto scalar = [](auto... operands) {                \
      if constexpr (sizeof(T) == 4) {                         \
        return __builtin_##name##f(operands...);              \
      } else {                                                \
        return __builtin_##name(operands...);                 \
      }                                                       \
    };                                                        \
    return lane_by_lane(scalar, x, others...);                \
  }
MOBULA_FROM_LIBRARY(exp2)
MOBULA_FROM_LIBRARY(log2)
MOBULA_FROM_LIBRARY(log10)
MOBULA_FROM_LIBRARY(sinh)
MOBULA_FROM_LIBRARY(cosh)
MOBULA_FROM_LIBRARY(cbrt)
MOBULA_FROM_LIBRARY(erfc)
MOBULA_FROM_LIBRARY(tan)
MOBULA_FROM_LIBRARY(asin)
MOBULA_FROM_LIBRARY(acos)
MOBULA_FROM_LIBRARY(atan)
MOBULA_FROM_LIBRARY(atan2)
MOBULA_FROM_LIBRARY(asinh)
MOBULA_FROM_LIBRARY(acosh)
MOBULA_FROM_LIBRARY(atanh)
MOBULA_FROM_LIBRARY(hypot)
MOBULA_FROM_LIBRARY(fmod)
MOBULA_FROM_LIBRARY(lgamma)
MOBULA_FROM_LIBRARY(tgamma)
MOBULA_FROM_LIBRARY(logb)
MOBULA_FROM_LIBRARY(remainder)
MOBULA_FROM_LIBRARY(nextafter)
#undef MOBULA_FROM_LIBRARY

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_MATH_H_
