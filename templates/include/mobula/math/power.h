// pow and roots for float and double.
//
// exp(y log(x)) magnifies the relative error of the logarithm by up to 104 in float and 745 in
// double, so each type takes its logarithm in the next wider arithmetic.
#ifndef MOBULA_MATH_POWER_H_
#define MOBULA_MATH_POWER_H_

#include "exponential.h"
#include "logarithm.h"

namespace mobula_ops::math::mobula_detail {

MOBULA_INLINE float sqrt(float x) { return __builtin_sqrtf(x); }
MOBULA_INLINE double sqrt(double x) { return __builtin_sqrt(x); }

template <typename T>
MOBULA_INLINE T rsqrt(T x) {
  return 1 / sqrt(x);
}

// For a positive finite x and a finite y.
template <typename T, IfFloat<T> = 0>
MOBULA_INLINE T positive_pow(T x, T y) {
  using Wide = Like<T, double>;
  const auto reduced = reduce_normal_for_log(cast<double>(x));
  const Wide s = (reduced.m - 1) / (reduced.m + 1);
  const Wide z = clamp(cast<double>(y) * mul_add(s, short_log2_poly(s * s), reduced.n), -200, 200);
  constexpr double rounder = kRounder<double> + kBias<double>;
  const Wide shifted = z + rounder;
  return cast<float>(short_exp2_poly(z - (shifted - rounder)) *
                     power_of_two<Wide>(to_bits(shifted)));
}

// log(x) to about 64 bits, as n log(2) + 2 s + 2 s^3 / 3 + ... with s = (m - 1) / (m + 1).
template <typename T>
MOBULA_INLINE Pair<T> long_log(T x) {
  const auto reduced = reduce_for_log(x);
  const T f = reduced.m - 1;
  const Pair<T> divisor = exact_sum(2, f);
  const T inverse = 1 / divisor.high;
  const T s = exact_product(f, inverse).high;
  const Pair<T> back = exact_product(s, divisor.high);
  const T s_low = (f - back.high - back.low - s * divisor.low) * inverse;

  constexpr Pair<double> two_thirds = {0x1.5555555555555p-1, 0x1.5555555555555p-55};
  const Pair<T> square = exact_product(s, s);
  const Pair<T> cube = exact_product(s, square.high);
  const T z = square.high;
  const Pair<T> factor = exact_sum(two_thirds.high, z * atanh_tail_poly(z));
  const Pair<T> rest = exact_product(cube.high, factor.high);
  const T rest_low = rest.low + cube.high * (factor.low + two_thirds.low) +
                     (cube.low + s * square.low) * factor.high;

  const Pair<T> first = exact_sum(reduced.n * kLn2High<double>, 2 * s);
  const Pair<T> second = exact_sum(first.high, rest.high);
  // The series changes with s at the rate 2 / (1 - s^2).
  const T low = rest_low + s_low * horner(z, 2.0, 2.0, 2.0) + reduced.n * kLn2Low<double>;
  return exact_sum(second.high, first.low + second.low + low);
}

template <typename T, IfDouble<T> = 0>
MOBULA_INLINE T positive_pow(T x, T y) {
  const Pair<T> logarithm = long_log(x);
  const Pair<T> product = exact_product(y, logarithm.high);
  const T high = clamp(product.high, kExpUnderflow<double>, kExpOverflow<double>);
  const T low = select(high == product.high, mul_add(y, logarithm.low, product.low), T(0));

  // Round only once, at the end, so that results such as pow(3, 2) are exact.
  const auto reduced = reduce_for_exp<2 * kBias<double>>(high);
  const T tail = reduced.tail + low, r = reduced.head + tail;
  const Pair<T> linear = exact_sum(1, reduced.head);
  return scale(linear.high + mul_add(r * r, exp_poly(r), linear.low + tail), reduced);
}

// For a non-negative x. Infinity counts as an integer; NaN does not.
template <typename T>
MOBULA_INLINE Flag<T> is_integer(T x) {
  constexpr Scalar<T> all_integers = Word<T>(1) << kFractionBits<T>;
  const T limited = at_most(x, all_integers);
  return (limited + all_integers) - all_integers == limited;
}

// pow(x, y), from a `result` that is pow(|x|, y) wherever x is finite and not zero.
template <typename T>
MOBULA_INLINE T with_pow_limits(T x, T y, T result) {
  const T base = magnitude(x), infinity = kInfinity<T>, nan = kNaN<T>;
  result = select(base == 0, select(y < 0, infinity, T(0)), result);
  result = select(base == infinity, select(y < 0, T(0), infinity), result);

  const T if_integer = select(is_integer(magnitude(y) / 2), result, flip_sign(result, to_bits(x)));
  const T if_fraction = select((x < 0) & (x > -infinity), nan, result);
  result = select(is_integer(magnitude(y)), if_integer, if_fraction);
  result = select((x != x) | (y != y), nan, result);
  return select((x == 1) | (y == 0), T(1), result);
}

// This is harmless, because at |y| = 2^64 every base but 1 has overflowed or underflowed.
template <typename T>
MOBULA_INLINE T finite_exponent(T y) {
  return clamp(y, -0x1p64, 0x1p64);
}

template <typename T>
MOBULA_INLINE T pow(T x, T y) {
  if (__builtin_constant_p(y) && y == 2) return x * x;
  if (__builtin_constant_p(y) && y == 1) return x;
  if (__builtin_constant_p(y) && y == 0) return 1;
  return with_pow_limits(x, y, positive_pow(magnitude(x), finite_exponent(y)));
}

}  // namespace mobula_ops::math::mobula_detail

#endif  // MOBULA_MATH_POWER_H_
