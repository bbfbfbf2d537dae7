// The distributions. Each draw is a pure function of a key, a stream's index and a position in that
// stream, so a derived backward kernel can repeat any draw, in any order.
//
// No function here raises or loops for ever, whatever its parameters. random.h checks those.
//
// These draw one number, and _compiler knows them by name. lanes/random.h has the same for Lanes.
#ifndef MOBULA_RANDOM_DRAWS_H_
#define MOBULA_RANDOM_DRAWS_H_

#include "gamma.h"
#include "integers.h"
#include "poisson.h"
#include "reals.h"

namespace mobula_ops::random_draws {

MOBULA_INLINE generic::Block<uint32_t> philox(uint64_t key, uint64_t index, uint64_t position) {
  return generic::philox(key, index, position);
}

MOBULA_INLINE uint32_t first_word(uint64_t key, uint64_t index, uint64_t position) {
  return generic::first_word(key, index, position);
}

MOBULA_INLINE uint64_t wide_bits(uint64_t key, uint64_t index, uint64_t position) {
  return generic::wide_bits(key, index, position);
}

MOBULA_INLINE bool bernoulli(uint64_t key, uint64_t index, uint64_t position, double p) {
  return generic::bernoulli(key, index, position, p);
}

MOBULA_INLINE uint64_t below(uint64_t key, uint64_t index, uint64_t position, uint64_t count) {
  return generic::below(key, index, position, count);
}

template <typename T>
MOBULA_INLINE T uniform(uint64_t key, uint64_t index, uint64_t position) {
  return generic::uniform<T>(key, index, position);
}

template <typename T>
MOBULA_INLINE T normal(uint64_t key, uint64_t index, uint64_t position) {
  return generic::normal<T>(key, index, position);
}

template <typename T>
MOBULA_INLINE T exponential(uint64_t key, uint64_t index, uint64_t position) {
  return generic::exponential<T>(key, index, position);
}

MOBULA_INLINE double gamma(uint64_t key, uint64_t index, uint64_t position, double shape) {
  return generic::gamma(key, index, position, shape);
}

MOBULA_INLINE double beta(uint64_t key, uint64_t index, uint64_t position, double a, double b) {
  return generic::beta(key, index, position, a, b);
}

MOBULA_INLINE double gamma_log_slope(uint64_t key, uint64_t index, uint64_t position,
                                     double shape) {
  return generic::gamma_log_slope(key, index, position, shape);
}

MOBULA_INLINE int64_t poisson(uint64_t key, uint64_t index, uint64_t position, double rate) {
  return generic::poisson(key, index, position, rate);
}

}  // namespace mobula_ops::random_draws

#endif  // MOBULA_RANDOM_DRAWS_H_
