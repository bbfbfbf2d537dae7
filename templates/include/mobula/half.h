// The 16-bit floating types, half and bfloat16. They store 16 bits and compute in float.
#ifndef MOBULA_HALF_H_
#define MOBULA_HALF_H_

#include <cstdint>
#include <limits>
#include <type_traits>

#include "base.h"
#include "math/bits.h"

// The types have their own namespace, so that argument-dependent lookup finds only their operators.
namespace mobula_ops::mobula_detail::float16 {

// Argument-dependent lookup ignores this, whereas it would see a using-declaration.
using namespace math::mobula_detail;

// In the conversions, U is uint32_t and F is float, or each holds one of those for every SIMD lane.

// IEEE 754 binary16.
struct Half {
  static constexpr int kFractionBits = 10;
  static constexpr std::uint32_t kRebias = (127 - 15) << 23;

  template <typename U, typename F = Like<U, float>>
  MOBULA_INLINE static constexpr F decode(U bits) {
    const U size = (bits & 0x7fff) << 13;
    const F normal = reinterpret<float>(size + kRebias);
    // This uses only normal floats, so it works even when the processor flushes subnormals.
    const F subnormal = reinterpret<float>(size + to_bits(0x1p-14f)) - 0x1p-14f;
    const U finite = to_bits(select(normal < 0x1p-14f, subnormal, normal));
    const U top = select(normal >= 0x1p16f, U(0x7f800000), U(0));
    return reinterpret<float>(finite | top | (bits & 0x8000) << 16);
  }

  template <typename F, typename U = Bits<F>>
  MOBULA_INLINE static constexpr U encode(F value) {
    const U size = to_bits(value) & 0x7fffffff;
    const F positive = reinterpret<float>(size);
    const U normal = (size - kRebias + 0xfff + (size >> 13 & 1)) >> 13;
    // One ULP of 0.5f equals the smallest subnormal half, so the addition does the rounding.
    const U subnormal = to_bits(positive + 0.5f) - to_bits(0.5f);
    const U finite = select(positive < 0x1p-14f, subnormal, normal);
    const U beyond = select(value != value, U(0x7e00), U(0x7c00));
    return select(positive < 0x1p16f, finite, beyond) | (to_bits(value) >> 16 & 0x8000);
  }
};

// The format of bfloat16 ("brain floating point"), which is the upper 16 bits of a float.
struct Brain {
  static constexpr int kFractionBits = 7;

  template <typename U, typename F = Like<U, float>>
  MOBULA_INLINE static constexpr F decode(U bits) {
    return reinterpret<float>(bits << 16);
  }

  template <typename F, typename U = Bits<F>>
  MOBULA_INLINE static constexpr U encode(F value) {
    const U bits = to_bits(value);
    // A NaN is not rounded, because the carry could turn it into an infinity or a zero.
    return select(value != value, bits | 0x400000, bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

// Converts to float by rounding to odd: it truncates, and sets the last bit if anything was lost.
// Rounding that float to 16 bits gives the same result as rounding `value` directly.
template <typename T>
MOBULA_INLINE constexpr Like<T, float> round_to_odd(T value) {
  constexpr int digits = std::numeric_limits<Scalar<T>>::digits;
  if constexpr (digits <= 24) {
    return cast<float>(value);
  } else if constexpr (std::is_floating_point_v<Scalar<T>>) {
    const auto nearest = cast<float>(value);
    const T back = cast<Scalar<T>>(nearest);
    const Like<T, bool> grew = ((value > 0) & (back > value)) | ((value < 0) & (back < value));
    const auto truncated = to_bits(nearest) - cast<std::uint32_t>(grew);
    return reinterpret<float>(truncated | cast<std::uint32_t>(back != value));
  } else if constexpr (digits <= 53) {
    return round_to_odd(cast<double>(value));
  } else {
    const T odd = (value | ((value & 0x7ff) + 0x7ff)) & ~T(0x7ff);
    const auto nearest = cast<double>(value);
    return round_to_odd(select(magnitude(nearest) < 0x1p53, nearest, cast<double>(odd)));
  }
}

template <typename Format>
struct Float16 {
  std::uint16_t bits;

  Float16() = default;

  template <typename T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  MOBULA_INLINE constexpr Float16(T value)
      : bits(std::uint16_t(Format::encode(round_to_odd(value)))) {}

  template <typename Other>
  MOBULA_INLINE constexpr Float16(Float16<Other> value) : Float16(float(value)) {}

  // g++ does not vectorise a copy of a whole struct, as in `y[i] = c ? x[i] : T(0)`, so this
  // operator copies the member. It is a template so that the type stays trivially copyable.
  template <typename = void>
  MOBULA_INLINE constexpr Float16& operator=(const Float16&& other) {
    bits = other.bits;
    return *this;
  }

  MOBULA_INLINE static constexpr Float16 from_bits(std::uint16_t pattern) {
    Float16 result{};
    result.bits = pattern;
    return result;
  }

  MOBULA_INLINE constexpr operator float() const { return Format::decode(std::uint32_t(bits)); }

  MOBULA_INLINE constexpr Float16 operator+() const { return *this; }
  MOBULA_INLINE constexpr Float16 operator-() const { return from_bits(bits ^ 0x8000); }
};

// These are templates so that they match two equal types only. Every mixed expression is left to
// the built-in operators, through float, and so is never ambiguous.
#define MOBULA_FLOAT16_OPERATOR(op)                                                           \
  template <typename Format>                                                                  \
  MOBULA_INLINE constexpr Float16<Format> operator op(Float16<Format> a, Float16<Format> b) { \
    return float(a) op float(b);                                                              \
  }                                                                                           \
  template <typename Format, typename T, typename = decltype(1.0f op std::declval<T>())>      \
  MOBULA_INLINE constexpr Float16<Format>& operator op## = (Float16<Format> & a, T b) {       \
    return a = float(a) op b;                                                                 \
  }
MOBULA_FLOAT16_OPERATOR(+)
MOBULA_FLOAT16_OPERATOR(-)
MOBULA_FLOAT16_OPERATOR(*)
MOBULA_FLOAT16_OPERATOR(/)
#undef MOBULA_FLOAT16_OPERATOR

}  // namespace mobula_ops::mobula_detail::float16

#if MOBULA_NVIDIA_HALF
#include "gpu/nvidia_half.h"
#endif

namespace mobula_ops {

#if !MOBULA_NVIDIA_HALF
using half = mobula_detail::float16::Float16<mobula_detail::float16::Half>;
using bfloat16 = mobula_detail::float16::Float16<mobula_detail::float16::Brain>;

namespace mobula_detail::float16 {
template <typename T>
constexpr bool kIsFloat16 = std::is_same_v<T, half> || std::is_same_v<T, bfloat16>;
}
#endif

// The type to accumulate values of T in.
template <typename T>
using acc_t = std::conditional_t<mobula_detail::float16::kIsFloat16<std::remove_cv_t<T>>, float, T>;

}  // namespace mobula_ops

template <typename Format>
struct std::numeric_limits<mobula_ops::mobula_detail::float16::Float16<Format>> {
 private:
  using T = mobula_ops::mobula_detail::float16::Float16<Format>;
  static constexpr int kFraction = Format::kFractionBits;
  static constexpr int kBias = (1 << (14 - kFraction)) - 1;
  static constexpr int kInfinity = (2 * kBias + 1) << kFraction;
  static constexpr bool kIsHalf = kFraction == 10;

 public:
  static constexpr bool is_specialized = true, is_signed = true, is_bounded = true;
  static constexpr bool is_integer = false, is_exact = false, is_modulo = false;
  static constexpr bool is_iec559 = kIsHalf;
  static constexpr bool has_infinity = true, has_quiet_NaN = true, has_signaling_NaN = true;
  static constexpr bool has_denorm_loss = false, traps = false, tinyness_before = false;
  static constexpr std::float_denorm_style has_denorm = std::denorm_present;
  static constexpr std::float_round_style round_style = std::round_to_nearest;
  static constexpr int radix = 2, digits = kFraction + 1;
  static constexpr int digits10 = kIsHalf ? 3 : 2, max_digits10 = kIsHalf ? 5 : 4;
  static constexpr int min_exponent = 2 - kBias, max_exponent = kBias + 1;
  static constexpr int min_exponent10 = kIsHalf ? -4 : -37, max_exponent10 = kIsHalf ? 4 : 38;

  MOBULA_INLINE static constexpr T min() noexcept { return T::from_bits(1 << kFraction); }
  MOBULA_INLINE static constexpr T max() noexcept { return T::from_bits(kInfinity - 1); }
  MOBULA_INLINE static constexpr T lowest() noexcept { return -max(); }
  MOBULA_INLINE static constexpr T denorm_min() noexcept { return T::from_bits(1); }
  MOBULA_INLINE static constexpr T infinity() noexcept { return T::from_bits(kInfinity); }
  MOBULA_INLINE static constexpr T signaling_NaN() noexcept { return T::from_bits(kInfinity + 1); }
  MOBULA_INLINE static constexpr T quiet_NaN() noexcept {
    return T::from_bits(kInfinity + (1 << (kFraction - 1)));
  }
  MOBULA_INLINE static constexpr T epsilon() noexcept {
    return T::from_bits((kBias - kFraction) << kFraction);
  }
  MOBULA_INLINE static constexpr T round_error() noexcept {
    return T::from_bits((kBias - 1) << kFraction);
  }
};

#if MOBULA_NVIDIA_HALF
#define MOBULA_NVIDIA_LIMITS(type, Format)                           \
  template <>                                                        \
  struct std::numeric_limits<type>                                   \
      : mobula_ops::mobula_detail::float16::Limits<type, type##_raw, \
                                                   mobula_ops::mobula_detail::float16::Format> {};
MOBULA_NVIDIA_LIMITS(__half, Half)
MOBULA_NVIDIA_LIMITS(__nv_bfloat16, Brain)
#undef MOBULA_NVIDIA_LIMITS
#endif

#endif  // MOBULA_HALF_H_
