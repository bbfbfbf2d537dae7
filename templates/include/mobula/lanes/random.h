// The draws of random/draws.h, with a stream in each lane. Both use the same algorithms, and no
// lane's result depends on another lane.
#ifndef MOBULA_LANES_RANDOM_H_
#define MOBULA_LANES_RANDOM_H_

#include "../random/draws.h"
#include "math.h"
#include "narrow_floats.h"
#include "values.h"

namespace mobula_ops::lanes {

// Philox spends its time on 64-bit products of 32-bit words. The compilers do not find the
// instructions for those, so random/philox.h calls these two functions.
#ifdef __SSE2__

// x86 multiplies the low halves of 64-bit elements. So a word stays in such an element, with
// rubbish above it, and the rounds need no shuffle.
MOBULA_INLINE Lanes<uint64_t> low_word(Lanes<uint64_t> x) { return x; }

MOBULA_INLINE auto product_of_low_halves(Vector<int> x, Vector<int> y) noexcept {
#if MOBULA_VECTOR_BYTES == 16
  return __builtin_ia32_pmuludq128(x, y);
#elif MOBULA_VECTOR_BYTES == 32
  return __builtin_ia32_pmuludq256(x, y);
#elif defined(__clang__)
  return __builtin_ia32_pmuludq512(x, y);
#else
  return __builtin_ia32_pmuludq512_mask(x, y, Vector<long long>{}, -1);
#endif
}

MOBULA_INLINE Lanes<uint64_t> wide_product(Lanes<uint64_t> x, Lanes<uint64_t> y) {
  MOBULA_BY_PARTS(uint64_t, Vector<uint64_t>(product_of_low_halves(Vector<int>(x.parts[part]),
                                                                   Vector<int>(y.parts[part]))));
}

#else

MOBULA_INLINE Lanes<uint32_t> low_word(Lanes<uint64_t> x) { return cast<uint32_t>(x); }

MOBULA_INLINE Lanes<uint64_t> wide_product(Lanes<uint32_t> x, Lanes<uint32_t> y) {
#ifdef __aarch64__
  // The two compilers share no built-in for these.
  Lanes<uint64_t> product;
  asm("umull %0.2d, %1.2s, %2.2s" : "=w"(product.parts[0]) : "w"(x.parts[0]), "w"(y.parts[0]));
  asm("umull2 %0.2d, %1.4s, %2.4s" : "=w"(product.parts[1]) : "w"(x.parts[0]), "w"(y.parts[0]));
  return product;
#else
  return cast<uint64_t>(x) * cast<uint64_t>(y);
#endif
}

#endif

namespace draws {

namespace generic = random_draws::generic;
using generic::below, generic::bernoulli, generic::first_word, generic::wide_bits;
using generic::exponential, generic::normal, generic::uniform;

// The draws with loops are long. As they are not inlined, a kernel compiles each only once.
#define MOBULA_LONG_DRAW(name)                                       \
  template <typename... Operands>                                    \
  __attribute__((noinline)) auto name(const Operands&... operands) { \
    return generic::name(operands...);                               \
  }
MOBULA_LONG_DRAW(gamma)
MOBULA_LONG_DRAW(beta)
MOBULA_LONG_DRAW(gamma_log_slope)
MOBULA_LONG_DRAW(poisson)
#undef MOBULA_LONG_DRAW

}  // namespace draws
}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_RANDOM_H_
