// log and log1p for float and double.
#ifndef MOBULA_MATH_LOGARITHM_H_
#define MOBULA_MATH_LOGARITHM_H_

#include "coefficients.h"

namespace mobula_ops::math::mobula_detail {

// x = 2^n m, with m in [sqrt(1/2), sqrt(2)) so that nothing cancels near x = 1.
template <typename T>
struct LogArgument {
  Bits<T> exponent;  // n + bias, if x is normal.
  T n, m;
};

// For a positive normal x.
template <typename T>
MOBULA_INLINE LogArgument<T> reduce_normal_for_log(T x) {
  const Bits<T> lowest = to_bits(T(0x1.6a09e667f3bcdp-1));
  const Bits<T> shifted = to_bits(x) + (to_bits(T(1)) - lowest);
  const Bits<T> exponent = shifted >> kFractionBits<T>;
  const Bits<T> fraction = shifted & ((Word<T>(1) << kFractionBits<T>)-1);
  const T n = from_bits<T>(to_bits(kRounder<T>) | exponent) - (kRounder<T> + kBias<T>);
  return {exponent, n, from_bits<T>(fraction + lowest)};
}

// For a positive finite x.
template <typename T>
MOBULA_INLINE LogArgument<T> reduce_for_log(T x) {
  const Flag<T> subnormal = x < Limits<T>::min();
  const auto reduced = reduce_normal_for_log(select(subnormal, x * T(0x1p64), x));
  return {reduced.exponent, reduced.n - select(subnormal, T(64), T(0)), reduced.m};
}

// n log(2) + log(1 + f).
template <typename T>
MOBULA_INLINE T reduced_log(T n, T f) {
  if constexpr (kIsSingle<T>) {
    return mul_add(n, kLn2High<T>, f + mul_add(f * f, log1p_poly(f), n * kLn2Low<T>));
  } else {
    // A polynomial in f would need some 20 terms. log(1 + f) = 2 atanh(s), and 2 s = f - s f.
    const T s = f / (2 + f), z = s * s;
    return mul_add(n, kLn2High<T>, f + mul_add(s, mul_add(z, atanh_poly(z), -f), n * kLn2Low<T>));
  }
}

// Adds the special cases of log(x) to `result`, which is valid only for a positive finite x.
template <typename T>
MOBULA_INLINE T with_log_limits(T x, T result) {
  const T outside = select(x == 0, T(-kInfinity<T>), T(kNaN<T>));
  return select(x > 0, select(x == kInfinity<T>, x, result), outside);
}

template <typename T>
MOBULA_INLINE T log(T x) {
  const auto reduced = reduce_for_log(x);
  return with_log_limits(x, reduced_log(reduced.n, reduced.m - 1));
}

template <typename T>
MOBULA_INLINE T log1p(T x) {
  // 1 + x has lost the low bits of x, so it is used only to choose n. Then f = 2^-n x + (2^-n - 1).
  // `power` is 4 times 2^-n, so that it stays normal for the largest x.
  const T sum = 1 + x;
  const auto reduced = reduce_normal_for_log(sum);
  const T power = power_of_two<T>(2 * kBias<T> + 2 - reduced.exponent);
  const T f = mul_add(x * T(0.25), power, mul_add(power, T(0.25), T(-1)));
  return select(magnitude(x) < kNegligible<T>, x, with_log_limits(sum, reduced_log(reduced.n, f)));
}

}  // namespace mobula_ops::math::mobula_detail

#endif  // MOBULA_MATH_LOGARITHM_H_
