// The inverses of sin, cos and tan.
#ifndef MOBULA_LANES_MATH_ANGLES_H_
#define MOBULA_LANES_MATH_ANGLES_H_

#include "../../math/trigonometric.h"
#include "coefficients.h"
#include "exact.h"

namespace mobula_ops::lanes {

// kQuarterTurns pi / 2 - x. The constant is in two parts, because its rounding error would show.
template <int kQuarterTurns, typename T>
MOBULA_INLINE Lanes<T> turned_back(Lanes<T> x) {
  constexpr T high = T(numerics::kHalfPi.high);
  constexpr T low = T(numerics::kHalfPi.high - high + numerics::kHalfPi.low);
  return kQuarterTurns * high - (x - kQuarterTurns * low);
}

// asin(a) up to a = 1/2. Above that, where asin is too steep for a polynomial, it is acos(a).
template <typename T>
MOBULA_INLINE Lanes<T> small_angle(Lanes<T> a) {
  // acos(a) = 2 asin(sqrt((1 - a) / 2)).
  const Mask is_steep = a > T(0.5);
  const Lanes<T> z = select(is_steep, (1 - a) * T(0.5), a * a);
  const Lanes<T> s = select(is_steep, 2 * sqrt(z), a);
  return mul_add(s * z, numerics::asin_poly(z), s);
}

template <typename T>
MOBULA_INLINE Lanes<T> asin(Lanes<T> x) {
  const Lanes<T> angle = small_angle(abs(x));
  return copysign(select(abs(x) > T(0.5), turned_back<1>(angle), angle), x);
}

template <typename T>
MOBULA_INLINE Lanes<T> acos(Lanes<T> x) {
  const Lanes<T> angle = small_angle(abs(x));
  const Lanes<T> if_steep = select(x < 0, turned_back<2>(angle), angle);
  return select(abs(x) > T(0.5), if_steep, turned_back<1>(copysign(angle, x)));
}

// The angle of a slope from 0 to 1, or, where `is_steep`, of its reciprocal.
template <typename T>
MOBULA_INLINE Lanes<T> angle_of(Lanes<T> slope, Mask is_steep) {
  const Lanes<T> z = slope * slope, angle = mul_add(slope * z, numerics::atan_poly(z), slope);
  return select(is_steep, turned_back<1>(angle), angle);
}

template <typename T>
MOBULA_INLINE Lanes<T> atan(Lanes<T> x) {
  const Lanes<T> a = abs(x);
  return copysign(angle_of(smaller(a, 1 / a), a > 1), x);
}

template <typename T>
MOBULA_INLINE Lanes<T> atan2(Lanes<T> y, Lanes<T> x) {
  const Lanes<T> rise = abs(y), run = abs(x);
  const Mask is_steep = rise > run;
  const Lanes<T> ratio = select(is_steep, run, rise) / select(is_steep, rise, run);
  // Two zeros have the slope 0, and two infinities have the slope 1.
  const Lanes<T> angle = angle_of(select(rise == run, cast<T>(rise > 0), ratio), is_steep);
  return copysign(select(signbit(x), turned_back<2>(angle), angle), y);
}

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_MATH_ANGLES_H_
