// The first word of a Philox block, which is all that the commonest draws need.
//
// g++ vectorises Philox's 64-bit products with so many shuffles that little is gained. So on x86 it
// is told that `first_word` has vector versions, as glibc tells it of `exp`, and they are written
// by hand. Their names follow the x86 vector function ABI. Other compilers inline the plain code.
#ifndef MOBULA_RANDOM_FIRST_WORD_H_
#define MOBULA_RANDOM_FIRST_WORD_H_

#include "philox.h"

namespace mobula_ops::random_draws {

#if defined(__AVX2__) && !defined(__clang__) && !MOBULA_FOR_GPU

// The arguments are the four words of the counter, and the two of the key.
extern "C" __attribute__((const, nothrow, simd("notinbranch"))) uint32_t
mobula_first_word(uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t);

MOBULA_INLINE uint32_t first_word(uint64_t key, uint64_t index, uint64_t position) {
  return mobula_first_word(position, position >> 32, index, index >> 32, key, key >> 32);
}

// A block in each 64-bit lane of a vector. The lanes' upper halves hold rubbish.
template <typename Lanes>
struct Blocks {
  Lanes a, b, c, d, key_a, key_b;

  MOBULA_INLINE static Lanes product(Lanes x, uint64_t factor) {
    asm("vpmuludq %2, %1, %0" : "=v"(x) : "v"(x), "vm"(Lanes{} + factor));
    return x;
  }

  MOBULA_INLINE void scramble() {
    const Lanes first = product(a, kFactorA), second = product(c, kFactorC);
    a = (b ^ key_a) ^ second >> 32, b = second, c = (d ^ key_b) ^ first >> 32, d = first;
    key_a += kStepA, key_b += kStepB;
  }
};

// Each 64-bit lane holds the arguments of two calls.
template <typename Lanes, typename... Arguments>
MOBULA_INLINE Lanes first_words(Arguments... x) {
  Blocks<Lanes> even = {x...}, odd = {(x >> 32)...};
#pragma GCC unroll 1
  for (int round = 0; round < 10; ++round) even.scramble(), odd.scramble();
  return (even.a & 0xFFFFFFFF) | odd.a << 32;
}

#define MOBULA_VECTOR_VERSION(prefix, bytes)                                             \
  using prefix = uint64_t __attribute__((vector_size(bytes)));                           \
  extern "C" __attribute__((used)) inline prefix _ZGV##prefix##vvvvvv_mobula_first_word( \
      prefix a, prefix b, prefix c, prefix d, prefix key_a, prefix key_b) {              \
    return first_words<prefix>(a, b, c, d, key_a, key_b);                                \
  }
MOBULA_VECTOR_VERSION(bN4, 16)
MOBULA_VECTOR_VERSION(cN4, 16)
MOBULA_VECTOR_VERSION(dN8, 32)
#ifdef __AVX512F__
MOBULA_VECTOR_VERSION(eN16, 64)
#endif

// The scalar version. Under its own name, g++ would inline it, or make vector versions from it.
inline uint32_t scalar_version(uint32_t, uint32_t, uint32_t, uint32_t, uint32_t,
                               uint32_t) asm("mobula_first_word");
__attribute__((used)) inline uint32_t scalar_version(uint32_t a, uint32_t b, uint32_t c, uint32_t d,
                                                     uint32_t key_a, uint32_t key_b) {
  return scrambled<10>({a, b, c, d}, key_a, key_b).a;
}

#else

MOBULA_INLINE uint32_t first_word(uint64_t key, uint64_t index, uint64_t position) {
  return philox(key, index, position).a;
}

#endif

}  // namespace mobula_ops::random_draws

#endif  // MOBULA_RANDOM_FIRST_WORD_H_
