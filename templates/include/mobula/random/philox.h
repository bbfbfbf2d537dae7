// The generator Philox4x32-10, from "Parallel random numbers: as easy as 1, 2, 3" by Salmon,
// Moraes, Dror and Shaw (2011). It has no state: it scrambles a 128-bit counter with a 64-bit key.
#ifndef MOBULA_RANDOM_PHILOX_H_
#define MOBULA_RANDOM_PHILOX_H_

#include <cstdint>

#include "../base.h"

namespace mobula_ops::random_draws {

using std::int32_t, std::int64_t, std::uint32_t, std::uint64_t;

// A round multiplies two words by these factors, and then adds these steps to the key's halves.
constexpr uint32_t kFactorA = 0xD2511F53, kFactorC = 0xCD9E8D57;
constexpr uint32_t kStepA = 0x9E3779B9, kStepB = 0xBB67AE85;

// 128 random bits.
struct Block {
  uint32_t a, b, c, d;

  MOBULA_INLINE uint64_t low() const { return uint64_t(b) << 32 | a; }
  MOBULA_INLINE uint64_t high() const { return uint64_t(d) << 32 | c; }
};

// The rounds are a recursion, since a compiler vectorises only a loop with no loop inside it.
template <int rounds>
MOBULA_INLINE Block scrambled(Block x, uint32_t key_a, uint32_t key_b) {
  if constexpr (rounds == 0) {
    return x;
  } else {
    const uint64_t first = uint64_t(x.a) * kFactorA, second = uint64_t(x.c) * kFactorC;
    const Block next = {uint32_t(second >> 32) ^ x.b ^ key_a, uint32_t(second),
                        uint32_t(first >> 32) ^ x.d ^ key_b, uint32_t(first)};
    return scrambled<rounds - 1>(next, key_a + kStepA, key_b + kStepB);
  }
}

// The counter has `position` as its low half, and `index` as its high half.
MOBULA_INLINE Block philox(uint64_t key, uint64_t index, uint64_t position) {
  const Block counter = {uint32_t(position), uint32_t(position >> 32), uint32_t(index),
                         uint32_t(index >> 32)};
  return scrambled<10>(counter, uint32_t(key), uint32_t(key >> 32));
}

}  // namespace mobula_ops::random_draws

#endif  // MOBULA_RANDOM_PHILOX_H_
