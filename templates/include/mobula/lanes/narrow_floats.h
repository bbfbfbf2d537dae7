// Converts lanes to and from the floats of 16 and 8 bits.
#ifndef MOBULA_LANES_NARROW_FLOATS_H_
#define MOBULA_LANES_NARROW_FLOATS_H_

#include "../narrow_floats.h"
#include "math/basics.h"

namespace mobula_ops::lanes {

template <typename Format>
MOBULA_INLINE Lanes<float> decoded(Format, Lanes<uint32_t> bits) {
  return Format::decode(bits);
}
template <typename Format>
MOBULA_INLINE Lanes<uint32_t> encoded(Format, Lanes<float> x) {
  return Format::encode(x);
}

// x86 has instructions for `half`. They keep its subnormals even when the processor flushes others.
#if MOBULA_VECTOR_BYTES == 64 || (MOBULA_VECTOR_BYTES == 32 && defined(__F16C__))
MOBULA_INLINE Lanes<float> decoded(mobula_detail::narrow::float16, Lanes<uint32_t> bits) noexcept {
  const auto packed = __builtin_convertvector(bits.parts[0], Vector<short, kCount>);
#if MOBULA_VECTOR_BYTES == 64
  MOBULA_BY_PARTS(float, __builtin_ia32_vcvtph2ps512_mask(packed, Vector<float>{}, -1,
                                                          native::kCurrentRounding));
#else
  MOBULA_BY_PARTS(float, __builtin_ia32_vcvtph2ps256(packed));
#endif
}

MOBULA_INLINE Lanes<uint32_t> encoded(mobula_detail::narrow::float16, Lanes<float> x) noexcept {
  constexpr int to_nearest = 0;
#if MOBULA_VECTOR_BYTES == 64
  const auto packed =
      __builtin_ia32_vcvtps2ph512_mask(x.parts[0], to_nearest, Vector<short, kCount>{}, -1);
#else
  const auto packed = __builtin_ia32_vcvtps2ph256(x.parts[0], to_nearest);
#endif
  MOBULA_BY_PARTS(uint32_t,
                  __builtin_convertvector(Vector<uint16_t, kCount>(packed), Vector<uint32_t>));
}
#endif

template <typename Format>
constexpr Format format_of(mobula_detail::narrow::Narrow<Format>) {
  return {};
}

template <typename Small>
MOBULA_INLINE Lanes<float> widened(Lanes<Small> x) {
  return decoded(format_of(Small()), reinterpret<uint32_t>(x));
}

template <typename Small, typename From>
MOBULA_INLINE Lanes<Small> rounded(Lanes<From> x) {
  return reinterpret<Small>(encoded(format_of(Small()), mobula_detail::narrow::round_to_odd(x)));
}

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_NARROW_FLOATS_H_
