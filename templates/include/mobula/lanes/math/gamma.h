// The logarithm of the gamma function.
#ifndef MOBULA_LANES_MATH_GAMMA_H_
#define MOBULA_LANES_MATH_GAMMA_H_

#include "coefficients.h"
#include "logarithm.h"

namespace mobula_ops::lanes {

// Below 8, gamma(x + 1) = x gamma(x) leads to within 1/2 of a root of lgamma, at 1 or at 2. From
// there up, Stirling's series is accurate. All ranges share one call of log.
template <typename T>
__attribute__((noinline)) Lanes<T> lgamma(Lanes<T> x) {
  const Lanes<T> n = rint(x), t = x - n;
  const Mask is_large = x >= 8;
  Lanes<T> product = select(is_large | (n == 0), x, Lanes<T>(1));
  for (int k = 2; k < 8; ++k) product = select((n > k) & !is_large, product * (t + k), product);
  const Lanes<T> logarithm = log(product);

  const Lanes<T> slope =
      select(n < 2, numerics::lgamma_near_one_poly(t), numerics::lgamma_near_two_poly(t));
  const Lanes<T> if_small = mul_add(t, slope, select(n == 0, -logarithm, logarithm));

  // The constant is (log(2 pi) - 1) / 2.
  const Lanes<T> inverse = 1 / x;
  const Lanes<T> rest =
      mul_add(inverse, numerics::stirling_poly(inverse * inverse), 0x1.acfe390c97d69p-2);
  const Lanes<T> if_large = mul_add(x - T(0.5), logarithm - 1, rest);
  return except(x < 0, select(is_large, if_large, if_small), library_lgamma<T>, x);
}

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_MATH_GAMMA_H_
