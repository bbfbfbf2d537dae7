// The derivatives of mobula::math.
#ifndef MOBULA_ELEMENTWISE_FUNCTIONS_H_
#define MOBULA_ELEMENTWISE_FUNCTIONS_H_

#include "dual.h"

namespace mobula_ops::mobula_detail::dual {

// Makes the functions on plain numbers visible beside those on Duals, so that one rule works
// whether its operands are numbers or, for a higher derivative, Duals.
#define MOBULA_MATH_FUNCTIONS                                                            \
  using math::abs, math::cos, math::erf, math::exp, math::expm1, math::log, math::log1p, \
      math::pow, math::rsqrt, math::sigmoid, math::sin, math::sqrt, math::tanh
// clang-format on
#define MOBULA_PLAIN_FUNCTIONS MOBULA_MATH_FUNCTIONS

// Defines a function of one Dual. In the expression `slope`, u is the argument's value, y is the
// result's value, and d is the argument's slope.
#define MOBULA_DUAL_FUNCTION(name, slope)              \
  template <typename V, int N>                         \
  MOBULA_INLINE Dual<V, N> name(const Dual<V, N>& x) { \
    MOBULA_PLAIN_FUNCTIONS;                            \
    const V u = x.value, y = name(u);                  \
    return {y, [&](int k) MOBULA_INLINE_LAMBDA {       \
              const V d = x.slopes[k];                 \
              return V(slope);                         \
            }};                                        \
  }

MOBULA_DUAL_FUNCTION(exp, times(y, d))
MOBULA_DUAL_FUNCTION(expm1, times(exp(u), d))
MOBULA_DUAL_FUNCTION(log, over(d, u))
MOBULA_DUAL_FUNCTION(log1p, over(d, 1 + u))
MOBULA_DUAL_FUNCTION(sqrt, over(d, 2 * y))
MOBULA_DUAL_FUNCTION(rsqrt, over(times(y, d), -2 * u))
MOBULA_DUAL_FUNCTION(sigmoid, times(y * (1 - y), d))
MOBULA_DUAL_FUNCTION(tanh, times(1 - y * y, d))
MOBULA_DUAL_FUNCTION(erf, times(Real<V>(1.1283791670955126) * exp(-u * u), d))
MOBULA_DUAL_FUNCTION(sin, times(cos(u), d))
MOBULA_DUAL_FUNCTION(cos, times(-sin(u), d))
MOBULA_DUAL_FUNCTION(abs, choose(u == 0, V(0), choose(u < 0, -d, d)))

MOBULA_DUAL_BINARY(, MOBULA_DUAL, pow) {
  MOBULA_PLAIN_FUNCTIONS;
  const V power = pow(x.value, y.value);
  return {power, [&](int k) MOBULA_INLINE_LAMBDA {
            // times() gives zero when an argument is zero. That is needed here, because x^0 and 0^y
            // are constants.
            const V by_base = times(pow(x.value, y.value - 1), y.value);
            const V by_exponent = choose((x == 0) & (y == 0), V(0), times(log(x.value), power));
            // In a root of what has overflowed, by_base is zero but the derivative is unknown.
            const bool is_unknown = (by_base == 0) & !is_finite(real(power));
            return choose(is_unknown, by_base * x.slopes[k], times(by_base, x.slopes[k])) +
                   times(by_exponent, y.slopes[k]);
          }};
}

// Returns x or y, for min and max. At a tie, each gets half of the gradient, which makes the
// gradient of max(x, 0) + log1p(exp(-abs(x))) correct at zero.
template <typename V, int N>
MOBULA_INLINE Dual<V, N> winner(bool is_first, const Dual<V, N>& x, const Dual<V, N>& y) {
  const Dual<V, N> middle = 0.5f * x + 0.5f * y, chosen = choose(is_first, x, y);
  return with_real(choose(x == y, middle, chosen), real(chosen));
}

MOBULA_DUAL_BINARY(, MOBULA_DUAL, max) { return winner((x > y) | (x != x), x, y); }
MOBULA_DUAL_BINARY(, MOBULA_DUAL, min) { return winner((x < y) | (x != x), x, y); }
}  // namespace mobula_ops::mobula_detail::dual

namespace mobula_dual = mobula_ops::mobula_detail::dual;

// clang-format off
namespace mobula_ops::math {
using mobula_dual::abs, mobula_dual::cos, mobula_dual::erf, mobula_dual::exp, mobula_dual::expm1,
    mobula_dual::log, mobula_dual::log1p, mobula_dual::pow, mobula_dual::rsqrt,
    mobula_dual::sigmoid, mobula_dual::sin, mobula_dual::sqrt, mobula_dual::tanh,
    mobula_dual::max, mobula_dual::min;
// clang-format on

template <typename V, int N>
MOBULA_INLINE mobula_dual::Dual<V, N> stop_gradient(const mobula_dual::Dual<V, N>& x) {
  return real(x);
}

}  // namespace mobula_ops::math

#endif  // MOBULA_ELEMENTWISE_FUNCTIONS_H_
