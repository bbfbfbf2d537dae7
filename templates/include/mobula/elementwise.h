// The support code for the kernels that mobula.elementwise generates. It is included before the
// formula. Gradients come from forward-mode differentiation with the dual numbers of dual.h.
#ifndef MOBULA_ELEMENTWISE_H_
#define MOBULA_ELEMENTWISE_H_

#include "../mobula_op.h"
#include "elementwise/functions.h"
#if MOBULA_FOR_GPU
#include "elementwise/gpu_loop.h"
#else
#include "elementwise/loop.h"
#endif
#ifdef MOBULA_WITH_MATH
#include "elementwise/cmath.h"
#endif

namespace mobula_ops::mobula_detail::elementwise {

using dual::Dual;

// Wraps V in `Order` levels of Dual, one for each time that the formula is already differentiated.
template <typename V, int Order>
struct Nesting {
  using type = Dual<typename Nesting<V, Order - 1>::type, 1>;
};
template <typename V>
struct Nesting<V, 0> {
  using type = V;
};

// Makes the nested Dual for an argument. `Levels` has one bit for each level, which is set if that
// level differentiates with respect to this argument.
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

// Makes the T that the formula gets for an argument. `Direction` is the argument's index among the
// inputs whose gradients are wanted, or -1 if its gradient is not wanted.
template <typename D, uint64_t Levels, int Direction>
MOBULA_INLINE D variable(dual::Real<D> value) {
  using V = decltype(D::value);
  return D(nested<V, Levels>(value),
           [](int k) MOBULA_INLINE_LAMBDA { return k == Direction ? V(1) : V(-0.0f); });
}

// The highest-order derivative in `y`, which is the slope taken at every level.
template <typename V>
MOBULA_INLINE dual::Real<V> highest(const V& y) {
  if constexpr (dual::kIsDual<V>) {
    return highest(y.slopes[0]);
  } else {
    return y;
  }
}

// The gradient of the input with index `Direction`. Adding 0 turns a negative zero into a positive
// zero.
template <int Direction, typename D>
MOBULA_INLINE dual::Real<D> gradient(const D& y, dual::Real<D> out_gradient) {
  return dual::times(highest(y.slopes[Direction]), out_gradient) + 0;
}

}  // namespace mobula_ops::mobula_detail::elementwise

#endif  // MOBULA_ELEMENTWISE_H_
