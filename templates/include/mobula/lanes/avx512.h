// What the vector extension cannot say, for AVX-512. portable.h describes each function.
//
// These call the compilers' built-ins, because <immintrin.h> takes half a second to compile. g++
// supposes that those may throw, and fuses no product and sum across one, so they are noexcept.
#ifndef MOBULA_LANES_AVX512_H_
#define MOBULA_LANES_AVX512_H_

#include "vectors.h"

namespace mobula_ops::lanes::native {

// A bit for each lane, which the compiler keeps in a mask register.
using Flags = uint16_t;
// The built-ins take these types.
using Floats = Vector<float>;
using Doubles = Vector<double>;
using Ints = Vector<int>;
using Longs = Vector<long long>;
constexpr int kCurrentRounding = 4;

MOBULA_INLINE Flags flags_below(int count) { return Flags((1u << count) - 1); }
MOBULA_INLINE uint32_t bits_of(Flags flags) {
  // g++ 12 fuses a comparison with this widening. If it then spills the result, it stores 16 bits
  // and loads 32, which sets lanes that do not exist. The empty statement keeps the two apart.
#ifndef __clang__
  if (!__builtin_constant_p(flags)) asm("" : "+kr"(flags));
#endif
  return flags;
}
MOBULA_INLINE Flags both(Flags a, Flags b) { return a & b; }
MOBULA_INLINE Flags either(Flags a, Flags b) { return a | b; }
MOBULA_INLINE Flags just_one(Flags a, Flags b) { return a ^ b; }
MOBULA_INLINE Flags inverted(Flags a) { return ~a; }

MOBULA_INLINE Flags joined(uint8_t low, uint8_t high) noexcept {
  return __builtin_ia32_kunpckhi(high, low);
}

template <typename V, int Part>
MOBULA_INLINE auto part_of(Flags flags) noexcept {
  if constexpr (sizeof(ElementOf<V>) == 4) {
    return flags;
  } else if constexpr (Part == 0) {
    return uint8_t(flags);
  } else {
    return uint8_t(__builtin_ia32_kshiftrihi(flags, 8));
  }
}

template <Comparison kHow, typename V>
MOBULA_INLINE auto compare(V a, V b) noexcept {
  using T = ElementOf<V>;
  constexpr int how = int(kHow);
  if constexpr (std::is_same_v<T, float>) {
    return Flags(__builtin_ia32_cmpps512_mask(a, b, how, -1, kCurrentRounding));
  } else if constexpr (std::is_same_v<T, double>) {
    return uint8_t(__builtin_ia32_cmppd512_mask(a, b, how, -1, kCurrentRounding));
  } else if constexpr (std::is_same_v<T, int32_t>) {
    return Flags(__builtin_ia32_cmpd512_mask(a, b, how, -1));
  } else if constexpr (std::is_same_v<T, uint32_t>) {
    return Flags(__builtin_ia32_ucmpd512_mask(Ints(a), Ints(b), how, -1));
  } else if constexpr (std::is_signed_v<T>) {
    return uint8_t(__builtin_ia32_cmpq512_mask(Longs(a), Longs(b), how, -1));
  } else {
    return uint8_t(__builtin_ia32_ucmpq512_mask(Longs(a), Longs(b), how, -1));
  }
}

#ifdef __clang__
#define MOBULA_BLEND(gcc, clang, Type) \
  V(__builtin_ia32_select##clang##_512(flags, Type(a), Type(b)))
#else
#define MOBULA_BLEND(gcc, clang, Type) \
  V(__builtin_ia32_blendm##gcc##_512_mask(Type(b), Type(a), flags))
#endif
template <typename PartFlags, typename V>
MOBULA_INLINE V blend(PartFlags flags, V a, V b) noexcept {
  if constexpr (std::is_same_v<V, Floats>) {
    return MOBULA_BLEND(ps, ps, Floats);
  } else if constexpr (std::is_same_v<V, Doubles>) {
    return MOBULA_BLEND(pd, pd, Doubles);
  } else if constexpr (sizeof(ElementOf<V>) == 4) {
    return MOBULA_BLEND(d, d, Ints);
  } else {
    return MOBULA_BLEND(q, q, Longs);
  }
}
#undef MOBULA_BLEND

template <typename V, typename PartFlags>
MOBULA_INLINE V load(const void* from, PartFlags flags) noexcept {
  if constexpr (sizeof(ElementOf<V>) == 4) {
    return V(__builtin_ia32_loadups512_mask(static_cast<const float*>(from), Floats{}, flags));
  } else {
    return V(__builtin_ia32_loadupd512_mask(static_cast<const double*>(from), Doubles{}, flags));
  }
}

template <typename V, typename PartFlags>
MOBULA_INLINE void store(void* to, V values, PartFlags flags) noexcept {
  if constexpr (sizeof(ElementOf<V>) == 4) {
    __builtin_ia32_storeups512_mask(static_cast<float*>(to), Floats(values), flags);
  } else {
    __builtin_ia32_storeupd512_mask(static_cast<double*>(to), Doubles(values), flags);
  }
}

template <typename V>
MOBULA_INLINE V permuted(V low, V high, Vector<uint32_t> places) noexcept {
#ifdef __clang__
  return V(__builtin_ia32_vpermi2vard512(Ints(low), Ints(places), Ints(high)));
#else
  return __builtin_shuffle(low, high, places);
#endif
}

template <typename V, int Part, int Scale = sizeof(ElementOf<V>)>
MOBULA_INLINE V gather(const void* array, Ints indices, Flags flags) noexcept {
  if constexpr (sizeof(ElementOf<V>) == 4) {
    return V(__builtin_ia32_gathersiv16sf(Floats{}, array, indices, flags, Scale));
  } else {
    Vector<int, 8> halves[2];
    __builtin_memcpy(halves, &indices, sizeof indices);
    const uint8_t own = part_of<V, Part>(flags);
    return V(__builtin_ia32_gathersiv8df(Doubles{}, array, halves[Part], own, Scale));
  }
}

}  // namespace mobula_ops::lanes::native

#endif  // MOBULA_LANES_AVX512_H_
