// The floating types of 16 and 8 bits. They are only for storage, and compute in float.
#ifndef MOBULA_NARROW_FLOATS_H_
#define MOBULA_NARROW_FLOATS_H_

#include <cstdint>
#include <limits>
#include <type_traits>

#include "base.h"
#include "math/bits.h"

// The types have their own namespace, so that argument-dependent lookup finds only their operators.
namespace mobula_ops::mobula_detail::narrow {

// Argument-dependent lookup ignores this, whereas it would see a using-declaration.
using namespace math::mobula_detail;

// In the conversions, U is uint32_t and F is float, or each holds one of those for every SIMD lane.

// Without infinities, the highest exponent holds numbers too, and only one NaN.
template <int ExponentBits, int FractionBits, bool HasInfinity = true>
struct Format {
  static constexpr int kFractionBits = FractionBits, kBias = (1 << (ExponentBits - 1)) - 1;
  static constexpr bool kHasInfinity = HasInfinity;
  static constexpr std::uint32_t kSign = 1 << (ExponentBits + FractionBits);
  // The bits that follow those of the largest number. A value that is too large gets them.
  static constexpr std::uint32_t kBeyond = kSign - (HasInfinity ? 1 << FractionBits : 1);
  static constexpr std::uint32_t kNaN = kBeyond | 1 << (FractionBits - 1);
  using Word = std::conditional_t<(kSign > 0x80), std::uint16_t, std::uint8_t>;

  template <typename U, typename F = Like<U, float>>
  MOBULA_INLINE static constexpr F decode(U bits) {
    const U size = (bits & (kSign - 1)) << kDropped;
    const F normal = reinterpret<float>(size + kRebias);
    // This uses only normal floats, so it works even when the processor flushes subnormals.
    const F subnormal = reinterpret<float>(size + to_bits(kSmallest)) - kSmallest;
    const U finite = to_bits(select(normal < kSmallest, subnormal, normal));
    const U top = select(normal >= beyond(), U(0x7f800000), U(0));
    return reinterpret<float>(finite | top | (bits & kSign) << kToSign);
  }

  template <typename F, typename U = Bits<F>>
  MOBULA_INLINE static constexpr U encode(F value) {
    const U size = to_bits(value) & 0x7fffffff;
    const F positive = reinterpret<float>(size);
    const U tie = (size >> kDropped & 1) + ((1 << (kDropped - 1)) - 1);
    const U normal = (size - kRebias + tie) >> kDropped;
    // One ULP of this equals the smallest subnormal, so the addition does the rounding.
    constexpr float anchor = kSmallest * (1 << kDropped);
    const U subnormal = to_bits(positive + anchor) - to_bits(anchor);
    const U finite = select(positive < kSmallest, subnormal, normal);
    const U other = select(value != value, U(kNaN), U(kBeyond));
    return select(positive < beyond(), finite, other) | (to_bits(value) >> kToSign & kSign);
  }

 private:
  static constexpr int kDropped = 23 - FractionBits, kToSign = 31 - ExponentBits - FractionBits;
  static constexpr std::uint32_t kRebias = (127 - kBias) << 23;
  // The smallest normal number.
  static constexpr float kSmallest = 2.0f / float(1 << kBias % 32);

  MOBULA_INLINE static constexpr float beyond() {
    return reinterpret<float>((kBeyond << kDropped) + kRebias);
  }
};

// Each format has the name of its row in mobula_ops/_dtypes.py.
struct float16 : Format<5, 10> {};
struct float8_e4m3fn : Format<4, 3, false> {};
struct float8_e5m2 : Format<5, 2> {};

// The format of bfloat16 ("brain floating point"), which is the upper 16 bits of a float.
struct bfloat16 : Format<8, 7> {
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
// Rounding that float to fewer bits gives the same result as rounding `value` directly.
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
struct Narrow {
  using Word = typename Format::Word;
  Word bits;

  Narrow() = default;

  template <typename T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  MOBULA_INLINE constexpr Narrow(T value) : bits(Word(Format::encode(round_to_odd(value)))) {}

  template <typename Other>
  MOBULA_INLINE constexpr Narrow(Narrow<Other> value) : Narrow(float(value)) {}

  // g++ does not vectorise a copy of a whole struct, as in `y[i] = c ? x[i] : T(0)`, so this
  // operator copies the member. It is a template so that the type stays trivially copyable.
  template <typename = void>
  MOBULA_INLINE constexpr Narrow& operator=(const Narrow&& other) {
    bits = other.bits;
    return *this;
  }

  MOBULA_INLINE static constexpr Narrow from_bits(Word pattern) {
    Narrow result{};
    result.bits = pattern;
    return result;
  }

  MOBULA_INLINE constexpr operator float() const { return Format::decode(std::uint32_t(bits)); }

  MOBULA_INLINE constexpr Narrow operator+() const { return *this; }
  MOBULA_INLINE constexpr Narrow operator-() const { return from_bits(bits ^ Format::kSign); }
};

// These are templates so that they match two equal types only. Every mixed expression is left to
// the built-in operators, through float, and so is never ambiguous.
#define MOBULA_NARROW_OPERATOR(op)                                                         \
  template <typename Format>                                                               \
  MOBULA_INLINE constexpr Narrow<Format> operator op(Narrow<Format> a, Narrow<Format> b) { \
    return float(a) op float(b);                                                           \
  }                                                                                        \
  template <typename Format, typename T, typename = decltype(1.0f op std::declval<T>())>   \
  MOBULA_INLINE constexpr Narrow<Format>& operator op## = (Narrow<Format> & a, T b) {      \
    return a = float(a) op b;                                                              \
  }
MOBULA_NARROW_OPERATOR(+)
MOBULA_NARROW_OPERATOR(-)
MOBULA_NARROW_OPERATOR(*)
MOBULA_NARROW_OPERATOR(/)
#undef MOBULA_NARROW_OPERATOR

}  // namespace mobula_ops::mobula_detail::narrow

#if MOBULA_NVIDIA_HALF
#include "gpu/nvidia_half.h"
#endif

namespace mobula_ops {

#if !MOBULA_NVIDIA_HALF
using half = mobula_detail::narrow::Narrow<mobula_detail::narrow::float16>;
using bfloat16 = mobula_detail::narrow::Narrow<mobula_detail::narrow::bfloat16>;
#endif
using float8_e4m3fn = mobula_detail::narrow::Narrow<mobula_detail::narrow::float8_e4m3fn>;
using float8_e5m2 = mobula_detail::narrow::Narrow<mobula_detail::narrow::float8_e5m2>;

namespace mobula_detail::narrow {
template <typename T>
constexpr bool kIsNarrow = std::is_same_v<T, half> || std::is_same_v<T, mobula_ops::bfloat16>;
template <typename Format>
constexpr bool kIsNarrow<Narrow<Format>> = true;
}  // namespace mobula_detail::narrow

// The type to accumulate values of T in.
template <typename T>
using acc_t = std::conditional_t<mobula_detail::narrow::kIsNarrow<std::remove_cv_t<T>>, float, T>;

}  // namespace mobula_ops

template <typename Format>
struct std::numeric_limits<mobula_ops::mobula_detail::narrow::Narrow<Format>> {
 private:
  using T = mobula_ops::mobula_detail::narrow::Narrow<Format>;
  static constexpr int kFraction = Format::kFractionBits;
  static constexpr int kBias = Format::kBias, kInfinity = Format::kBeyond;
  static constexpr bool kHasInfinity = Format::kHasInfinity;

 public:
  static constexpr bool is_specialized = true, is_signed = true, is_bounded = true;
  static constexpr bool is_integer = false, is_exact = false, is_modulo = false;
  static constexpr bool is_iec559 = kFraction == 10;
  static constexpr bool has_infinity = kHasInfinity, has_signaling_NaN = kHasInfinity;
  static constexpr bool has_quiet_NaN = true;
  static constexpr bool has_denorm_loss = false, traps = false, tinyness_before = false;
  static constexpr std::float_denorm_style has_denorm = std::denorm_present;
  static constexpr std::float_round_style round_style = std::round_to_nearest;
  static constexpr int radix = 2, digits = kFraction + 1;
  static constexpr int digits10 = kFraction * 301 / 1000, max_digits10 = 2 + digits * 301 / 1000;
  static constexpr int min_exponent = 2 - kBias, max_exponent = kBias + 2 - kHasInfinity;
  static constexpr int min_exponent10 = (1 - kBias) * 301 / 1000;
  static constexpr int max_exponent10 = max_exponent * 301 / 1000;

  MOBULA_INLINE static constexpr T min() noexcept { return T::from_bits(1 << kFraction); }
  MOBULA_INLINE static constexpr T max() noexcept { return T::from_bits(kInfinity - 1); }
  MOBULA_INLINE static constexpr T lowest() noexcept { return -max(); }
  MOBULA_INLINE static constexpr T denorm_min() noexcept { return T::from_bits(1); }
  // Without infinities, this is a NaN.
  MOBULA_INLINE static constexpr T infinity() noexcept { return T::from_bits(kInfinity); }
  MOBULA_INLINE static constexpr T signaling_NaN() noexcept {
    return T::from_bits(kInfinity + kHasInfinity);
  }
  MOBULA_INLINE static constexpr T quiet_NaN() noexcept { return T::from_bits(Format::kNaN); }
  MOBULA_INLINE static constexpr T epsilon() noexcept {
    return T::from_bits((kBias - kFraction) << kFraction);
  }
  MOBULA_INLINE static constexpr T round_error() noexcept {
    return T::from_bits((kBias - 1) << kFraction);
  }
};

#if MOBULA_NVIDIA_HALF
#define MOBULA_NVIDIA_LIMITS(type, Format)                          \
  template <>                                                       \
  struct std::numeric_limits<type>                                  \
      : mobula_ops::mobula_detail::narrow::Limits<type, type##_raw, \
                                                  mobula_ops::mobula_detail::narrow::Format> {};
MOBULA_NVIDIA_LIMITS(__half, float16)
MOBULA_NVIDIA_LIMITS(__nv_bfloat16, bfloat16)
#undef MOBULA_NVIDIA_LIMITS
#endif

#endif  // MOBULA_NARROW_FLOATS_H_
