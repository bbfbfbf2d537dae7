// The Poisson distribution.
#ifndef MOBULA_RANDOM_POISSON_H_
#define MOBULA_RANDOM_POISSON_H_

#include "reals.h"

namespace mobula_ops::random_draws {

// The logarithm of the chance of a count. Stirling's series keeps large terms from cancelling.
MOBULA_INLINE double log_poisson_chance(double count, double rate) {
  if (count < 16) {
    double factorial = 1;
    for (int k = 2; k <= count; ++k) factorial *= k;
    return count * math::log(rate) - rate - math::log(factorial);
  }
  const double excess = count - rate, inverse = 1 / count, square = inverse * inverse;
  const double series = inverse * (1.0 / 12 - square * (1.0 / 360 - square * (1.0 / 1260)));
  return excess - count * math::log1p(excess / rate) - series -
         0.5 * math::log(6.283185307179586 * count);
}

// Hoermann's transformed rejection, PTRS (1993), for a rate from 10 to 1e18.
MOBULA_INLINE int64_t large_poisson(uint64_t key, uint64_t index, uint64_t position, double rate) {
  const double b = 0.931 + 2.53 * math::sqrt(rate), a = -0.059 + 0.02483 * b;
  const double surely_below = 0.9277 - 3.6224 / (b - 2);
  for (int attempt = 0; attempt < kMostAttempts; ++attempt, position += kNextBlock) {
    const Block block = philox(key, index, position);
    const double u = fraction<double>(block) - 0.5, v = fraction<double>({block.c, block.d, 0, 0});
    const double edge = 0.5 - math::abs(u), point = (2 * a / edge + b) * u + rate + 0.43;
    if (!(point >= 0 && point < 0x1p62)) continue;
    const int64_t count = int64_t(point);
    if (edge >= 0.07 && v <= surely_below) return count;
    if (edge < 0.013 && v > edge) continue;
    const double height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b);
    if (math::log(height) <= log_poisson_chance(double(count), rate)) return count;
  }
  return 0;
}

MOBULA_INLINE int64_t poisson(uint64_t key, uint64_t index, uint64_t position, double rate) {
  if (rate >= 10) return large_poisson(key, index, position, rate);
  // Adds up the chances of 0, 1, 2, ... until they pass a uniform number, or stop growing.
  const double u = fraction<double>(philox(key, index, position));
  double chance = math::exp(-rate), total = chance;
  int count = 0;
  while (total <= u && total + chance > total) {
    chance *= rate / ++count;
    total += chance;
  }
  return count;
}

}  // namespace mobula_ops::random_draws

#endif  // MOBULA_RANDOM_POISSON_H_
