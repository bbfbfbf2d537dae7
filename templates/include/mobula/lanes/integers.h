// The division of integers in lanes, for which processors have no instruction.
#ifndef MOBULA_LANES_INTEGERS_H_
#define MOBULA_LANES_INTEGERS_H_

#include "values.h"

namespace mobula_ops::lanes {

// A lane whose divisor is zero gets any number.
template <typename T>
MOBULA_INLINE Lanes<T> quotient(Lanes<T> a, Lanes<T> b) {
  if constexpr (sizeof(T) <= 4) {
    // A double's rounding error is too small to reach the next whole number.
    return cast<T>(cast<double>(a) / cast<double>(b));
  } else {
    if (!any(cast<uint64_t>(a | b) > uint64_t(INT32_MAX))) {
      return cast<T>(quotient(cast<int32_t>(a), cast<int32_t>(b)));
    }
    const auto divide = [](T x, T y) {
      return y == 0 || (std::is_signed_v<T> && y == T(-1)) ? T(0 - uint64_t(x)) : x / y;
    };
    return lane_by_lane(divide, a, b);
  }
}

// An index that wraps round, as in `(j + 1) % n`, is seldom past twice its length.
template <typename T>
MOBULA_INLINE Lanes<T> rest_of(Lanes<T> a, Lanes<T> b) {
  const Lanes<T> rest = select(a < b, a, a - b);
  return any((a < 0) | (b <= 0) | (rest >= b)) ? a - quotient(a, b) * b : rest;
}

// The compilers multiply in place of dividing by a constant.
template <auto Divisor, typename T>
MOBULA_INLINE Lanes<T> quotient(Lanes<T> a) {
  if constexpr (sizeof(T) <= 4 || (Divisor & (Divisor - 1)) == 0) {
    MOBULA_BY_PARTS(T, a.parts[part] / Stored<T>(Divisor));
  } else {
    return quotient(a, Lanes<T>(Divisor));
  }
}

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_INTEGERS_H_
