// The logarithms.
#ifndef MOBULA_LANES_MATH_LOGARITHM_H_
#define MOBULA_LANES_MATH_LOGARITHM_H_

#include "../../math/logarithm.h"
#include "tabulated.h"

namespace mobula_ops::lanes {

#if MOBULA_VECTOR_BYTES == 64
// This takes any x. For zero and infinity n is infinite, and below zero m is NaN.
template <typename T>
MOBULA_INLINE numerics::LogArgument<Lanes<T>> reduce_for_log(Lanes<T> x) {
  const Lanes<T> n = exponent_of(x), m = significand_of(x);
  const Mask is_high = m > T(0x1.6a09e667f3bcdp0);
  return {0, select(is_high, n + 1, n), select(is_high, m * T(0.5), m)};
}
#endif

// The long way to `logarithm`, which also takes subnormals and special values.
template <typename T, typename Finish>
__attribute__((noinline)) Lanes<T> any_logarithm(Lanes<T> x, Finish finish) {
  const auto reduced = numerics::reduce_for_log(x);
  return numerics::with_log_limits(x, finish(reduced.n, reduced.m - 1));
}

// Writes x as 2^n (1 + f), and returns finish(n, f), which is its logarithm to some base.
template <typename T, typename Finish>
MOBULA_INLINE Lanes<T> logarithm(Lanes<T> x, Finish finish) {
#if MOBULA_VECTOR_BYTES == 64
  const auto reduced = reduce_for_log(x);
  return finish(reduced.n, reduced.m - 1);
#else
  const auto reduced = numerics::reduce_normal_for_log(x);
  const Mask is_ordinary = (x >= numerics::Limits<T>::min()) & (x < numerics::kInfinity<T>);
  return except(!is_ordinary, finish(reduced.n, reduced.m - 1), any_logarithm<T, Finish>, x,
                finish);
#endif
}

template <typename T>
MOBULA_INLINE Lanes<T> log(Lanes<T> x) {
#if MOBULA_LANES_TABLE_SIZE >= 32
  if constexpr (sizeof(T) == 4) {
    const LogTerms terms = log_terms(x);
    return terms.large + (terms.f + terms.small);
  }
#endif
  return logarithm(x, [](Lanes<T> n, Lanes<T> f)
                          __attribute__((always_inline)) { return numerics::reduced_log(n, f); });
}

template <typename T>
MOBULA_INLINE Lanes<T> log2(Lanes<T> x) {
  return logarithm(x, [](Lanes<T> n, Lanes<T> f) __attribute__((always_inline)) {
    return mul_add(numerics::reduced_log(Lanes<T>(0), f), 0x1.71547652b82fep0, n);
  });
}

template <typename T>
MOBULA_INLINE Lanes<T> log10(Lanes<T> x) {
  return logarithm(x, [](Lanes<T> n, Lanes<T> f) __attribute__((always_inline)) {
    // log10(2) in two parts. The first is short enough that its product with n is exact.
    constexpr T high = 0x1.344p-2, low = 0x1.3509f79fef312p-18;
    const Lanes<T> natural = numerics::reduced_log(Lanes<T>(0), f);
    return mul_add(n, high, mul_add(natural, 0x1.bcb7b1526e50ep-2, n * low));
  });
}

template <typename T>
MOBULA_INLINE Lanes<T> log1p(Lanes<T> x) {
  return numerics::log1p(x);
}

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_MATH_LOGARITHM_H_
