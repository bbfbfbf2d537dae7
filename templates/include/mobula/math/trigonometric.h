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
template <int column, typename T>
MOBULA_INLINE T inverse_pi_part(T size) {
  const T low = select(size < 0x1p51, T(kInversePi[0][column]), T(kInversePi[1][column]));
  const T high = select(size < 0x1p103, T(kInversePi[2][column]), T(kInversePi[3][column]));
  return select(size < 0x1p77, low, high);
}

// sin(x + quarter_turns pi / 2), as (-1)^n sin(pi r) with |r| about 1/2 at most.
template <int quarter_turns, typename T, IfFloat<T> = 0>
MOBULA_INLINE T shifted_sin(T narrow) {
  using Wide = Like<T, double>;
  const Wide x = cast<double>(narrow), size = magnitude(x);
  // 24 bits times 29 bits: both products are exact.
  const Wide first = x * inverse_pi_part<0>(size);
  const Wide second = x * inverse_pi_part<1>(size);

  constexpr double phase = quarter_turns / 2.0;
  const Wide coarse = first + kRounder<double>;
  const Wide rest = first - (coarse - kRounder<double>);
  const Wide n = rest + second + phase + coarse;
  const Wide r = mul_add(x, inverse_pi_part<2>(size), rest - (n - coarse - phase) + second);
  return cast<float>(flip_sign(r * short_sinpi_poly(r * r), to_bits(n) << 63));
}

// x = n pi / 2 + r, with |r| about pi / 4 at most.
template <typename T>
struct Angle {
  Bits<T> quadrant;  // n, in the low two bits.
  Pair<T> r;
};

constexpr Pair<double> kHalfPi = {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54};

template <typename T>
MOBULA_INLINE Pair<T> accumulate(Pair<T> total, T term) {
  const Pair<T> sum = exact_sum(total.high, term);
  return {sum.high, total.low + sum.low};
}

// g++ vectorises this only if the table is not passed as a pointer.
template <const auto& kTable>
MOBULA_INLINE double look_up(std::uint64_t row, int column) {
  return kTable[row][column];
}

// For a non-negative finite double.
template <typename T>
MOBULA_INLINE Angle<T> reduce_angle(T x) {
  // Row k serves 32 exponents from 2^(33 + 32 k) up, and row 0 all smaller ones too. The row's
  // factor of 2^(32 k), which keeps its last part from underflowing, is taken out of x.
  const Bits<T> row = (to_bits(at_least(x, 0x1p33)) >> 57) - 33;
  const T scaled = from_bits<T>(to_bits(x) - (row << 57));
  const Pair<T> first = exact_product(scaled, look_up<kTwoOverPi>(row, 0));
  const Pair<T> second = exact_product(scaled, look_up<kTwoOverPi>(row, 1));
  const Pair<T> third = exact_product(scaled, look_up<kTwoOverPi>(row, 2));

  // Takes away a multiple of 4, which leaves a value small enough for kRounder.
  const T turns = first.high - ((first.high + 0x1p54) - 0x1p54);
  const T coarse = turns + kRounder<T>;
  const Pair<T> rest = exact_sum(turns - (coarse - kRounder<T>), first.low);
  const T n = rest.high + second.high + coarse;
  Pair<T> r = accumulate({coarse - n, rest.low}, rest.high);

  // The closest double to a multiple of pi / 2 cancels 61 bits here. The parts lie on a fixed
  // grid, so a sum is exact for as long as it is still cancelling.
  r = accumulate(accumulate(accumulate(r, second.high), second.low), third.high);
  r = accumulate(r, mul_add(scaled, look_up<kTwoOverPi>(row, 3), third.low));

  const Pair<T> radians = exact_product(r.high, kHalfPi.high);
  const T low = mul_add(r.high, kHalfPi.low, mul_add(r.low, kHalfPi.high, radians.low));
  return {to_bits(n), exact_sum(radians.high, low)};
}

// sin(angle + quarter_turns pi / 2), for doubles.
template <int quarter_turns, typename T>
MOBULA_INLINE T reduced_sin(Angle<T> angle) {
  const T r = angle.r.high, low = angle.r.low, z = r * r;
  const T sine = r + mul_add(z, mul_add(r, sin_poly(z), -0.5 * low), low);
  const Pair<T> parabola = exact_sum(1, -0.5 * z);
  const T cosine = parabola.high + mul_add(z * z, cos_poly(z), parabola.low - r * low);

  const Bits<T> quadrant = angle.quadrant + quarter_turns;
  const Bits<T> odd = -(quadrant & 1);
  const T chosen = from_bits<T>((to_bits(cosine) & odd) | (to_bits(sine) & ~odd));
  return flip_sign(chosen, quadrant << 62);
}

template <int quarter_turns, typename T, IfDouble<T> = 0>
MOBULA_INLINE T shifted_sin(T x) {
  const T size = magnitude(x);
  const T result =
      select(size < kInfinity<T>, reduced_sin<quarter_turns>(reduce_angle(size)), T(kNaN<T>));
  if constexpr (quarter_turns == 1) return result;
  return select(size < kNegligible<T>, x, flip_sign(result, to_bits(x)));
}

template <typename T>
MOBULA_INLINE T sin(T x) {
  return shifted_sin<0>(x);
}

template <typename T>
MOBULA_INLINE T cos(T x) {
  return shifted_sin<1>(x);
}

}  // namespace mobula_ops::math::mobula_detail

#endif  // MOBULA_MATH_TRIGONOMETRIC_H_
