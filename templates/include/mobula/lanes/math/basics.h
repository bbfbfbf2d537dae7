// Lets the templates of mobula/math/ take Lanes. They find these overloads through their arguments,
// as they do `select`, `cast` and `reinterpret`.
#ifndef MOBULA_LANES_MATH_BASICS_H_
#define MOBULA_LANES_MATH_BASICS_H_

#include "../../math/arithmetic.h"
#include "instructions.h"

template <typename T>
struct mobula_ops::math::mobula_detail::Shape<mobula_ops::lanes::Lanes<T>> {
  using Scalar = T;
  template <typename Other>
  using Like = lanes::Lanes<Other>;
};

namespace mobula_ops::lanes {

namespace numerics = math::mobula_detail;
using numerics::mul_add;

template <typename T>
MOBULA_INLINE Lanes<T> fused(Lanes<T> a, Lanes<T> b, Lanes<T> c) {
  MOBULA_BY_PARTS(T, native::fused(a.parts[part], b.parts[part], c.parts[part]));
}

template <typename T>
MOBULA_INLINE Lanes<T> sqrt(Lanes<T> x) {
  MOBULA_BY_PARTS(T, native::square_root(x.parts[part]));
}

MOBULA_INLINE Lanes<float> at_most(Lanes<float> x, Lanes<float> high) {
  MOBULA_BY_PARTS(float, native::lesser(high.parts[part], x.parts[part]));
}
MOBULA_INLINE Lanes<double> at_most(Lanes<double> x, Lanes<double> high) {
  MOBULA_BY_PARTS(double, native::lesser(high.parts[part], x.parts[part]));
}

MOBULA_INLINE Lanes<float> at_least(Lanes<float> x, Lanes<float> low) {
  MOBULA_BY_PARTS(float, native::greater(low.parts[part], x.parts[part]));
}
MOBULA_INLINE Lanes<double> at_least(Lanes<double> x, Lanes<double> low) {
  MOBULA_BY_PARTS(double, native::greater(low.parts[part], x.parts[part]));
}

#if MOBULA_VECTOR_BYTES == 64
// x 2^floor(n).
template <typename T>
MOBULA_INLINE Lanes<T> scaled(Lanes<T> x, Lanes<T> n) {
  MOBULA_BY_PARTS(T, native::scaled(x.parts[part], n.parts[part]));
}

template <typename T>
MOBULA_INLINE Lanes<T> exponent_of(Lanes<T> x) {
  MOBULA_BY_PARTS(T, native::exponent(x.parts[part]));
}

template <typename T>
MOBULA_INLINE Lanes<T> significand_of(Lanes<T> x) {
  MOBULA_BY_PARTS(T, native::significand(x.parts[part]));
}
#endif

template <const auto& kTable>
MOBULA_INLINE Lanes<double> look_up(Lanes<uint64_t> row, int column) {
  const auto indices = (cast<int32_t>(row) * int(sizeof kTable[0] / 8) + column).parts[0];
  MOBULA_BY_PARTS(double, native::gather<Vector<double>, part>(kTable, indices, Mask(true).flags));
}

// `result`, but function(x...) in the lanes that are rare. It is called only if there are some.
template <typename T, typename Function, typename... Operands>
MOBULA_INLINE Lanes<T> except(Mask is_rare, Lanes<T> result, Function function, Operands... x) {
  if (__builtin_expect(any(is_rare), 0)) return select(is_rare, function(x...), result);
  return result;
}

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_MATH_BASICS_H_
