// sin, cos and tan. Ordinary arguments get a short reduction, and the others that of the scalar
// functions.
#ifndef MOBULA_LANES_MATH_TRIGONOMETRIC_H_
#define MOBULA_LANES_MATH_TRIGONOMETRIC_H_

#include "../../math/trigonometric.h"
#include "tabulated.h"

namespace mobula_ops::lanes {

template <int kQuarterTurns, typename T>
__attribute__((noinline)) Lanes<T> any_sin(Lanes<T> x) {
  return numerics::shifted_sin<kQuarterTurns>(x);
}

// With wider registers, tabulated.h has the version for floats.
#if MOBULA_LANES_TABLE_SIZE == 0
// sin(x + kQuarterTurns pi / 2), as (-1)^n sin(pi r) with |r| about 1/2 at most.
template <int kQuarterTurns, typename T, numerics::IfFloat<T> = 0>
MOBULA_INLINE Attempt<T> quick_sin(Lanes<T> x) {
  using namespace numerics;
  constexpr T inverse_pi = 0x1.45f306p-2f, phase = kQuarterTurns / 2.f;
  const Lanes<T> shifted = kQuarterTurns ? mul_add(x, inverse_pi, phase) + kRounder<T>
                                         : mul_add(x, inverse_pi, kRounder<T>);
  const Lanes<double> wide = cast<double>(x), n = cast<double>(shifted - kRounder<T> - phase);
  // The first product is exact.
  const auto r =
      mul_add(wide, kInversePi[0][1] + kInversePi[0][2], mul_add(wide, kInversePi[0][0], -n));
  const Lanes<T> result = flip_sign(cast<T>(r * short_sinpi_poly(r * r)), to_bits(shifted) << 31);
  // Further out, a float is too coarse to find the nearest n.
  return {result, abs(x) > 0x1p17f};
}
#endif

template <int kQuarterTurns, typename T, numerics::IfDouble<T> = 0>
MOBULA_INLINE Attempt<T> quick_sin(Lanes<T> x) {
  using namespace numerics;
  const Lanes<T> size = abs(x), shifted = mul_add(size, 0x1.45f306dc9c883p-1, kRounder<T>);
  const Lanes<T> n = shifted - kRounder<T>;
  // The first two products are exact while n has 20 bits.
  const auto rough = exact_sum(mul_add(n, -kHalfPiParts[0], size), n * -kHalfPiParts[1]);
  const auto r = exact_sum(rough.high, mul_add(n, -kHalfPiParts[2], rough.low));
  Lanes<T> result = reduced_sin<kQuarterTurns>(Angle<Lanes<T>>{to_bits(shifted), r});
  if constexpr (kQuarterTurns == 0) result = flip_sign(result, to_bits(x));
  // Right next to a multiple of pi / 2, three parts of it are too few.
  return {result, (size > 0x1p20) | (abs(r.high) < n * 0x1p-60)};
}

template <typename T>
MOBULA_INLINE Lanes<T> sin(Lanes<T> x) {
  const auto [result, has_failed] = quick_sin<0>(x);
  return except(has_failed, result, any_sin<0, T>, x);
}

template <typename T>
MOBULA_INLINE Lanes<T> cos(Lanes<T> x) {
  const auto [result, has_failed] = quick_sin<1>(x);
  return except(has_failed, result, any_sin<1, T>, x);
}

template <typename T>
MOBULA_INLINE Lanes<T> tan(Lanes<T> x) {
  return sin(x) / cos(x);
}

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_MATH_TRIGONOMETRIC_H_
