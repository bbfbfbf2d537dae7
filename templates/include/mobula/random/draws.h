// The distributions. Each draw is a pure function of a key, a stream's index and a position in that
// stream, so a derived backward kernel can repeat any draw, in any order.
//
// No function here raises or loops for ever, whatever its parameters. random.h checks those.
#ifndef MOBULA_RANDOM_DRAWS_H_
#define MOBULA_RANDOM_DRAWS_H_

#include "first_word.h"
#include "gamma.h"
#include "poisson.h"
#include "reals.h"

namespace mobula_ops::random_draws {

// The upper 64 bits of a product, without a 128-bit type.
MOBULA_INLINE uint64_t upper_product(uint64_t x, uint64_t y) {
  const uint64_t x0 = uint32_t(x), x1 = x >> 32, y0 = uint32_t(y), y1 = y >> 32;
  const uint64_t middle = x1 * y0 + (x0 * y0 >> 32), other = x0 * y1 + uint32_t(middle);
  return x1 * y1 + (middle >> 32) + (other >> 32);
}

MOBULA_INLINE uint64_t wide_bits(uint64_t key, uint64_t index, uint64_t position) {
  return philox(key, index, position).low();
}

// The chance is rounded down to a multiple of 2^-31.
MOBULA_INLINE bool bernoulli(uint64_t key, uint64_t index, uint64_t position, double p) {
  const uint32_t limit = uint32_t(p * 0x1p31);
  return first_word(key, index, position) >> 1 < limit;
}

// The block, as a fraction, times `count`. With 128 bits, no bias can be seen, so none is rejected.
MOBULA_INLINE uint64_t below(uint64_t key, uint64_t index, uint64_t position, uint64_t count) {
  const Block block = philox(key, index, position);
  const uint64_t middle = block.high() * count;
  const bool carries = middle + upper_product(block.low(), count) < middle;
  return upper_product(block.high(), count) + carries;
}

template <typename T>
MOBULA_INLINE T uniform(uint64_t key, uint64_t index, uint64_t position) {
  if constexpr (sizeof(T) <= 4) return T(fraction<T>({first_word(key, index, position), 0, 0, 0}));
  return T(fraction<T>(philox(key, index, position)));
}

template <typename T>
MOBULA_INLINE T normal(uint64_t key, uint64_t index, uint64_t position) {
  return T(box_muller<acc_t<T>>(philox(key, index, position)));
}

template <typename T>
MOBULA_INLINE T exponential(uint64_t key, uint64_t index, uint64_t position) {
  return T(0 - log_of_uniform<acc_t<T>>(philox(key, index, position)));
}

}  // namespace mobula_ops::random_draws

#endif  // MOBULA_RANDOM_DRAWS_H_
