// The bit patterns of float and double, and choices made without a branch.
#ifndef MOBULA_MATH_BITS_H_
#define MOBULA_MATH_BITS_H_

#include <cstdint>
#include <limits>
#include <type_traits>

#include "../base.h"

namespace mobula_ops::math::mobula_detail {

// Bit patterns are unsigned, because AVX2 has no 64-bit arithmetic shift, and because values that
// are computed and then discarded must be able to overflow harmlessly.
template <typename T>
using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

template <typename T>
constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;
template <typename T>
constexpr int kBias = std::numeric_limits<T>::max_exponent - 1;
template <typename T>
constexpr Bits<T> kSignBit = Bits<T>(1) << (8 * sizeof(T) - 1);
template <typename T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();
template <typename T>
constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();

template <typename To, typename From>
MOBULA_INLINE constexpr To reinterpret(From from) {
#if defined(__clang__) || __GNUC__ >= 11
  return __builtin_bit_cast(To, from);
#else
  To to{};
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
#endif
}

template <typename T>
MOBULA_INLINE constexpr Bits<T> to_bits(T x) {
  return reinterpret<Bits<T>>(x);
}

// Computes `condition ? a : b` with a mask. With the ?: operator, g++ duplicates the code that
// follows into both arms, and after a few such choices the loop has too many paths to vectorise.
template <typename T>
MOBULA_INLINE constexpr T select(bool condition, T a, T b) {
  const Bits<T> mask = -Bits<T>(condition);
  return reinterpret<T>((to_bits(a) & mask) | (to_bits(b) & ~mask));
}

// at_most, at_least and clamp return NaN if `x` is NaN.
template <typename T>
MOBULA_INLINE T at_most(T x, T high) {
  return select(x > high, high, x);
}

template <typename T>
MOBULA_INLINE T at_least(T x, T low) {
  return select(x < low, low, x);
}

template <typename T>
MOBULA_INLINE T clamp(T x, T low, T high) {
  return at_least(at_most(x, high), low);
}

template <typename T>
MOBULA_INLINE constexpr T magnitude(T x) {
  return reinterpret<T>(to_bits(x) & ~kSignBit<T>);
}

// Negates `x` if the top bit of `sign` is set.
template <typename T>
MOBULA_INLINE T flip_sign(T x, Bits<T> sign) {
  return reinterpret<T>(to_bits(x) ^ (sign & kSignBit<T>));
}

// 2^(biased - bias). Bits above the exponent's width and the sign are shifted out.
template <typename T>
MOBULA_INLINE T power_of_two(Bits<T> biased) {
  return reinterpret<T>(biased << kFractionBits<T>);
}

}  // namespace mobula_ops::math::mobula_detail

#endif  // MOBULA_MATH_BITS_H_
