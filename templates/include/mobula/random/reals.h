// Turns a block of random bits into a uniform, normal or exponential number, without a branch.
#ifndef MOBULA_RANDOM_REALS_H_
#define MOBULA_RANDOM_REALS_H_

#include <limits>

#include "../narrow_floats.h"
#include "philox.h"

namespace mobula_ops::random_draws::generic {

// A draw that needs further blocks finds them this far apart. No stream gets that long.
constexpr uint64_t kNextBlock = uint64_t(1) << 48;
// A rejection loop ends after so many attempts. With valid parameters, the odds of that are 1e-100.
constexpr int kMostAttempts = 256;

// Only 32-bit signed integers convert in vectors on every CPU.
template <typename T, typename Word>
MOBULA_INLINE Like<Word, T> signed_value(Word word) {
  return cast<T>(cast<int32_t>(word));
}

// A multiple of 2^-digits in [0, 1), whose binary digits are those of one word and then the other.
template <typename T, int digits = std::numeric_limits<T>::digits, typename Word>
MOBULA_INLINE Like<Word, acc_t<T>> fraction(Word first, [[maybe_unused]] Word second) {
  using Real = acc_t<T>;
  constexpr Real unit = 1 / Real(uint64_t(1) << digits);
  if constexpr (digits < 32) {
    return signed_value<Real>(first >> (32 - digits)) * unit;
  } else {
    const Word rest = (first << 31 | second >> 1) >> (63 - digits);
    return fraction<T, 31>(first, second) + signed_value<Real>(rest) * unit;
  }
}

// The logarithm of a uniform number that is never 0. It uses the block's low half.
template <typename T, typename Word>
MOBULA_INLINE Like<Word, T> log_of_uniform(const Block<Word>& block) {
  if constexpr (sizeof(T) == 4) {
    return log(fraction<T, 31>(block.a, block.b) + 0x1p-32f);
  } else {
    return log(fraction<T, 52>(block.a, block.b) + 0x1p-53);
  }
}

// sin(x) / x by its Taylor series, from term k on. `factorial` is (2 k + 1)!.
template <typename T, int terms, int k = 0, typename Real>
MOBULA_INLINE Real sine_series(const Real& square, double factorial = 1) {
  if constexpr (k + 1 == terms) {
    return T(1 / factorial);
  } else {
    const Real rest = sine_series<T, terms, k + 1>(square, factorial * (2 * k + 2) * (2 * k + 3));
    return T(1 / factorial) - square * rest;
  }
}

// Box and Muller's method, which has no branch. It leaves the block's last word unused.
template <typename T, typename Word>
MOBULA_INLINE Like<Word, T> box_muller(const Block<Word>& block) {
  // The sine of an angle in half a turn is distributed as that of one in a whole turn.
  const auto angle = (signed_value<T>(block.c) + T(0.5)) * T(3.141592653589793 * 0x1p-32);
  const auto sine = angle * sine_series<T, sizeof(T) == 4 ? 6 : 11>(angle * angle);
  return sqrt(T(-2) * log_of_uniform<T>(block)) * sine;
}

template <typename T, typename U>
MOBULA_INLINE Like<U, T> uniform(U key, U index, U position) {
  const auto block = philox(key, index, position);
  return cast<T>(fraction<T>(block.a, block.b));
}

template <typename T, typename U>
MOBULA_INLINE Like<U, T> normal(U key, U index, U position) {
  return cast<T>(box_muller<acc_t<T>>(philox(key, index, position)));
}

template <typename T, typename U>
MOBULA_INLINE Like<U, T> exponential(U key, U index, U position) {
  return cast<T>(0 - log_of_uniform<acc_t<T>>(philox(key, index, position)));
}

}  // namespace mobula_ops::random_draws::generic

#endif  // MOBULA_RANDOM_REALS_H_
