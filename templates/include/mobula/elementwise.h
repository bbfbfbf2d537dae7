// What the kernels of mobula.elementwise are made of. It is included before the formula.
#ifndef MOBULA_ELEMENTWISE_H_
#define MOBULA_ELEMENTWISE_H_

#include "../mobula_op.h"
#include "elementwise/functions.h"
#include "elementwise/loop.h"
#ifdef MOBULA_WITH_MATH
#include "elementwise/cmath.h"
#endif

namespace mobula_ops::mobula_detail::elementwise {

using dual::Dual;

// One level of Dual for each derivative that has been taken before.
template <typename V, int Order>
struct Nesting {
  using type = Dual<typename Nesting<V, Order - 1>::type, 1>;
};
template <typename V>
struct Nesting<V, 0> {
  using type = V;
};

// An argument. `Levels` has a bit for each of those derivatives that is by this argument.
template <typename D, uint64_t Levels>
MOBULA_INLINE D nested(dual::Real<D> value) {
  if constexpr (dual::kIsDual<D>) {
    using V = decltype(D::value);
    return D(nested<V, Levels / 2>(value),
             [](int) MOBULA_INLINE_LAMBDA { return Levels % 2 ? V(1) : V(-0.0f); });
  } else {
    return value;
  }
}

// `Direction` is its place among the inputs whose gradients are wanted now, or -1.
template <typename D, uint64_t Levels, int Direction>
MOBULA_INLINE D variable(dual::Real<D> value) {
  using V = decltype(D::value);
  return D(nested<V, Levels>(value),
           [](int k) MOBULA_INLINE_LAMBDA { return k == Direction ? V(1) : V(-0.0f); });
}

// The derivative by all levels.
template <typename V>
MOBULA_INLINE dual::Real<V> highest(const V& y) {
  if constexpr (dual::kIsDual<V>) {
    return highest(y.slopes[0]);
  } else {
    return y;
  }
}

// Adding zero gives a vanished gradient the usual sign.
template <int Direction, typename D>
MOBULA_INLINE dual::Real<D> gradient(const D& y, dual::Real<D> out_gradient) {
  return dual::times(highest(y.slopes[Direction]), out_gradient) + 0;
}

}  // namespace mobula_ops::mobula_detail::elementwise

#endif  // MOBULA_ELEMENTWISE_H_
