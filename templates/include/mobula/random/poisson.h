// The Poisson distribution.
#ifndef MOBULA_RANDOM_POISSON_H_
#define MOBULA_RANDOM_POISSON_H_

#include "reals.h"

namespace mobula_ops::random_draws::generic {

// Whether `height` is at most the chance of a count, in the lanes that are `wanted`.
//
// That chance is exp(rest + power log1p(growth)) / divisor. A small count has its factorial as the
// divisor. For a large one, Stirling's series keeps large terms from cancelling. With one form for
// both, mixed lanes need only two logarithms.
template <typename Real>
MOBULA_INLINE auto is_under_chance(Real height, Real count, Real rate, Flag<Real> wanted) {
  const Real excess = count - rate, inverse = 1 / count, square = inverse * inverse;
  const Real series = inverse * (1.0 / 12 - square * (1.0 / 360 - square * (1.0 / 1260)));
  Real rest = excess - series, power = -count, growth = excess / rate;
  Real divisor = sqrt(6.283185307179586 * count);
  if (const Flag<Real> is_small = wanted & (count < 16); any(is_small)) {
    Real factorial = 1;
    for (int k = 2; k < 16; ++k) factorial = select(count >= k, factorial * k, factorial);
    rest = select(is_small, -rate, rest), power = select(is_small, count, power);
    growth = select(is_small, rate - 1, growth), divisor = select(is_small, factorial, divisor);
  }
  return wanted & (log(height * divisor) <= rest + power * log1p(growth));
}

// Hoermann's transformed rejection, PTRS (1993), for a rate from 10 to 1e18. A lane that is not
// `pending` gets 0.
template <typename U, typename Real>
MOBULA_INLINE Real large_poisson(U key, U index, U position, Real rate, Flag<U> pending) {
  const Real b = 0.931 + 2.53 * sqrt(rate), a = -0.059 + 0.02483 * b;
  const Real surely_below = 0.9277 - 3.6224 / (b - 2), peak = 1.1239 + 1.1328 / (b - 3.4);
  Real result = 0;
  for (int attempt = 0; attempt < kMostAttempts && any(pending); ++attempt) {
    const auto block = philox(key, index, position + attempt * kNextBlock);
    const Real u = fraction<double>(block.a, block.b) - 0.5, v = fraction<double>(block.c, block.d);
    const Real edge = 0.5 - abs(u), count = floor((2 * a / edge + b) * u + rate + 0.43);
    const Flag<U> possible = pending & (count >= 0) & (count < 0x1p62);
    Flag<U> accepted = possible & (edge >= 0.07) & (v <= surely_below);
    const Flag<U> unsure = possible & !accepted & ((edge >= 0.013) | (v <= edge));
    if (any(unsure)) {
      const Real height = v * peak * (edge * edge) / (a + b * (edge * edge));
      accepted = accepted | is_under_chance(height, count, rate, unsure);
    }
    result = select(accepted, count, result);
    pending = pending & !accepted;
  }
  return result;
}

// Adds up the chances of 0, 1, 2, ... until they pass a uniform number, or stop growing.
template <typename U, typename Real>
MOBULA_INLINE Real small_poisson(U key, U index, U position, Real rate) {
  const Real u = uniform<double>(key, index, position);
  Real chance = exp(-rate), total = chance, count = 0;
  Flag<U> pending = true;
  for (double next = 1;; ++next) {
    pending = pending & (total <= u) & (total + chance > total);
    if (!any(pending)) return count;
    count = select(pending, Real(next), count);
    chance *= rate * (1 / next);
    total += chance;
  }
}

template <typename U>
MOBULA_INLINE Like<U, int64_t> poisson(U key, U index, U position, Like<U, double> rate) {
  using Real = Like<U, double>;
  const auto is_large = rate >= 10;
  // Each method gives 0 in the other's lanes.
  Real count = 0;
  if (any(!is_large)) count = small_poisson(key, index, position, select(is_large, Real(0), rate));
  if (any(is_large)) count += large_poisson(key, index, position, rate, is_large);
  return cast<int64_t>(count);
}

}  // namespace mobula_ops::random_draws::generic

#endif  // MOBULA_RANDOM_POISSON_H_
