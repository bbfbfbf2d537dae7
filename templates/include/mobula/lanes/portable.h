// Masks and masked accesses for AVX2, SSE2, NEON and any other processor but AVX-512.
//
// Numbers of 64 bits fill two registers, which are called parts. V is the type of one part.
#ifndef MOBULA_LANES_PORTABLE_H_
#define MOBULA_LANES_PORTABLE_H_

#include "vectors.h"

namespace mobula_ops::lanes::native {

// Each lane is all ones or all zeros.
using Flags = Vector<int32_t>;
using WideFlags = Vector<int64_t>;

template <int... Lane>
MOBULA_INLINE Flags flags_below(int count, Sequence<Lane...>) {
  return Flags{Lane...} < count;
}
// The first `count` lanes, which may be none or all.
MOBULA_INLINE Flags flags_below(int count) { return flags_below(count, Below<kCount>()); }

// Bit k is lane k's flag.
MOBULA_INLINE uint32_t bits_of(Flags flags) noexcept {
#if defined(__AVX2__)
  return __builtin_ia32_movmskps256(Vector<float>(flags));
#elif defined(__SSE2__)
  return __builtin_ia32_movmskps(Vector<float>(flags));
#else
  const Vector<uint64_t> halves = Vector<uint64_t>(flags & Flags{1, 2, 4, 8});
  const uint64_t pairs = halves[0] | halves[1];
  return uint32_t(pairs | pairs >> 32);
#endif
}

MOBULA_INLINE Flags both(Flags a, Flags b) { return a & b; }
MOBULA_INLINE Flags either(Flags a, Flags b) { return a | b; }
MOBULA_INLINE Flags just_one(Flags a, Flags b) { return a ^ b; }
MOBULA_INLINE Flags inverted(Flags a) { return ~a; }

// The flags of all lanes, from those of two parts.
template <int... Lane>
MOBULA_INLINE Flags joined(WideFlags low, WideFlags high, Sequence<Lane...>) {
  return shuffle<2 * Lane...>(Flags(low), Flags(high));
}
MOBULA_INLINE Flags joined(WideFlags low, WideFlags high) {
  return joined(low, high, Below<kCount>());
}

// The flags of one part.
template <int Part, int... Lane>
MOBULA_INLINE WideFlags doubled(Flags flags, Sequence<Lane...>) {
  return WideFlags(shuffle<(Part * kCount + Lane) / 2 ...>(flags, flags));
}
template <typename V, int Part>
MOBULA_INLINE auto part_of(Flags flags) {
  if constexpr (sizeof(ElementOf<V>) == 4) {
    return flags;
  } else {
    return doubled<Part>(flags, Below<kCount>());
  }
}

template <Comparison kHow, typename V>
MOBULA_INLINE auto compare(V a, V b) {
  using PartFlags = std::conditional_t<sizeof(ElementOf<V>) == 4, Flags, WideFlags>;
  if constexpr (kHow == Comparison::kEqual) return PartFlags(a == b);
  if constexpr (kHow == Comparison::kLess) return PartFlags(a < b);
  if constexpr (kHow == Comparison::kAtMost) return PartFlags(a <= b);
  if constexpr (kHow == Comparison::kUnequal) return PartFlags(a != b);
}

// `a` where the flag is set, and `b` elsewhere.
template <typename PartFlags, typename V>
MOBULA_INLINE V blend(PartFlags flags, V a, V b) noexcept {
#ifdef __AVX2__
  using Floats = Vector<float>;
  return V(__builtin_ia32_blendvps256(Floats(b), Floats(a), Floats(flags)));
#else
  return V((PartFlags(a) & flags) | (PartFlags(b) & ~flags));
#endif
}

template <typename V>
MOBULA_INLINE ElementOf<V> element(const void* array, int64_t index) {
  ElementOf<V> value;
  __builtin_memcpy(&value, static_cast<const ElementOf<V>*>(array) + index, sizeof value);
  return value;
}

// The accesses touch no element whose flag is clear. A load gives zero there.
template <typename V, typename PartFlags>
MOBULA_INLINE V load(const void* from, PartFlags flags) noexcept {
#ifdef __AVX2__
  return V(__builtin_ia32_maskloadps256(static_cast<const Vector<float>*>(from), Flags(flags)));
#else
  V values = {};
  if (__builtin_expect(bits_of(Flags(flags)) == 15, 1)) {
    __builtin_memcpy(&values, from, sizeof values);
    return values;
  }
  for (unsigned k = 0; k < sizeof values / sizeof values[0]; ++k) {
    if (flags[k]) values[k] = element<V>(from, k);
  }
  return values;
#endif
}

template <typename V, typename PartFlags>
MOBULA_INLINE void store(void* to, V values, PartFlags flags) noexcept {
  // Some processors with AVX2 take very long over a masked store.
  if (__builtin_expect(bits_of(Flags(flags)) == (1u << kCount) - 1, 1)) {
    __builtin_memcpy(to, &values, sizeof values);
    return;
  }
#ifdef __AVX2__
  __builtin_ia32_maskstoreps256(static_cast<Vector<float>*>(to), Flags(flags),
                                Vector<float>(values));
#else
  for (unsigned k = 0; k < sizeof values / sizeof values[0]; ++k) {
    const ElementOf<V> value = values[k];
    if (flags[k]) __builtin_memcpy(static_cast<ElementOf<V>*>(to) + k, &value, sizeof value);
  }
#endif
}

// Each lane takes an element of `low` followed by `high`. Only the places' low bits count.
template <typename V>
MOBULA_INLINE V permuted(V low, V high, Vector<uint32_t> places) noexcept;
#ifdef __AVX2__
template <typename V>
MOBULA_INLINE V permuted(V low, V high, Vector<uint32_t> places) noexcept {
  const Flags of_low = __builtin_ia32_permvarsi256(Flags(low), Flags(places));
  const Flags of_high = __builtin_ia32_permvarsi256(Flags(high), Flags(places));
  return V(blend(Flags(places << 28), of_high, of_low));
}
#endif

template <typename V, int First, int Scale, int... K>
MOBULA_INLINE V picked(const void* array, Vector<int32_t> indices, Sequence<K...>) {
  return V{element<V>(static_cast<const char*>(array) + int64_t(Scale) * indices[First + K], 0)...};
}

// One part of array[indices], where `Scale` is the bytes of an element. A lane whose flag is clear
// may read the array's start, if another's is set.
// AVX2's own gather is no quicker than single loads, and on some processors it is much slower.
template <typename V, int Part, int Scale = sizeof(ElementOf<V>)>
MOBULA_INLINE V gather(const void* array, Vector<int32_t> indices, Flags flags) {
  constexpr int count = sizeof(V) / sizeof(ElementOf<V>);
  if (bits_of(flags) == 0) return V{};
  return picked<V, Part * count, Scale>(array, indices & flags, Below<count>());
}

}  // namespace mobula_ops::lanes::native

#endif  // MOBULA_LANES_PORTABLE_H_
