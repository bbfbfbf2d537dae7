// The gamma and beta distributions, and the derivatives of their draws by their parameters.
#ifndef MOBULA_RANDOM_GAMMA_H_
#define MOBULA_RANDOM_GAMMA_H_

#include "reals.h"

namespace mobula_ops::random_draws::generic {

// Marsaglia and Tsang's method (2000), for a shape of at least 1.
template <typename U, typename Real>
MOBULA_INLINE Real large_gamma(U key, U index, U position, Real shape) {
  const Real d = shape - 1.0 / 3, c = 1 / sqrt(9 * d);
  Real root = 1;  // The cube root of the result over d.
  Flag<U> pending = true;
  for (int attempt = 0; attempt < kMostAttempts && any(pending); ++attempt) {
    const auto block = philox(key, index, position + attempt * kNextBlock);
    const Real x = box_muller<double>(block), t = c * x;
    const Real u = (cast<double>(block.d) + 0.5) * 0x1p-32;
    const Flag<U> possible = pending & (t > -1);
    Flag<U> accepted = possible & (u < 1 - 0.0331 * (x * x) * (x * x));
    if (any(possible & !accepted)) {
      // The exact test is written in powers of t, so that little cancels when the shape is large.
      const Real limit = x * x / 2 + d * (3 * (log1p(t) - t) - t * t * (3 + t));
      accepted = accepted | (possible & (log(u) < limit));
    }
    root = select(accepted, 1 + t, root);
    pending = pending & !accepted;
  }
  return d * root * root * root;
}

// A gamma number is `scale * exp(boost / shape)`. Kept in two parts, it cannot underflow.
template <typename Real>
struct Gamma {
  Real shape, scale, boost;

  MOBULA_INLINE Real value() const { return any(boost != 0) ? scale * exp(boost / shape) : scale; }
};

template <typename U, typename Real>
MOBULA_INLINE Gamma<Real> gamma_parts(U key, U index, U position, Real shape) {
  const auto is_small = shape < 1;
  Real boost = 0;
  if (any(is_small)) {
    boost = select(is_small, log_of_uniform<double>(philox(key, index, position)), boost);
  }
  const Real large_shape = select(is_small, shape + 1, shape);
  return {shape, large_gamma(key, index, position + kNextBlock, large_shape), boost};
}

template <typename Real>
MOBULA_INLINE Real digamma(Real x) {
  Real below = 0;
  for (auto is_small = x < 10; any(is_small); is_small = x < 10) {
    below = select(is_small, below + 1 / x, below);
    x = select(is_small, x + 1, x);
  }
  const Real s = 1 / (x * x);
  const Real series = 1.0 / 12 - s * (1.0 / 120 - s * (1.0 / 252 - s * (1.0 / 240 - s / 132)));
  return log(x) - 0.5 / x - s * series - below;
}

// `log_slope`, for a positive shape a.
template <typename Real>
MOBULA_INLINE Real slope_by_series(Real a, Real x, Real log_x) {
  // The distribution function is x^a exp(-x) / a! times the sum of x^k / ((a + 1) ... (a + k)).
  Real term = 1, sum = 1, harmonic = 0, sum_slope = 0;
  Flag<Real> pending = true;
  for (Real next = a + 1; any(pending); next += 1) {
    term = select(pending, term * (x / next), Real(0)), harmonic += 1 / next;
    sum += term, sum_slope -= term * harmonic;
    pending = term > sum * 1e-17;
  }
  return -(sum * (log_x - digamma(a + 1)) + sum_slope) / a;
}

// The implicit derivative of log(x) by the shape: how x must move to keep its quantile. See
// "Implicit reparameterization gradients" by Figurnov, Mohamed and Mnih (2018).
template <typename Real>
MOBULA_INLINE Real log_slope(const Gamma<Real>& draw) {
  const Real a = draw.shape, x = draw.value();
  const Flag<Real> is_huge = a > 1e4, is_moderate = (a > 0) & !is_huge;
  Real slope = __builtin_nan("");
  if (any(is_huge)) {  // The series would be long, and this expansion is good to 1e-6.
    const Real t = (x - a) / a;
    slope = select(is_huge, select(t == 0, Real(1), log1p(t) / t) * (1 + 1 / (6 * a)) / a, slope);
  }
  if (any(is_moderate)) {
    // The other lanes get numbers for which the loops end at once.
    const Real own_a = select(is_moderate, a, Real(10)), own_x = select(is_moderate, x, Real(0));
    const Real log_x = log(draw.scale) + draw.boost / a;
    slope = select(is_moderate, slope_by_series(own_a, own_x, log_x), slope);
  }
  return slope;
}

template <typename U>
MOBULA_INLINE Like<U, double> gamma(U key, U index, U position, Like<U, double> shape) {
  return gamma_parts(key, index, position, shape).value();
}

// x / (x + y) for two gamma numbers, which take this position and the next.
template <typename U>
MOBULA_INLINE Like<U, double> beta(U key, U index, U position, Like<U, double> a,
                                   Like<U, double> b) {
  const auto x = gamma_parts(key, index, position, a), y = gamma_parts(key, index, position + 1, b);
  auto ratio = y.scale / x.scale;
  // A lane with no small shape has no boost, so its factor is exactly 1.
  if (const auto least = min(a, b); any(least < 1)) {
    ratio *= exp((y.boost * (least / b) - x.boost * (least / a)) / least);
  }
  return 1 / (1 + ratio);
}

// A derived gradient makes the slopes of both `gamma` and `beta` from this.
template <typename U>
MOBULA_INLINE Like<U, double> gamma_log_slope(U key, U index, U position, Like<U, double> shape) {
  return log_slope(gamma_parts(key, index, position, shape));
}

}  // namespace mobula_ops::random_draws::generic

#endif  // MOBULA_RANDOM_GAMMA_H_
