// The bit patterns of float and double, and choices made without a branch.
//
// In the templates of this folder, T is float or double, or a type that holds one for each SIMD
// lane. lanes/math/basics.h overloads the few functions that differ for those. So that the
// overloads are found, calls here have no namespace.
#ifndef MOBULA_MATH_BITS_H_
#define MOBULA_MATH_BITS_H_

#include <cstdint>
#include <limits>
#include <type_traits>

#include "../base.h"

namespace mobula_ops::math::mobula_detail {

template <typename T>
struct Shape {
  using Scalar = T;
  template <typename Other>
  using Like = Other;
};
// The type of one of T's numbers. Constants have this type.
template <typename T>
using Scalar = typename Shape<T>::Scalar;
// As many numbers as T has, of another type.
template <typename T, typename Other>
using Like = typename Shape<T>::template Like<Other>;
// T itself. A parameter of this type takes no part in deducing T, so it accepts a constant.
template <typename T>
using Same = Like<T, Scalar<T>>;
// What comparing two T gives.
template <typename T>
using Flag = Like<T, bool>;

template <typename T>
constexpr bool kIsSingle = sizeof(Scalar<T>) == 4;

// Bit patterns are unsigned, because AVX2 has no 64-bit arithmetic shift, and because values that
// are computed and then discarded must be able to overflow harmlessly.
template <typename T>
using Word = std::conditional_t<kIsSingle<T>, std::uint32_t, std::uint64_t>;
template <typename T>
using Bits = Like<T, Word<T>>;

template <typename T>
using Limits = std::numeric_limits<Scalar<T>>;
template <typename T>
constexpr int kFractionBits = Limits<T>::digits - 1;
template <typename T>
constexpr int kBias = Limits<T>::max_exponent - 1;
template <typename T>
constexpr Word<T> kSignBit = Word<T>(1) << (8 * sizeof(Word<T>) - 1);
template <typename T>
constexpr Scalar<T> kInfinity = Limits<T>::infinity();
template <typename T>
constexpr Scalar<T> kNaN = Limits<T>::quiet_NaN();

// In these two, To is the type of one number.
template <typename To, typename From>
MOBULA_INLINE constexpr To cast(From from) {
  return To(from);
}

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
  return reinterpret<Word<T>>(x);
}

template <typename T>
MOBULA_INLINE constexpr T from_bits(Bits<T> bits) {
  return reinterpret<Scalar<T>>(bits);
}

// Computes `condition ? a : b` with a mask. With the ?: operator, g++ duplicates the code that
// follows into both arms, and after a few such choices the loop has too many paths to vectorise.
template <typename T>
MOBULA_INLINE constexpr T select(bool condition, T a, T b) {
  const Bits<T> mask = -Bits<T>(condition);
  return from_bits<T>((to_bits(a) & mask) | (to_bits(b) & ~mask));
}

// at_most, at_least and clamp return NaN if `x` is NaN.
template <typename T>
MOBULA_INLINE T at_most(T x, Same<T> high) {
  return select(x > high, high, x);
}

template <typename T>
MOBULA_INLINE T at_least(T x, Same<T> low) {
  return select(x < low, low, x);
}

template <typename T>
MOBULA_INLINE T clamp(T x, Same<T> low, Same<T> high) {
  return at_least(at_most(x, high), low);
}

template <typename T>
MOBULA_INLINE constexpr T magnitude(T x) {
  return from_bits<T>(to_bits(x) & ~kSignBit<T>);
}

// Negates `x` if the top bit of `sign` is set.
template <typename T>
MOBULA_INLINE T flip_sign(T x, Bits<T> sign) {
  return from_bits<T>(to_bits(x) ^ (sign & kSignBit<T>));
}

// 2^(biased - bias). Bits above the exponent's width and the sign are shifted out.
template <typename T>
MOBULA_INLINE T power_of_two(Bits<T> biased) {
  return from_bits<T>(biased << kFractionBits<T>);
}

}  // namespace mobula_ops::math::mobula_detail

#endif  // MOBULA_MATH_BITS_H_
