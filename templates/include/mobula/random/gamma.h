// The gamma and beta distributions, and the derivatives of their draws by their parameters.
#ifndef MOBULA_RANDOM_GAMMA_H_
#define MOBULA_RANDOM_GAMMA_H_

#include "reals.h"

namespace mobula_ops::random_draws {

// Marsaglia and Tsang's method (2000), for a shape of at least 1.
MOBULA_INLINE double large_gamma(uint64_t key, uint64_t index, uint64_t position, double shape) {
  const double d = shape - 1.0 / 3, c = 1 / math::sqrt(9 * d);
  for (int attempt = 0; attempt < kMostAttempts; ++attempt, position += kNextBlock) {
    const Block block = philox(key, index, position);
    const double x = box_muller<double>(block), t = c * x, u = (block.d + 0.5) * 0x1p-32;
    if (t <= -1) continue;
    // The exact test is written in powers of t, so that little cancels when the shape is large.
    if (u < 1 - 0.0331 * (x * x) * (x * x) ||
        math::log(u) < x * x / 2 + d * (3 * (math::log1p(t) - t) - t * t * (3 + t))) {
      return d * (1 + t) * (1 + t) * (1 + t);
    }
  }
  return d;
}

// A gamma number is `scale * exp(boost / shape)`. Kept in two parts, it cannot underflow.
struct Gamma {
  double shape, scale, boost;

  MOBULA_INLINE Gamma(uint64_t key, uint64_t index, uint64_t position, double shape)
      : shape(shape),
        scale(large_gamma(key, index, position + kNextBlock, shape + (shape < 1))),
        boost(shape < 1 ? log_of_uniform<double>(philox(key, index, position)) : 0) {}

  MOBULA_INLINE double value() const {
    return boost == 0 ? scale : scale * math::exp(boost / shape);
  }
};

MOBULA_INLINE double digamma(double x) {
  double below = 0;
  for (; x < 10; x += 1) below += 1 / x;
  const double s = 1 / (x * x);
  const double series = 1.0 / 12 - s * (1.0 / 120 - s * (1.0 / 252 - s * (1.0 / 240 - s / 132)));
  return math::log(x) - 0.5 / x - s * series - below;
}

// The implicit derivative of log(x) by the shape: how x must move to keep its quantile. See
// "Implicit reparameterization gradients" by Figurnov, Mohamed and Mnih (2018).
MOBULA_INLINE double log_slope(const Gamma& draw) {
  const double a = draw.shape, x = draw.value();
  if (!(a > 0)) return __builtin_nan("");
  if (a > 1e4) {  // The series below would be long, and this expansion is good to 1e-6.
    const double t = (x - a) / a;
    return (t == 0 ? 1 : math::log1p(t) / t) * (1 + 1 / (6 * a)) / a;
  }
  // The distribution function is x^a exp(-x) / a! times the sum of x^k / ((a + 1) ... (a + k)).
  double term = 1, sum = 1, harmonic = 0, sum_slope = 0;
  for (double next = a + 1; term > sum * 1e-17; next += 1) {
    term *= x / next, harmonic += 1 / next;
    sum += term, sum_slope -= term * harmonic;
  }
  const double log_x = math::log(draw.scale) + draw.boost / a;
  return -(sum * (log_x - digamma(a + 1)) + sum_slope) / a;
}

MOBULA_INLINE double gamma(uint64_t key, uint64_t index, uint64_t position, double shape) {
  return Gamma(key, index, position, shape).value();
}

// x / (x + y) for two gamma numbers, which take this position and the next.
MOBULA_INLINE double beta(uint64_t key, uint64_t index, uint64_t position, double a, double b) {
  const Gamma x(key, index, position, a), y(key, index, position + 1, b);
  double ratio = y.scale / x.scale;
  if (const double least = math::min(a, b); least < 1) {
    ratio *= math::exp((y.boost * (least / b) - x.boost * (least / a)) / least);
  }
  return 1 / (1 + ratio);
}

// A derived gradient makes the slopes of both `gamma` and `beta` from this.
MOBULA_INLINE double gamma_log_slope(uint64_t key, uint64_t index, uint64_t position,
                                     double shape) {
  return log_slope(Gamma(key, index, position, shape));
}

}  // namespace mobula_ops::random_draws

#endif  // MOBULA_RANDOM_GAMMA_H_
