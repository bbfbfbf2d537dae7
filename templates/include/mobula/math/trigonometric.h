// sin and cos for float and double.
//
// A vectorised loop cannot branch to a slow path for large arguments, so every argument goes
// through Payne-Hanek reduction: it is multiplied by a window of the bits of 1 / pi. Bits above the
// window would only add whole turns, and bits below it are too small to matter even next to a zero
// of the function.
#ifndef MOBULA_MATH_TRIGONOMETRIC_H_
#define MOBULA_MATH_TRIGONOMETRIC_H_

#include "coefficients.h"

namespace mobula_ops::math::mobula_detail {

// Row k of kInversePi is for floats below 2^(51 + 26 k). With only four rows, selecting is cheaper
// than a gather.
template <int column>
MOBULA_INLINE double inverse_pi_part(double size) {
  return select(size < 0x1p77, select(size < 0x1p51, kInversePi[0][column], kInversePi[1][column]),
                select(size < 0x1p103, kInversePi[2][column], kInversePi[3][column]));
}

// sin(x + quarter_turns pi / 2), as (-1)^n sin(pi r) with |r| about 1/2 at most.
template <int quarter_turns>
MOBULA_INLINE float shifted_sin(float narrow) {
  const double x = narrow, size = magnitude(x);
  // 24 bits times 29 bits: both products are exact.
  const double first = x * inverse_pi_part<0>(size);
  const double second = x * inverse_pi_part<1>(size);

  constexpr double phase = quarter_turns / 2.0;
  const double coarse = first + kRounder<double>;
  const double rest = first - (coarse - kRounder<double>);
  const double n = rest + second + phase + coarse;
  const double r = mul_add(x, inverse_pi_part<2>(size), rest - (n - coarse - phase) + second);
  return float(flip_sign(r * short_sinpi_poly(r * r), to_bits(n) << 63));
}

// x = n pi / 2 + r, with |r| about pi / 4 at most.
struct Angle {
  std::uint64_t quadrant;  // n, in the low two bits.
  DoubleDouble r;
};

MOBULA_INLINE DoubleDouble accumulate(DoubleDouble total, double term) {
  const DoubleDouble sum = exact_sum(total.high, term);
  return {sum.high, total.low + sum.low};
}

// For a non-negative finite x.
MOBULA_INLINE Angle reduce_angle(double x) {
  // Row k serves 32 exponents from 2^(33 + 32 k) up, and row 0 all smaller ones too. The row's
  // factor of 2^(32 k), which keeps its last part from underflowing, is taken out of x.
  const std::uint64_t row = (to_bits(at_least(x, 0x1p33)) >> 57) - 33;
  const double scaled = reinterpret<double>(to_bits(x) - (row << 57));
  const DoubleDouble first = exact_product(scaled, kTwoOverPi[row][0]);
  const DoubleDouble second = exact_product(scaled, kTwoOverPi[row][1]);
  const DoubleDouble third = exact_product(scaled, kTwoOverPi[row][2]);

  // Takes away a multiple of 4, which leaves a value small enough for kRounder.
  const double turns = first.high - ((first.high + 0x1p54) - 0x1p54);
  const double coarse = turns + kRounder<double>;
  const DoubleDouble rest = exact_sum(turns - (coarse - kRounder<double>), first.low);
  const double n = rest.high + second.high + coarse;
  DoubleDouble r = accumulate({coarse - n, rest.low}, rest.high);

  // The closest double to a multiple of pi / 2 cancels 61 bits here. The parts lie on a fixed
  // grid, so a sum is exact for as long as it is still cancelling.
  r = accumulate(accumulate(accumulate(r, second.high), second.low), third.high);
  r = accumulate(r, mul_add(scaled, kTwoOverPi[row][3], third.low));

  constexpr DoubleDouble half_pi = {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54};
  const DoubleDouble radians = exact_product(r.high, half_pi.high);
  const double low = mul_add(r.high, half_pi.low, mul_add(r.low, half_pi.high, radians.low));
  return {to_bits(n), exact_sum(radians.high, low)};
}

template <int quarter_turns>
MOBULA_INLINE double shifted_sin(double x) {
  const Angle angle = reduce_angle(magnitude(x));
  const double r = angle.r.high, low = angle.r.low, z = r * r;
  const double sine = r + mul_add(z, mul_add(r, sin_poly(z), -0.5 * low), low);
  const DoubleDouble parabola = exact_sum(1, -0.5 * z);
  const double cosine = parabola.high + mul_add(z * z, cos_poly(z), parabola.low - r * low);

  const std::uint64_t quadrant = angle.quadrant + quarter_turns;
  const std::uint64_t odd = -(quadrant & 1);
  const double chosen = reinterpret<double>((to_bits(cosine) & odd) | (to_bits(sine) & ~odd));
  return select(magnitude(x) < kInfinity<double>, flip_sign(chosen, quadrant << 62), kNaN<double>);
}

MOBULA_INLINE float sin(float x) { return shifted_sin<0>(x); }

MOBULA_INLINE double sin(double x) {
  return select(magnitude(x) < kNegligible<double>, x, flip_sign(shifted_sin<0>(x), to_bits(x)));
}

template <typename T>
MOBULA_INLINE T cos(T x) {
  return shifted_sin<1>(x);
}

}  // namespace mobula_ops::math::mobula_detail

#endif  // MOBULA_MATH_TRIGONOMETRIC_H_
