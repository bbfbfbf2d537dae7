// pow and roots.
#ifndef MOBULA_LANES_MATH_POWER_H_
#define MOBULA_LANES_MATH_POWER_H_

#include "../../math/power.h"
#include "exponential.h"
#include "logarithm.h"

namespace mobula_ops::lanes {

template <typename T>
MOBULA_INLINE Lanes<T> rsqrt(Lanes<T> x) {
#if MOBULA_VECTOR_BYTES >= 32 && defined(__FMA__)
  if constexpr (sizeof(T) == 4) {
    // The result is guess / sqrt(1 - miss), whose series soon ends. `miss` is not finite if the
    // guess is zero or infinite.
    Lanes<T> guess;
    guess.parts[0] = native::rough_rsqrt(x.parts[0]);
    const Lanes<T> miss = mul_add(-(x * guess), guess, 1);
    if constexpr (kCount == 16) {
      return select(isnan(miss), guess, mul_add(guess * 0.5f, miss, guess));
    }
    // AVX2's guess needs one more term, and is of no use for a subnormal.
    const Lanes<T> result = mul_add(guess * miss, mul_add(miss, 0.375f, 0.5f), guess);
    return except(!(abs(miss) < 1), result, [](Lanes<T> y) { return numerics::rsqrt(y); }, x);
  }
#endif
  return numerics::rsqrt(x);
}

template <typename T>
MOBULA_INLINE Lanes<T> cbrt(Lanes<T> x) {
  // The guess has lost up to ten bits, and one step of Newton's method restores them.
  const Lanes<T> a = abs(x), guess = exp2(log2(a) * T(1.0 / 3));
  const Lanes<T> root = mul_add(a / (guess * guess) - guess, 1.0 / 3, guess);
  return select(isnan(root), x, copysign(root, x));
}

template <typename T>
MOBULA_INLINE Lanes<T> hypot(Lanes<T> x, Lanes<T> y) {
  // Extreme operands are scaled, so that their squares neither overflow nor underflow.
  constexpr T large = numerics::by_type<T>(0x1p50f, 0x1p500);
  const Lanes<T> up = numerics::by_type<T>(0x1p90f, 0x1p600), down = 1 / up, one = 1;
  const Lanes<T> size = larger(abs(x), abs(y));
  const Mask is_large = size > large, is_small = size < 1 / large;
  const Lanes<T> factor = select(is_large, down, select(is_small, up, one));
  const Lanes<T> inverse = select(is_large, up, select(is_small, down, one));
  const Lanes<T> a = x * factor, b = y * factor;
  return select(isinf(x) | isinf(y), Lanes<T>(numerics::kInfinity<T>),
                sqrt(mul_add(a, a, b * b)) * inverse);
}

// pow(|x|, y), where x is finite and not zero.
template <typename T>
MOBULA_INLINE Lanes<T> unsigned_pow(Lanes<T> x, Lanes<T> y) {
  return numerics::positive_pow(abs(x), numerics::finite_exponent(y));
}

template <typename T>
__attribute__((noinline)) Lanes<T> pow_at_limits(Lanes<T> x, Lanes<T> y, Lanes<T> result) {
  return numerics::with_pow_limits(x, y, result);
}

// A zero or negative base is common enough that it should not need the long method.
template <typename T>
__attribute__((noinline)) Lanes<T> repaired_pow(Lanes<T> x, Lanes<T> y, Lanes<T> result,
                                                Mask has_failed) {
  const Mask is_hard = has_failed & isfinite(x) & (x != 0);
  if (any(is_hard)) result = select(is_hard, unsigned_pow(x, y), result);
  return numerics::with_pow_limits(x, y, result);
}

template <typename T>
MOBULA_INLINE Lanes<T> any_pow(Lanes<T> x, Lanes<T> y) {
  if constexpr (sizeof(T) == 4 && MOBULA_LANES_TABLE_SIZE >= 32) {
    const auto [result, has_failed] = tabulated_pow(abs(x), y);
    return except(has_failed | (x < 0), result, repaired_pow<T>, x, y, result, has_failed);
  } else {
    const Lanes<T> result = unsigned_pow(x, y);
    const Mask is_ordinary = (x > 0) & (x + abs(y) < numerics::kInfinity<T>);
    return except(!is_ordinary, result, pow_at_limits<T>, x, y, result);
  }
}

// x^n for a constant n from -15 to 15. In double, the rounding errors are too small to matter.
MOBULA_INLINE Lanes<float> whole_pow(Lanes<float> x, int n) {
  const int size = n < 0 ? -n : n;
  const Lanes<double> first = cast<double>(x), second = first * first, fourth = second * second;
  Lanes<double> product = size & 1 ? first : 1;
  if (size & 2) product *= second;
  if (size & 4) product *= fourth;
  if (size & 8) product *= fourth * fourth;
  return cast<float>(n < 0 ? 1 / product : product);
}

// Whether the compiler knows that all lanes hold the same constant.
template <typename T, int... K>
MOBULA_INLINE bool is_constant(Lanes<T> x, Sequence<K...>) {
  const T number = x.parts[0][0];
  const bool is_same = (((x.parts[0][K] == number) & (x.parts[x.kParts - 1][K] == number)) & ...);
  return __builtin_constant_p(number) && __builtin_constant_p(is_same) && is_same;
}

template <typename T>
MOBULA_INLINE Lanes<T> pow(Lanes<T> x, Lanes<T> y) {
  if (is_constant(y, Below<kCount / Lanes<T>::kParts>())) {
    const T n = y.parts[0][0];
    if (n == 0) return 1;
    if (n == 1) return x;
    if (n == 2) return x * x;
    if (n == -1) return 1 / x;
    // Unlike sqrt, pow drops the signs of zero and infinity.
    if (n == T(0.5)) return abs(select(isinf(x), x, sqrt(x)));
    if constexpr (sizeof(T) == 4) {
      if (n > -16 && n < 16 && n == int(n)) return whole_pow(x, int(n));
    } else if (numerics::kHasFma && n == 3) {
      // Two plain products could be off by more than 1 ULP.
      const auto square = numerics::exact_product(x, x);
      const Lanes<T> rough = square.high * x;
      return select(isinf(rough), rough, fma(square.high, x, square.low * x));
    }
  }
  return any_pow(x, y);
}

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_MATH_POWER_H_
