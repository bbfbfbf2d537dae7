// sinh and cosh, and the inverses of those and of tanh.
#ifndef MOBULA_LANES_MATH_HYPERBOLIC_H_
#define MOBULA_LANES_MATH_HYPERBOLIC_H_

#include "exponential.h"
#include "logarithm.h"

namespace mobula_ops::lanes {

// exp(a) / 2 for a non-negative a. It stays finite a little longer than exp(a) does.
template <typename T>
MOBULA_INLINE Lanes<T> half_exp(Lanes<T> a) {
  using namespace numerics;
  auto reduced = reduce_for_exp<2 * kBias<T>>(smaller(a, Lanes<T>(kExpOverflow<T> + 1)));
  reduced.exponent -= 1;
  reduced.n -= 1;
  return scale(reduced_exp(reduced), reduced);
}

template <typename T>
MOBULA_INLINE Lanes<T> cosh(Lanes<T> x) {
  const Lanes<T> rising = half_exp(abs(x));
  return rising + T(0.25) / rising;
}

template <typename T>
MOBULA_INLINE Lanes<T> sinh(Lanes<T> x) {
  // Near zero, the two exponentials would cancel.
  const Lanes<T> a = abs(x), z = a * a, rising = half_exp(a);
  return copysign(
      select(a < 1, mul_add(a * z, numerics::sinh_poly(z), a), rising - T(0.25) / rising), x);
}

// log(1 + excess), where 1 + excess approaches 2 a. For a large a, `excess` may have overflowed.
template <typename T>
MOBULA_INLINE Lanes<T> log_of_about_twice(Lanes<T> a, Lanes<T> excess) {
  const Mask is_large = a > 1 / numerics::Limits<T>::epsilon();
  const Lanes<T> result = log1p(select(is_large, a, excess));
  return select(is_large, result + T(0x1.62e42fefa39efp-1), result);
}

template <typename T>
MOBULA_INLINE Lanes<T> asinh(Lanes<T> x) {
  const Lanes<T> a = abs(x);
  return copysign(log_of_about_twice(a, a + a * a / (1 + sqrt(mul_add(a, a, 1)))), x);
}

template <typename T>
MOBULA_INLINE Lanes<T> acosh(Lanes<T> x) {
  const Lanes<T> t = select(x < 1, Lanes<T>(numerics::kNaN<T>), x - 1);
  return log_of_about_twice(x, t + sqrt(mul_add(t, t, 2 * t)));
}

template <typename T>
MOBULA_INLINE Lanes<T> atanh(Lanes<T> x) {
  const Lanes<T> a = abs(x);
  return copysign(T(0.5) * log1p(2 * a / (1 - a)), x);
}

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_MATH_HYPERBOLIC_H_
