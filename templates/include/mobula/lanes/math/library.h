// The functions that call the C library for each lane.
#ifndef MOBULA_LANES_MATH_LIBRARY_H_
#define MOBULA_LANES_MATH_LIBRARY_H_

#include "basics.h"

namespace mobula_ops::lanes {

#define MOBULA_FROM_LIBRARY(name, in_library)                 \
  template <typename T, typename... Others>                   \
  MOBULA_INLINE Lanes<T> name(Lanes<T> x, Others... others) { \
    const auto scalar = [](auto... operands) {                \
      if constexpr (sizeof(T) == 4) {                         \
        return __builtin_##in_library##f(operands...);        \
      } else {                                                \
        return __builtin_##in_library(operands...);           \
      }                                                       \
    };                                                        \
    return lane_by_lane(scalar, x, others...);                \
  }
MOBULA_FROM_LIBRARY(tgamma, tgamma)
MOBULA_FROM_LIBRARY(logb, logb)
MOBULA_FROM_LIBRARY(remainder, remainder)
MOBULA_FROM_LIBRARY(nextafter, nextafter)
// These two take only the operands that the vector versions cannot.
MOBULA_FROM_LIBRARY(library_fmod, fmod)
MOBULA_FROM_LIBRARY(library_lgamma, lgamma)
#undef MOBULA_FROM_LIBRARY

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_MATH_LIBRARY_H_
