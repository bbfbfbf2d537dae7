// The generator Philox4x32-10, from "Parallel random numbers: as easy as 1, 2, 3" by Salmon,
// Moraes, Dror and Shaw (2011). It has no state: it scrambles a 128-bit counter with a 64-bit key.
#ifndef MOBULA_RANDOM_PHILOX_H_
#define MOBULA_RANDOM_PHILOX_H_

#include "generic.h"

namespace mobula_ops::random_draws::generic {

// A round multiplies two words by these factors, and then adds these steps to the key's halves.
constexpr uint32_t kFactorA = 0xD2511F53, kFactorC = 0xCD9E8D57;
constexpr uint32_t kStepA = 0x9E3779B9, kStepB = 0xBB67AE85;

// 128 random bits, as four words of 32.
template <typename Word>
struct Block {
  Word a, b, c, d;

  MOBULA_INLINE auto low() const { return cast<uint64_t>(b) << 32 | cast<uint64_t>(a); }
  MOBULA_INLINE auto high() const { return cast<uint64_t>(d) << 32 | cast<uint64_t>(c); }
};

// The low 32 bits, in the form that `wide_product` takes. lanes/random.h has both for Lanes.
MOBULA_INLINE uint32_t low_word(uint64_t x) { return uint32_t(x); }
MOBULA_INLINE uint64_t wide_product(uint32_t x, uint32_t y) { return uint64_t(x) * y; }

// The rounds are a recursion, since a compiler vectorises only a loop with no loop inside it.
template <int rounds, typename Word>
MOBULA_INLINE void scramble(Block<Word>& x, const Word& key_a, const Word& key_b) {
  const auto first = wide_product(x.a, kFactorA), second = wide_product(x.c, kFactorC);
  // The key goes in before the product, which is the last to be ready.
  x.a = (x.b ^ key_a) ^ low_word(second >> 32), x.b = low_word(second);
  x.c = (x.d ^ key_b) ^ low_word(first >> 32), x.d = low_word(first);
  if constexpr (rounds > 1) scramble<rounds - 1>(x, key_a + kStepA, key_b + kStepB);
}

// The counter has `position` as its low half, and `index` as its high half.
template <typename U>
MOBULA_INLINE Block<Like<U, uint32_t>> philox(U key, U index, U position) {
  Block<decltype(low_word(key))> x = {low_word(position), low_word(position >> 32), low_word(index),
                                      low_word(index >> 32)};
  scramble<10>(x, low_word(key), low_word(key >> 32));
  return {cast<uint32_t>(x.a), cast<uint32_t>(x.b), cast<uint32_t>(x.c), cast<uint32_t>(x.d)};
}

}  // namespace mobula_ops::random_draws::generic

#endif  // MOBULA_RANDOM_PHILOX_H_
