// Polynomials, rounding, and sums and products that keep their rounding error.
#ifndef MOBULA_MATH_ARITHMETIC_H_
#define MOBULA_MATH_ARITHMETIC_H_

#include "bits.h"

namespace mobula_ops::math::mobula_detail {

// Without an FMA instruction, fma() is a slow library call.
#if defined(__FMA__) || defined(__FMA4__) || defined(__FP_FAST_FMA) || defined(__ARM_FEATURE_FMA)
constexpr bool kHasFma = true;
#else
constexpr bool kHasFma = false;
#endif

// These choose between the float and the double version of a template.
template <typename T>
using IfFloat = std::enable_if_t<kIsSingle<T>, int>;
template <typename T>
using IfDouble = std::enable_if_t<!kIsSingle<T>, int>;

// Picks the float or the double version of a constant, according to T.
template <typename T>
MOBULA_INLINE constexpr Scalar<T> by_type(float for_float, double for_double) {
  return kIsSingle<T> ? Scalar<T>(for_float) : Scalar<T>(for_double);
}

// Adding this constant to a value below 2^(fraction bits - 1) rounds the value to an integer, and
// leaves that integer in the low bits of the sum. This replaces a conversion between double and
// int64, which AVX2 lacks.
template <typename T>
constexpr Scalar<T> kRounder = by_type<T>(0x1.8p23f, 0x1.8p52);

// For |x| below this, x + c x^2 rounds to x for any |c| <= 1.
template <typename T>
constexpr Scalar<T> kNegligible = Limits<T>::epsilon() / 4;

// log(2) in two parts. The first is short enough that its product with any exponent is exact.
template <typename T>
constexpr Scalar<T> kLn2High = by_type<T>(0x1.62e4p-1f, 0x1.62e42fefa38p-1);
template <typename T>
constexpr Scalar<T> kLn2Low = by_type<T>(0x1.7f7d1cp-20f, 0x1.ef35793c7673p-45);

// a b + c, rounded once.
MOBULA_INLINE float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
MOBULA_INLINE double fused(double a, double b, double c) { return __builtin_fma(a, b, c); }

template <typename T>
MOBULA_INLINE T mul_add(T a, Same<T> b, Same<T> c) {
  if constexpr (kHasFma) {
    return fused(a, b, c);
  } else {
    return a * b + c;
  }
}

// Coefficients go from the lowest power up.
template <typename T, typename... Higher>
MOBULA_INLINE T horner([[maybe_unused]] T x, Scalar<T> lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return lowest;
  } else {
    return mul_add(horner(x, higher...), x, lowest);
  }
}

// The unevaluated sum high + low, which has twice T's precision.
template <typename T>
struct Pair {
  T high, low;
};

// Fast2Sum. The result is exact if `a` is a multiple of the ULP of `b`, as it is when |a| >= |b|.
template <typename T>
MOBULA_INLINE Pair<T> exact_sum(Same<T> a, T b) {
  const T sum = a + b;
  return {sum, b - (sum - a)};
}

// Splits x into two parts of half as many bits, so that products of such parts are exact.
template <typename T>
MOBULA_INLINE Pair<T> halves(T x) {
  constexpr int dropped = (Limits<T>::digits + 1) / 2;
  const T high = from_bits<T>((to_bits(x) + (1 << (dropped - 1))) >> dropped << dropped);
  return {high, x - high};
}

template <typename T>
MOBULA_INLINE Pair<T> exact_product(T a, Same<T> b) {
  if constexpr (kHasFma) {
    // A plain a * b could be fused into a later sum, which would then count the error twice.
    const T product = mul_add(a, b, 0);
    return {product, mul_add(a, b, -product)};
  } else {
    const T product = a * b;
    const Pair<T> x = halves(a), y = halves(b);
    return {product, x.high * y.high - product + x.high * y.low + x.low * y.high + x.low * y.low};
  }
}

}  // namespace mobula_ops::math::mobula_detail

#endif  // MOBULA_MATH_ARITHMETIC_H_
