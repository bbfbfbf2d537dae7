// exp, and the functions built on it.
#ifndef MOBULA_LANES_MATH_EXPONENTIAL_H_
#define MOBULA_LANES_MATH_EXPONENTIAL_H_

#include "../../math/exponential.h"
#include "tabulated.h"

namespace mobula_ops::lanes {

#if MOBULA_VECTOR_BYTES == 64
template <typename T>
MOBULA_INLINE Lanes<T> scale(Lanes<T> x, numerics::ExpArgument<Lanes<T>> by) {
  return scaled(x, by.n);
}
#endif

#define MOBULA_SHARED(name)                 \
  template <typename T>                     \
  MOBULA_INLINE Lanes<T> name(Lanes<T> x) { \
    return numerics::name(x);               \
  }
MOBULA_SHARED(exp)
MOBULA_SHARED(expm1)
MOBULA_SHARED(sigmoid)
MOBULA_SHARED(tanh)
#undef MOBULA_SHARED

template <typename T>
MOBULA_INLINE Lanes<T> erf(Lanes<T> x) {
  if constexpr (sizeof(T) == 4 && MOBULA_LANES_TABLE_SIZE >= 32) {
    return tabulated_erf(x);
  } else {
    return numerics::erf(x);
  }
}

template <typename T>
MOBULA_INLINE Lanes<T> exp2(Lanes<T> x) {
  using namespace numerics;
  constexpr T rounder = kRounder<T> + 2 * kBias<T>;
  const Lanes<T> limited = clamp(x, by_type<T>(-151, -1076), kBias<T> + 1);
  const Lanes<T> shifted = limited + rounder, n = shifted - rounder, r = limited - n;
  const ExpArgument<Lanes<T>> reduced = {to_bits(shifted), n, r * kLn2High<T>, r * kLn2Low<T>};
  return scale(reduced_exp(reduced), reduced);
}

// erfc(|x|) = exp(-x^2) g / (1 + 2 |x|), where g stays between 1 and 1.3.
template <typename T>
MOBULA_INLINE Lanes<T> erfc(Lanes<T> x) {
  using namespace numerics;
  constexpr T centre = by_type<T>(2, 4);
  // The fit ends where erfc rounds to 0.
  const Lanes<T> a = smaller(abs(x), Lanes<T>(by_type<T>(10.2f, 27.3)));
  const Lanes<T> ratio = (1 + erfc_poly((a - centre) / (a + centre))) / (1 + 2 * a);
  // exp would magnify the rounding error of the square by hundreds.
  const Pair<Lanes<T>> square = exact_product(a, a);
  auto reduced = reduce_for_exp<2 * kBias<T>>(-square.high);
  reduced.tail -= square.low;
  const Lanes<T> result = scale(mul_add(reduced_expm1(reduced), ratio, ratio), reduced);
  return select(x < 0, 2 - result, result);
}

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_MATH_EXPONENTIAL_H_
