// The processor's instructions for floats and doubles that the vector extension cannot say.
// V is one register of either.
//
// These call the compilers' built-ins, because <immintrin.h> takes half a second to compile.
#ifndef MOBULA_LANES_MATH_INSTRUCTIONS_H_
#define MOBULA_LANES_MATH_INSTRUCTIONS_H_

#include "../values.h"

// Returns one expression for floats, and the other for doubles.
#define MOBULA_EITHER(for_floats, ...)       \
  if constexpr (sizeof(ElementOf<V>) == 4) { \
    return for_floats;                       \
  } else {                                   \
    return __VA_ARGS__;                      \
  }
// An x86 built-in has "ps" or "pd" in the middle of its name.
#define MOBULA_X86(name, ending, ...)                           \
  MOBULA_EITHER(__builtin_ia32_##name##ps##ending(__VA_ARGS__), \
                __builtin_ia32_##name##pd##ending(__VA_ARGS__))
// The two compilers share no built-ins for NEON. The instruction may also read its result.
#define MOBULA_NEON(for_floats, for_doubles, result, ...) \
  if constexpr (sizeof(ElementOf<V>) == 4) {              \
    __asm__(for_floats : "+w"(result) : __VA_ARGS__);     \
  } else {                                                \
    __asm__(for_doubles : "+w"(result) : __VA_ARGS__);    \
  }                                                       \
  return result
#define MOBULA_NEON_UNARY(name, x) MOBULA_NEON(name " %0.4s, %0.4s", name " %0.2d, %0.2d", x, )

// The built-in for this width of register. For AVX-512, g++ only has forms that take a mask.
#if MOBULA_VECTOR_BYTES == 64 && defined(__clang__)
#define MOBULA_ANY_X86(name, ...) MOBULA_X86(name, 512, __VA_ARGS__, kCurrentRounding)
#elif MOBULA_VECTOR_BYTES == 64
#define MOBULA_ANY_X86(name, ...) MOBULA_X86(name, 512_mask, __VA_ARGS__, V{}, -1, kCurrentRounding)
#elif MOBULA_VECTOR_BYTES == 32
#define MOBULA_ANY_X86(name, ...) MOBULA_X86(name, 256, __VA_ARGS__)
#else
#define MOBULA_ANY_X86(name, ...) MOBULA_X86(name, , __VA_ARGS__)
#endif

namespace mobula_ops::lanes::native {

// a b + c, rounded once. Without an instruction for it, this is slow.
template <typename V>
MOBULA_INLINE V fused(V a, V b, V c) noexcept {
#if MOBULA_VECTOR_BYTES == 64
  MOBULA_X86(vfmadd, 512_mask, a, b, c, -1, kCurrentRounding);
#elif defined(__FMA__)
  MOBULA_ANY_X86(vfmadd, a, b, c);
#elif defined(__aarch64__)
  MOBULA_NEON("fmla %0.4s, %1.4s, %2.4s", "fmla %0.2d, %1.2d, %2.2d", c, "w"(a), "w"(b));
#else
  for (unsigned k = 0; k < sizeof c / sizeof c[0]; ++k) {
    c[k] = sizeof c[0] == 4 ? __builtin_fmaf(a[k], b[k], c[k]) : __builtin_fma(a[k], b[k], c[k]);
  }
  return c;
#endif
}

template <typename V>
MOBULA_INLINE V square_root(V x) noexcept {
#if defined(__SSE2__)
  MOBULA_ANY_X86(sqrt, x);
#elif defined(__aarch64__)
  MOBULA_NEON_UNARY("fsqrt", x);
#else
  for (unsigned k = 0; k < sizeof x / sizeof x[0]; ++k) x[k] = __builtin_sqrt(x[k]);
  return x;
#endif
}

// These two give `b` if the numbers are equal, or if either is NaN.
template <typename V>
MOBULA_INLINE V lesser(V a, V b) noexcept {
#ifdef __SSE2__
  MOBULA_ANY_X86(min, a, b);
#else
  return a < b ? a : b;
#endif
}

template <typename V>
MOBULA_INLINE V greater(V a, V b) noexcept {
#ifdef __SSE2__
  MOBULA_ANY_X86(max, a, b);
#else
  return a > b ? a : b;
#endif
}

// These have the numbers by which x86 rounds.
enum class Towards { kNearest = 8, kBelow = 9, kAbove = 10, kZero = 11 };

#if defined(__SSE4_1__) || defined(__aarch64__)
#define MOBULA_LANES_CAN_ROUND 1
template <Towards kWhere, typename V>
MOBULA_INLINE V whole(V x) noexcept {
#if MOBULA_VECTOR_BYTES == 64
  MOBULA_X86(rndscale, _mask, x, int(kWhere), x, -1, kCurrentRounding);
#elif defined(__SSE4_1__)
  MOBULA_ANY_X86(round, x, int(kWhere));
#else
  if constexpr (kWhere == Towards::kNearest) {
    MOBULA_NEON_UNARY("frintn", x);
  } else if constexpr (kWhere == Towards::kBelow) {
    MOBULA_NEON_UNARY("frintm", x);
  } else if constexpr (kWhere == Towards::kAbove) {
    MOBULA_NEON_UNARY("frintp", x);
  } else {
    MOBULA_NEON_UNARY("frintz", x);
  }
#endif
}
#else
#define MOBULA_LANES_CAN_ROUND 0
#endif

#if MOBULA_VECTOR_BYTES == 64
// 1 / sqrt(x), to 14 bits. AVX2's has 11, and is infinite for a subnormal.
MOBULA_INLINE Floats rough_rsqrt(Floats x) noexcept {
  return __builtin_ia32_rsqrt14ps512_mask(x, x, -1);
}
#elif MOBULA_VECTOR_BYTES == 32
MOBULA_INLINE Vector<float> rough_rsqrt(Vector<float> x) noexcept {
  return __builtin_ia32_rsqrtps256(x);
}
#endif

#if MOBULA_VECTOR_BYTES >= 32
// table[index % kSize] in each lane, for a table that fills one register, or two of AVX-512.
template <int kSize>
MOBULA_INLINE Vector<float> permuted(const float* table, Vector<int> index) noexcept {
  Vector<float> low, high;
  __builtin_memcpy(&low, table, sizeof low);
  __builtin_memcpy(&high, table + kSize - kCount, sizeof high);
#ifndef __clang__
  return kSize == kCount ? __builtin_shuffle(low, index) : __builtin_shuffle(low, high, index);
#elif MOBULA_VECTOR_BYTES == 64
  return kSize == kCount ? __builtin_ia32_permvarsf512(low, index)
                         : __builtin_ia32_vpermi2varps512(low, index, high);
#else
  return __builtin_ia32_permvarsf256(low, index);
#endif
}
#endif

#if MOBULA_VECTOR_BYTES == 64
// x 2^floor(n).
template <typename V>
MOBULA_INLINE V scaled(V x, V n) noexcept {
  MOBULA_X86(scalef, 512_mask, x, n, x, -1, kCurrentRounding);
}

// floor(log2(|x|)), even for a subnormal, zero or infinity.
template <typename V>
MOBULA_INLINE V exponent(V x) noexcept {
  MOBULA_X86(getexp, 512_mask, x, x, -1, kCurrentRounding);
}

// x / 2^exponent(x). It is 1 for zero and for infinity, and NaN below zero.
template <typename V>
MOBULA_INLINE V significand(V x) noexcept {
  MOBULA_X86(getmant, 512_mask, x, 0b1100, x, -1, kCurrentRounding);
}
#endif

}  // namespace mobula_ops::lanes::native

#undef MOBULA_ANY_X86
#undef MOBULA_NEON_UNARY
#undef MOBULA_NEON
#undef MOBULA_X86
#undef MOBULA_EITHER

#endif  // MOBULA_LANES_MATH_INSTRUCTIONS_H_
