// Quicker sin, log, pow and erf for floats. A small table that is held in registers is read in one
// instruction, and leaves only a short polynomial to compute.
#ifndef MOBULA_LANES_MATH_TABULATED_H_
#define MOBULA_LANES_MATH_TABULATED_H_

#include "coefficients.h"
#include "exact.h"

// How many floats one instruction can choose from. The methods also need FMA.
#if MOBULA_VECTOR_BYTES >= 32 && defined(__FMA__)
#define MOBULA_LANES_TABLE_SIZE (MOBULA_VECTOR_BYTES == 64 ? 32 : 8)
#else
#define MOBULA_LANES_TABLE_SIZE 0
#endif

namespace mobula_ops::lanes {

// The result of a quick method, and the lanes in which it may be wrong.
template <typename T>
struct Attempt {
  Lanes<T> result;
  Mask has_failed;
};

#if MOBULA_LANES_TABLE_SIZE >= 8
// Only the low bits of `index` count.
template <int kSize>
MOBULA_INLINE Lanes<float> entry(const float* table, Lanes<uint32_t> index) {
  MOBULA_BY_PARTS(float, native::permuted<kSize>(table, Vector<int>(index.parts[0])));
}

// sin(x + kQuarterTurns pi / 2), as sin(a) cos(r) + cos(a) sin(r) for an `a` near n pi / 8.
template <int kQuarterTurns, typename T, numerics::IfFloat<T> = 0>
MOBULA_INLINE Attempt<T> quick_sin(Lanes<T> x) {
  using namespace numerics;
  constexpr T rounder = kRounder<T> + 4 * kQuarterTurns;
  const Lanes<T> shifted = mul_add(x, 0x1.45f306p1f, rounder), n = shifted - rounder;
  const Lanes<uint32_t> k = to_bits(shifted);
  const Lanes<T> sine = entry<kCount>(kSines[0], k), cosine = entry<kCount>(kSines[1], k);
  // r = head + tail, with no rounding error in head. The constants add up to -pi / 8.
  const Lanes<T> head = mul_add(n, -0x1.921fb6p-2f, x);
  const Lanes<T> tail = mul_add(n, 0x1.777a5cp-27f, entry<kCount>(kSines[2], k));
  const Lanes<T> r = head + tail, z = r * r;

  // Follow the tangent, and then take away its rounding error and the higher terms together.
  const Lanes<T> linear = mul_add(cosine, head, sine);
  Lanes<T> excess = mul_add(-cosine, head, linear - sine);
  excess = mul_add(-cosine, mul_add(r * z, near_sin_poly(z), tail), excess);
  Lanes<T> result = linear - mul_add(-sine * z, near_cos_poly(z), excess);
  // Eight entries cover only half a turn.
  if constexpr (kCount == 8) result = flip_sign(result, k << 28);
  // The error of the tail grows with x. It shows beyond 2^15, and right next to a root.
  return {result, smaller(Lanes<T>(0x1p-6f), abs(result)) < abs(x) * 0x1p-21f};
}
#endif

#if MOBULA_LANES_TABLE_SIZE >= 32
// log(x) = large + f + small. `large` is exact, and so is `f`.
struct LogTerms {
  Lanes<float> large, f, small;
};

// Writes x as 2^e (1 + f) / c. The table's c has so few bits that f is not rounded.
template <typename T>
MOBULA_INLINE LogTerms log_terms(Lanes<T> x) {
  using namespace numerics;
  const Lanes<T> e = exponent_of(x), m = significand_of(x);
  const Lanes<uint32_t> k = to_bits(m) >> 18;
  const Lanes<T> f = mul_add(m, entry<32>(kLogs[0], k), -1);
  const Lanes<T> small = mul_add(e, kLn2Low<T>, entry<32>(kLogs[2], k));
  return {mul_add(e, kLn2High<T>, entry<32>(kLogs[1], k)), f,
          mul_add(f * f, near_log1p_poly(f), small)};
}

// exp(y log(x)) for a positive finite x. The logarithm is a pair of floats.
template <typename T>
MOBULA_INLINE Attempt<T> tabulated_pow(Lanes<T> x, Lanes<T> y) {
  using namespace numerics;
  const LogTerms terms = log_terms(x);
  const auto sum = exact_sum(terms.large, terms.f);
  const Lanes<T> low = sum.low + terms.small;

  // y log(x) = n log(2) + r, where n is a multiple of 1/32. Its product with `ln2_high` is exact.
  constexpr T rounder = kRounder<T> / 32, ln2_high = 0x1.62ep-1f, ln2_low = 0x1.0bfbe8p-15f;
  const Lanes<T> shifted = mul_add(y * 0x1.715476p0f, sum.high + low, rounder);
  const Lanes<T> n = shifted - rounder;
  const Lanes<T> r = mul_add(y, low, mul_add(n, -ln2_low, mul_add(y, sum.high, n * -ln2_high)));
  const Lanes<T> growth = mul_add(r * r, horner(r, 0.5f, 1.f / 6), r);
  const Lanes<T> power = entry<32>(kPowersOfTwo[0], to_bits(shifted));
  const Lanes<T> rest = mul_add(power, growth, entry<32>(kPowersOfTwo[1], to_bits(shifted)));
  // A large y magnifies the logarithm's error, and a subnormal result would be rounded twice.
  return {scaled(power + rest, n), !((abs(y) <= 64) & (abs(n + 138) > 13))};
}

template <typename T>
MOBULA_INLINE Lanes<T> tabulated_erf(Lanes<T> x) {
  using namespace numerics;
  // The last piece ends where erf has rounded to 1.
  constexpr T rounder = kRounder<T> / 8;
  const Lanes<T> a = smaller(abs(x), Lanes<T>(3.9374f)), shifted = a + rounder;
  const Lanes<T> t = a - (shifted - rounder);
  Lanes<T> sum = entry<32>(kErfPieces[4], to_bits(shifted));
#pragma GCC unroll 4
  for (int k = 3; k >= 0; --k) sum = mul_add(sum, t, entry<32>(kErfPieces[k], to_bits(shifted)));
  // The pieces only correct this rough value, so their own rounding errors count for little.
  const Lanes<T> rough = smaller(a, Lanes<T>(15.f / 16));
  return flip_sign(mul_add(rough, sum, rough), to_bits(x));
}
#endif

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_MATH_TABULATED_H_
