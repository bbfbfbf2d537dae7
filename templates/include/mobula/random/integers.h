// The draws that give an integer or a truth value, and so are the same on every device.
#ifndef MOBULA_RANDOM_INTEGERS_H_
#define MOBULA_RANDOM_INTEGERS_H_

#include "philox.h"

namespace mobula_ops::random_draws::generic {

template <typename U>
MOBULA_INLINE Like<U, uint32_t> first_word(U key, U index, U position) {
  return philox(key, index, position).a;
}

template <typename U>
MOBULA_INLINE U wide_bits(U key, U index, U position) {
  return philox(key, index, position).low();
}

// The chance is rounded down to a multiple of 2^-31.
template <typename U>
MOBULA_INLINE Flag<U> bernoulli(U key, U index, U position, Like<U, double> p) {
  return first_word(key, index, position) >> 1 < cast<uint32_t>(p * 0x1p31);
}

// The upper 64 bits of a product, without a 128-bit type.
template <typename U>
MOBULA_INLINE U upper_product(U x, U y) {
  const auto x0 = low_word(x), x1 = low_word(x >> 32), y0 = low_word(y), y1 = low_word(y >> 32);
  const U middle = wide_product(x1, y0) + (wide_product(x0, y0) >> 32);
  const U other = wide_product(x0, y1) + (middle & 0xFFFFFFFF);
  return wide_product(x1, y1) + (middle >> 32) + (other >> 32);
}

// The block, as a fraction, times `count`. With 128 bits, no bias can be seen, so none is rejected.
template <typename U>
MOBULA_INLINE U below(U key, U index, U position, U count) {
  const auto block = philox(key, index, position);
  const U middle = block.high() * count;
  const auto carries = middle + upper_product(block.low(), count) < middle;
  return upper_product(block.high(), count) + cast<uint64_t>(carries);
}

}  // namespace mobula_ops::random_draws::generic

#endif  // MOBULA_RANDOM_INTEGERS_H_
