// The functions that need no approximation: signs, tests, extrema, rounding and fmod.
#ifndef MOBULA_LANES_MATH_EXACT_H_
#define MOBULA_LANES_MATH_EXACT_H_

#include "basics.h"
#include "library.h"

namespace mobula_ops::lanes {

// The most negative integer maps to itself.
template <typename T>
MOBULA_INLINE Lanes<T> abs(Lanes<T> x) {
  if constexpr (std::is_unsigned_v<T>) {
    return x;
  } else if constexpr (std::is_integral_v<T>) {
    return select(x < 0, -x, x);
  } else {
    return numerics::magnitude(x);
  }
}

template <typename T>
MOBULA_INLINE Lanes<T> copysign(Lanes<T> size, Lanes<T> sign) {
  return numerics::flip_sign(abs(size), numerics::to_bits(sign));
}

template <typename T>
MOBULA_INLINE Mask signbit(Lanes<T> x) {
  return reinterpret<std::make_signed_t<numerics::Word<T>>>(x) < 0;
}
template <typename T>
MOBULA_INLINE Mask isnan(Lanes<T> x) {
  return x != x;
}
template <typename T>
MOBULA_INLINE Mask isinf(Lanes<T> x) {
  return abs(x) == numerics::kInfinity<T>;
}
template <typename T>
MOBULA_INLINE Mask isfinite(Lanes<T> x) {
  return abs(x) < numerics::kInfinity<T>;
}
template <typename T>
MOBULA_INLINE Mask isnormal(Lanes<T> x) {
  return isfinite(x) & (abs(x) >= numerics::Limits<T>::min());
}

// std::max and std::min, which give `a` if either is NaN.
template <typename T>
MOBULA_INLINE Lanes<T> larger(Lanes<T> a, Lanes<T> b) {
  using numerics::at_least;
  return at_least(a, b);
}
template <typename T>
MOBULA_INLINE Lanes<T> smaller(Lanes<T> a, Lanes<T> b) {
  using numerics::at_most;
  return at_most(a, b);
}
MOBULA_INLINE Mask larger(Mask a, Mask b) { return a | b; }
MOBULA_INLINE Mask smaller(Mask a, Mask b) { return a & b; }

// math::max and math::min, which give NaN if either is NaN.
template <typename T>
MOBULA_INLINE Lanes<T> max(Lanes<T> a, Lanes<T> b) {
  if constexpr (std::is_integral_v<T>) return larger(a, b);
  return select(isnan(a), a, larger(b, a));
}
template <typename T>
MOBULA_INLINE Lanes<T> min(Lanes<T> a, Lanes<T> b) {
  if constexpr (std::is_integral_v<T>) return smaller(a, b);
  return select(isnan(a), a, smaller(b, a));
}

// These give NaN only if both are NaN.
template <typename T>
MOBULA_INLINE Lanes<T> fmax(Lanes<T> a, Lanes<T> b) {
  return select(isnan(a), b, larger(a, b));
}
template <typename T>
MOBULA_INLINE Lanes<T> fmin(Lanes<T> a, Lanes<T> b) {
  return select(isnan(a), b, smaller(a, b));
}

template <typename T>
MOBULA_INLINE Lanes<T> fdim(Lanes<T> a, Lanes<T> b) {
  return select(a <= b, Lanes<T>(0), a - b);
}

template <typename T>
MOBULA_INLINE Lanes<T> fma(Lanes<T> a, Lanes<T> b, Lanes<T> c) {
  return fused(a, b, c);
}

template <native::Towards kWhere, typename T>
MOBULA_INLINE Lanes<T> whole(Lanes<T> x) {
#if MOBULA_LANES_CAN_ROUND
  MOBULA_BY_PARTS(T, native::whole<kWhere>(x.parts[part]));
#else
  // From this size up, numbers have no fraction. So adding it rounds to the nearest whole number.
  constexpr T large = numerics::Word<T>(1) << numerics::kFractionBits<T>;
  const Lanes<T> size = abs(x);
  Lanes<T> y = copysign(select(size < large, (size + large) - large, size), x);
  if constexpr (kWhere == native::Towards::kBelow) y -= cast<T>(y > x);
  if constexpr (kWhere == native::Towards::kAbove) y += cast<T>(y < x);
  if constexpr (kWhere == native::Towards::kZero) y = abs(y) - cast<T>(abs(y) > size);
  return copysign(y, x);
#endif
}

#define MOBULA_ROUNDING(name, where)         \
  template <typename T>                      \
  MOBULA_INLINE Lanes<T> name(Lanes<T> x) {  \
    return whole<native::Towards::where>(x); \
  }
MOBULA_ROUNDING(floor, kBelow)
MOBULA_ROUNDING(ceil, kAbove)
MOBULA_ROUNDING(trunc, kZero)
MOBULA_ROUNDING(rint, kNearest)
MOBULA_ROUNDING(nearbyint, kNearest)
#undef MOBULA_ROUNDING

// Halves go away from zero. Adding a full 0.5 would carry the number just below 0.5 up to 1.
template <typename T>
MOBULA_INLINE Lanes<T> round(Lanes<T> x) {
  constexpr T almost_half = T(0.5) - numerics::Limits<T>::epsilon() / 4;
  return trunc(x + copysign(Lanes<T>(almost_half), x));
}

template <typename T>
MOBULA_INLINE Lanes<T> fmod(Lanes<T> x, Lanes<T> y) {
  // A small quotient is right, or was rounded up by one. Either way, the rest is exact.
  const Lanes<T> a = abs(x), b = abs(y), count = trunc(a / b);
  const auto product = numerics::exact_product(count, b);
  const Lanes<T> rest = a - product.high - product.low;
  const Mask is_exact = (count < numerics::kRounder<T>)&isfinite(rest);
  return except((!is_exact) & isfinite(x) & (b > 0), copysign(select(rest < 0, rest + b, rest), x),
                library_fmod<T, Lanes<T>>, x, y);
}

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_MATH_EXACT_H_
