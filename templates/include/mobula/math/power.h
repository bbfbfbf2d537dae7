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
MOBULA_INLINE float positive_pow(float x, float y) {
  const auto reduced = reduce_normal_for_log<double>(x);
  const double s = (reduced.m - 1) / (reduced.m + 1);
  const double z = clamp(y * mul_add(s, short_log2_poly(s * s), reduced.n), -200.0, 200.0);
  constexpr double rounder = kRounder<double> + kBias<double>;
  const double shifted = z + rounder;
  return float(short_exp2_poly(z - (shifted - rounder)) * power_of_two<double>(to_bits(shifted)));
}

// log(x) to about 64 bits, as n log(2) + 2 s + 2 s^3 / 3 + ... with s = (m - 1) / (m + 1).
MOBULA_INLINE DoubleDouble long_log(double x) {
  const auto reduced = reduce_for_log(x);
  const double f = reduced.m - 1;
  const DoubleDouble divisor = exact_sum(2, f);
  const double inverse = 1 / divisor.high;
  const double s = exact_product(f, inverse).high;
  const DoubleDouble back = exact_product(s, divisor.high);
  const double s_low = (f - back.high - back.low - s * divisor.low) * inverse;

  constexpr DoubleDouble two_thirds = {0x1.5555555555555p-1, 0x1.5555555555555p-55};
  const DoubleDouble square = exact_product(s, s);
  const DoubleDouble cube = exact_product(s, square.high);
  const double z = square.high;
  const DoubleDouble factor = exact_sum(two_thirds.high, z * atanh_tail_poly(z));
  const DoubleDouble rest = exact_product(cube.high, factor.high);
  const double rest_low = rest.low + cube.high * (factor.low + two_thirds.low) +
                          (cube.low + s * square.low) * factor.high;

  const DoubleDouble first = exact_sum(reduced.n * kLn2High<double>, 2 * s);
  const DoubleDouble second = exact_sum(first.high, rest.high);
  // The series changes with s at the rate 2 / (1 - s^2).
  const double low = rest_low + s_low * horner(z, 2.0, 2.0, 2.0) + reduced.n * kLn2Low<double>;
  return exact_sum(second.high, first.low + second.low + low);
}

MOBULA_INLINE double positive_pow(double x, double y) {
  const DoubleDouble logarithm = long_log(x);
  const DoubleDouble product = exact_product(y, logarithm.high);
  const double high = clamp(product.high, kExpUnderflow<double>, kExpOverflow<double>);
  const double low = select(high == product.high, mul_add(y, logarithm.low, product.low), 0.0);

  // Round only once, at the end, so that results such as pow(3, 2) are exact.
  const auto reduced = reduce_for_exp<2 * kBias<double>>(high);
  const double tail = reduced.tail + low, r = reduced.head + tail;
  const DoubleDouble linear = exact_sum(1, reduced.head);
  return scale(linear.high + mul_add(r * r, exp_poly(r), linear.low + tail), reduced.exponent);
}

// For a non-negative x. Infinity counts as an integer; NaN does not.
template <typename T>
MOBULA_INLINE bool is_integer(T x) {
  constexpr T all_integers = Bits<T>(1) << kFractionBits<T>;
  const T limited = at_most(x, all_integers);
  return (limited + all_integers) - all_integers == limited;
}

template <typename T>
MOBULA_INLINE T pow(T x, T y) {
  if (__builtin_constant_p(y) && y == 2) return x * x;
  if (__builtin_constant_p(y) && y == 1) return x;
  if (__builtin_constant_p(y) && y == 0) return 1;

  // Clamping y is safe, because at |y| = 2^64 every base but 1 has overflowed or underflowed.
  const T base = magnitude(x);
  T result = positive_pow(base, clamp(y, T(-0x1p64), T(0x1p64)));
  result = select(base == 0, select(y < 0, kInfinity<T>, T(0)), result);
  result = select(base == kInfinity<T>, select(y < 0, T(0), kInfinity<T>), result);

  const T if_integer = select(is_integer(magnitude(y) / 2), result, flip_sign(result, to_bits(x)));
  const T if_fraction = select((x < 0) & (x > -kInfinity<T>), kNaN<T>, result);
  result = select(is_integer(magnitude(y)), if_integer, if_fraction);
  result = select(__builtin_isunordered(x, y), kNaN<T>, result);
  return select((x == 1) | (y == 0), T(1), result);
}

}  // namespace mobula_ops::math::mobula_detail

#endif  // MOBULA_MATH_POWER_H_
