// The derivatives of the functions in <cmath>. A formula can call these, and those of mobula::math,
// with `std::` or with no prefix. Either way it gets mobula::math's vectorising version if there is
// one.
#ifndef MOBULA_ELEMENTWISE_CMATH_H_
#define MOBULA_ELEMENTWISE_CMATH_H_

#include <algorithm>
#include <cmath>

#include "functions.h"

#undef MOBULA_PLAIN_FUNCTIONS
// clang-format off
#define MOBULA_PLAIN_FUNCTIONS                                                                  \
  MOBULA_MATH_FUNCTIONS, std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atan2,   \
      std::atanh, std::cbrt, std::cosh, std::erfc, std::exp2, std::fmod, std::hypot, std::log10, \
      std::log2, std::sinh, std::tan
// clang-format on

namespace mobula_ops::mobula_detail::dual {

MOBULA_DUAL_FUNCTION(exp2, times(Real<V>(0.6931471805599453) * y, d))
MOBULA_DUAL_FUNCTION(log2, over(d, Real<V>(0.6931471805599453) * u))
MOBULA_DUAL_FUNCTION(log10, over(d, Real<V>(2.302585092994046) * u))
MOBULA_DUAL_FUNCTION(cbrt, over(d, 3 * y * y))
MOBULA_DUAL_FUNCTION(erfc, times(Real<V>(-1.1283791670955126) * exp(-u * u), d))
MOBULA_DUAL_FUNCTION(tan, times(1 + y * y, d))
MOBULA_DUAL_FUNCTION(sinh, times(cosh(u), d))
MOBULA_DUAL_FUNCTION(cosh, times(sinh(u), d))
MOBULA_DUAL_FUNCTION(asin, over(d, sqrt((1 - u) * (1 + u))))
MOBULA_DUAL_FUNCTION(acos, over(d, -sqrt((1 - u) * (1 + u))))
MOBULA_DUAL_FUNCTION(atan, times(1 / (1 + u * u), d))
MOBULA_DUAL_FUNCTION(asinh, over(d, hypot(u, V(1))))
MOBULA_DUAL_FUNCTION(acosh, over(d, sqrt(u - 1) * sqrt(u + 1)))
MOBULA_DUAL_FUNCTION(atanh, over(d, (1 - u) * (1 + u)))

// For functions that are piecewise constant, and so have no derivative to carry.
#define MOBULA_DUAL_STEPS(result, name)            \
  template <typename V, int N>                     \
  MOBULA_INLINE result name(const Dual<V, N>& x) { \
    return std::name(real(x));                     \
  }
MOBULA_DUAL_STEPS(MOBULA_DUAL, floor)
MOBULA_DUAL_STEPS(MOBULA_DUAL, ceil)
MOBULA_DUAL_STEPS(MOBULA_DUAL, trunc)
MOBULA_DUAL_STEPS(MOBULA_DUAL, round)
MOBULA_DUAL_STEPS(MOBULA_DUAL, rint)
MOBULA_DUAL_STEPS(MOBULA_DUAL, nearbyint)
MOBULA_DUAL_STEPS(bool, isnan)
MOBULA_DUAL_STEPS(bool, isinf)
MOBULA_DUAL_STEPS(bool, isfinite)
MOBULA_DUAL_STEPS(bool, signbit)
#undef MOBULA_DUAL_STEPS

template <typename V, int N>
MOBULA_INLINE Dual<V, N> fabs(const Dual<V, N>& x) {
  return abs(x);
}

MOBULA_DUAL_BINARY(, MOBULA_DUAL, hypot) {
  MOBULA_PLAIN_FUNCTIONS;
  const V length = hypot(x.value, y.value);
  return {length, [&](int k) MOBULA_INLINE_LAMBDA {
            return times(choose(length == 0, V(0), x.value / length), x.slopes[k]) +
                   times(choose(length == 0, V(0), y.value / length), y.slopes[k]);
          }};
}

MOBULA_DUAL_BINARY(, MOBULA_DUAL, atan2) {
  MOBULA_PLAIN_FUNCTIONS;
  return {atan2(x.value, y.value), [&](int k) MOBULA_INLINE_LAMBDA {
            const V length = hypot(x.value, y.value);
            const V turn = times(y.value, x.slopes[k]) - times(x.value, y.slopes[k]);
            return over(over(without_overflow(!is_finite(real(length)), turn), length), length);
          }};
}

MOBULA_DUAL_BINARY(, MOBULA_DUAL, fmod) {
  MOBULA_PLAIN_FUNCTIONS;
  const V rest = fmod(x.value, y.value);
  const V count = std::rint((real(x) - real(rest)) / real(y));
  return {rest,
          [&](int k) MOBULA_INLINE_LAMBDA { return x.slopes[k] - times(count, y.slopes[k]); }};
}

MOBULA_DUAL_BINARY(, MOBULA_DUAL, copysign) {
  return choose(std::signbit(real(x)) == std::signbit(real(y)), x, -x);
}

MOBULA_DUAL_BINARY(, MOBULA_DUAL, fmax) { return winner((x > y) | (y != y), x, y); }
MOBULA_DUAL_BINARY(, MOBULA_DUAL, fmin) { return winner((x < y) | (y != y), x, y); }

// As in PyTorch, x keeps its whole gradient at the bounds.
template <typename V, int N>
MOBULA_INLINE Dual<V, N> clamp(const Dual<V, N>& x, const Dual<V, N>& low, const Dual<V, N>& high) {
  return choose(x < low, low, choose(high < x, high, x));
}
template <typename V, int N, typename Low, typename High>
MOBULA_INLINE Dual<V, N> clamp(const Dual<V, N>& x, Low low, High high) {
  return clamp(x, Dual<V, N>(low), Dual<V, N>(high));
}

}  // namespace mobula_ops::mobula_detail::dual

// clang-format off
namespace std {
using mobula_dual::abs, mobula_dual::acos, mobula_dual::acosh, mobula_dual::asin,
    mobula_dual::asinh, mobula_dual::atan, mobula_dual::atan2, mobula_dual::atanh,
    mobula_dual::cbrt, mobula_dual::ceil, mobula_dual::clamp, mobula_dual::copysign,
    mobula_dual::cos, mobula_dual::cosh, mobula_dual::erf, mobula_dual::erfc, mobula_dual::exp,
    mobula_dual::exp2, mobula_dual::expm1, mobula_dual::fabs, mobula_dual::floor, mobula_dual::fmax,
    mobula_dual::fmin, mobula_dual::fmod, mobula_dual::hypot, mobula_dual::isfinite,
    mobula_dual::isinf, mobula_dual::isnan, mobula_dual::log, mobula_dual::log10,
    mobula_dual::log1p, mobula_dual::log2, mobula_dual::max, mobula_dual::min,
    mobula_dual::nearbyint, mobula_dual::pow, mobula_dual::rint, mobula_dual::round,
    mobula_dual::signbit, mobula_dual::sin, mobula_dual::sinh, mobula_dual::sqrt, mobula_dual::tan,
    mobula_dual::tanh, mobula_dual::trunc;
}  // namespace std
// clang-format on

#endif  // MOBULA_ELEMENTWISE_CMATH_H_
