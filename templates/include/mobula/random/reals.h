// Turns a block of random bits into a uniform or a normal number, without a branch.
#ifndef MOBULA_RANDOM_REALS_H_
#define MOBULA_RANDOM_REALS_H_

#include <limits>

#include "../half.h"
#include "../math.h"
#include "philox.h"

namespace mobula_ops::random_draws {

// A draw that needs further blocks finds them this far apart. No stream gets that long.
constexpr uint64_t kNextBlock = uint64_t(1) << 48;
// A rejection loop ends after so many attempts. With valid parameters, the odds of that are 1e-100.
constexpr int kMostAttempts = 256;

// A multiple of 2^-digits in [0, 1). Only 32-bit signed integers convert in vectors on every CPU.
template <typename T, int digits = std::numeric_limits<T>::digits>
MOBULA_INLINE acc_t<T> fraction(Block block) {
  using Real = acc_t<T>;
  if constexpr (digits < 32) {
    return Real(int32_t(block.a >> (32 - digits))) / Real(uint64_t(1) << digits);
  } else {
    const int32_t rest = int32_t((block.a << 31 | block.b >> 1) >> (63 - digits));
    return fraction<T, 31>(block) + Real(rest) / Real(uint64_t(1) << digits);
  }
}

// The logarithm of a uniform number that is never 0. It uses the block's low half.
template <typename T>
MOBULA_INLINE T log_of_uniform(Block block) {
  if constexpr (sizeof(T) == 4) {
    return math::log(fraction<T, 31>(block) + 0x1p-32f);
  } else {
    return math::log(fraction<T, 52>(block) + 0x1p-53);
  }
}

// sin(x) / x by its Taylor series, from term k on. `factorial` is (2 k + 1)!.
template <int terms, int k = 0, typename T>
MOBULA_INLINE T sine_series(T square, double factorial = 1) {
  if constexpr (k + 1 == terms) {
    return T(1 / factorial);
  } else {
    const T rest = sine_series<terms, k + 1>(square, factorial * (2 * k + 2) * (2 * k + 3));
    return T(1 / factorial) - square * rest;
  }
}

// Box and Muller's method, which has no branch. It leaves the block's last word unused.
template <typename T>
MOBULA_INLINE T box_muller(Block block) {
  // The sine of an angle in half a turn is distributed as that of one in a whole turn.
  const T angle = (T(int32_t(block.c)) + T(0.5)) * T(3.141592653589793 * 0x1p-32);
  const T sine = angle * sine_series<sizeof(T) == 4 ? 6 : 11>(angle * angle);
  return math::sqrt(T(-2) * log_of_uniform<T>(block)) * sine;
}

}  // namespace mobula_ops::random_draws

#endif  // MOBULA_RANDOM_REALS_H_
