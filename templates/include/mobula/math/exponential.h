// exp, and the functions built on it, for float and double.
#ifndef MOBULA_MATH_EXPONENTIAL_H_
#define MOBULA_MATH_EXPONENTIAL_H_

#include "coefficients.h"

namespace mobula_ops::math::mobula_detail {

// Beyond these, exp is infinite or zero.
template <typename T>
constexpr Scalar<T> kExpOverflow = by_type<T>(89, 710);
template <typename T>
constexpr Scalar<T> kExpUnderflow = by_type<T>(-105, -746);

// x = n log(2) + head + tail, with |head + tail| <= log(2) / 2 and no rounding error in head.
template <typename T>
struct ExpArgument {
  Bits<T> exponent;  // n + offset, in the low bits.
  T n, head, tail;
};

template <int offset, typename T>
MOBULA_INLINE ExpArgument<T> reduce_for_exp(T x) {
  constexpr Scalar<T> rounder = kRounder<T> + offset;
  const T shifted = mul_add(x, T(0x1.71547652b82fep0), rounder);
  const T n = shifted - rounder;
  return {to_bits(shifted), n, mul_add(n, -kLn2High<T>, x), n * -kLn2Low<T>};
}

template <typename T>
MOBULA_INLINE T reduced_expm1(ExpArgument<T> x) {
  const T r = x.head + x.tail;
  return x.head + mul_add(r * r, exp_poly(r), x.tail);
}

template <typename T>
MOBULA_INLINE T reduced_exp(ExpArgument<T> x) {
  const T r = x.head + x.tail;
  return mul_add(r * r, exp_poly(r), r) + 1;
}

// Returns x 2^n, for an argument whose offset is 2 bias. 2^n is applied as two factors, because a
// single factor could not reach subnormal and infinite results.
template <typename T>
MOBULA_INLINE T scale(T x, ExpArgument<T> by) {
  const Bits<T> first = by.exponent >> 1;
  return x * power_of_two<T>(first) * power_of_two<T>(by.exponent - first);
}

template <typename T>
MOBULA_INLINE T exp(T x) {
  const auto reduced = reduce_for_exp<2 * kBias<T>>(clamp(x, kExpUnderflow<T>, kExpOverflow<T>));
  return scale(reduced_exp(reduced), reduced);
}

template <typename T>
MOBULA_INLINE T expm1(T x) {
  // Compute half the result and double it, because 2^n can overflow when the result does not.
  const auto reduced = reduce_for_exp<kBias<T> - 1>(clamp(x, T(-40), kExpOverflow<T>));
  const T power = power_of_two<T>(reduced.exponent);
  const T result = 2 * mul_add(power, reduced_expm1(reduced), power - T(0.5));
  return select(magnitude(x) < kNegligible<T>, x, result);
}

// Computes e / (e + 2) with e = expm1(2 |x|), which has no cancellation.
template <typename T>
MOBULA_INLINE T tanh(T x) {
  const auto reduced = reduce_for_exp<kBias<T>>(2 * at_most(magnitude(x), T(20)));
  const T power = power_of_two<T>(reduced.exponent);
  const T e = mul_add(power, reduced_expm1(reduced), power - 1);
  return flip_sign(e / (e + 2), to_bits(x));
}

// Uses exp(-|x|), because exp(-x) would overflow where the result is still a nonzero subnormal.
template <typename T>
MOBULA_INLINE T sigmoid(T x) {
  const auto reduced = reduce_for_exp<2 * kBias<T>>(at_least(-magnitude(x), kExpUnderflow<T>));
  const T e = scale(reduced_exp(reduced), reduced);
  return select(x < 0, e, T(1)) / (1 + e);
}

template <typename T>
MOBULA_INLINE T erf(T x) {
  // The fit ends where erf rounds to 1.
  const T a = at_most(magnitude(x), by_type<T>(4, 6));
  const T below_one = mul_add(a, erf_poly(a * a), a);
  const auto reduced = reduce_for_exp<kBias<T>>(log_erfc_poly(a - 1));
  const T above_one = mul_add(-power_of_two<T>(reduced.exponent), reduced_exp(reduced), T(1));
  return flip_sign(select(a < 1, below_one, above_one), to_bits(x));
}

}  // namespace mobula_ops::math::mobula_detail

#endif  // MOBULA_MATH_EXPONENTIAL_H_
