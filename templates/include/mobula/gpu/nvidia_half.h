// On CUDA, half and bfloat16 are NVIDIA's types. Those convert implicitly both to and from other
// numbers, which makes `2 * h` and `h < 0` ambiguous. This file adds the mixed operators, the
// <cmath> functions and the numeric_limits that the CPU's types have.
#ifndef MOBULA_GPU_NVIDIA_HALF_H_
#define MOBULA_GPU_NVIDIA_HALF_H_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <limits>
#include <type_traits>

#include "../base.h"

namespace mobula_ops {

using half = ::__half;
using bfloat16 = ::__nv_bfloat16;

namespace mobula_detail::narrow {

template <typename T>
constexpr bool kIsNvidias = std::is_same_v<T, half> || std::is_same_v<T, __nv_bfloat16>;

// The type that an operand is computed in. It is ill-formed for any other class, so such a class
// keeps its own operators.
template <typename T>
using Wide = std::enable_if_t<std::is_arithmetic_v<T> || kIsNvidias<T>,
                              std::conditional_t<kIsNvidias<T>, float, T>>;

template <typename A, typename B>
using Both = decltype(Wide<A>() + Wide<B>());

template <typename A, typename B>
using IfMixed = std::enable_if_t<(kIsNvidias<A> || kIsNvidias<B>) && !std::is_same_v<A, B>,
                                 decltype(Wide<A>(), Wide<B>(), int())>;

// numeric_limits for an NVIDIA type, taken from the CPU's type of the same format.
template <typename T, typename Raw, typename Format, typename Ours = Narrow<Format>>
struct Limits : std::numeric_limits<Ours> {
#define MOBULA_LIMIT(name) \
  MOBULA_INLINE static T name() noexcept { return Raw{std::numeric_limits<Ours>::name().bits}; }
  MOBULA_LIMIT(min)
  MOBULA_LIMIT(max)
  MOBULA_LIMIT(lowest)
  MOBULA_LIMIT(denorm_min)
  MOBULA_LIMIT(infinity)
  MOBULA_LIMIT(signaling_NaN)
  MOBULA_LIMIT(quiet_NaN)
  MOBULA_LIMIT(epsilon)
  MOBULA_LIMIT(round_error)
#undef MOBULA_LIMIT
};

}  // namespace mobula_detail::narrow
}  // namespace mobula_ops

// These operators are global, because that is where argument-dependent lookup looks for NVIDIA's
// types.
#define MOBULA_MIXED_OPERATOR(op)                                                           \
  template <typename A, typename B, ::mobula_ops::mobula_detail::narrow::IfMixed<A, B> = 0> \
  MOBULA_INLINE auto operator op(const A& a, const B& b) {                                  \
    using ::mobula_ops::mobula_detail::narrow::Wide;                                        \
    return Wide<A>(a) op Wide<B>(b);                                                        \
  }
#define MOBULA_MIXED_ARITHMETIC(op, assignment)                                             \
  MOBULA_MIXED_OPERATOR(op)                                                                 \
  template <typename A, typename B, ::mobula_ops::mobula_detail::narrow::IfMixed<A, B> = 0> \
  MOBULA_INLINE A& operator assignment(A& a, const B& b) {                                  \
    return a = static_cast<A>(a op b);                                                      \
  }
MOBULA_MIXED_ARITHMETIC(+, +=)
MOBULA_MIXED_ARITHMETIC(-, -=)
MOBULA_MIXED_ARITHMETIC(*, *=)
MOBULA_MIXED_ARITHMETIC(/, /=)
MOBULA_MIXED_OPERATOR(==)
MOBULA_MIXED_OPERATOR(!=)
MOBULA_MIXED_OPERATOR(<)
MOBULA_MIXED_OPERATOR(<=)
MOBULA_MIXED_OPERATOR(>)
MOBULA_MIXED_OPERATOR(>=)
#undef MOBULA_MIXED_ARITHMETIC
#undef MOBULA_MIXED_OPERATOR

// On the CPU, the standard functions accept the 16-bit types through their only conversion, to
// float. NVIDIA's types have many conversions, so they need these overloads.
#define MOBULA_THROUGH_FLOAT(name, parameters, condition, ...)                \
  namespace mobula_ops::mobula_detail::narrow {                               \
  template <typename A, typename B = A, std::enable_if_t<condition, int> = 0> \
  MOBULA_INLINE auto name parameters {                                        \
    return std::name(__VA_ARGS__);                                            \
  }                                                                           \
  }                                                                           \
  using mobula_ops::mobula_detail::narrow::name;                              \
  namespace std {                                                             \
  using mobula_ops::mobula_detail::narrow::name;                              \
  }
#define MOBULA_UNARY(name) MOBULA_THROUGH_FLOAT(name, (A a), kIsNvidias<A>, float(a))
#define MOBULA_BINARY(name)                                                                      \
  MOBULA_THROUGH_FLOAT(name, (A a, B b), kIsNvidias<A> || kIsNvidias<B>, Both<A, B>(Wide<A>(a)), \
                       Both<A, B>(Wide<B>(b)))
// clang-format off
MOBULA_UNARY(abs) MOBULA_UNARY(fabs) MOBULA_UNARY(sqrt) MOBULA_UNARY(cbrt)
MOBULA_UNARY(exp) MOBULA_UNARY(exp2) MOBULA_UNARY(expm1) MOBULA_UNARY(erf) MOBULA_UNARY(erfc)
MOBULA_UNARY(log) MOBULA_UNARY(log2) MOBULA_UNARY(log10) MOBULA_UNARY(log1p)
MOBULA_UNARY(sin) MOBULA_UNARY(cos) MOBULA_UNARY(tan) MOBULA_UNARY(tanh) MOBULA_UNARY(atan)
MOBULA_UNARY(asin) MOBULA_UNARY(acos) MOBULA_UNARY(sinh) MOBULA_UNARY(cosh)
MOBULA_UNARY(floor) MOBULA_UNARY(ceil) MOBULA_UNARY(round) MOBULA_UNARY(trunc) MOBULA_UNARY(rint)
MOBULA_UNARY(isnan) MOBULA_UNARY(isinf) MOBULA_UNARY(isfinite)
MOBULA_BINARY(pow) MOBULA_BINARY(atan2) MOBULA_BINARY(fmax) MOBULA_BINARY(fmin) MOBULA_BINARY(fmod)
// clang-format on
#undef MOBULA_BINARY
#undef MOBULA_UNARY
#undef MOBULA_THROUGH_FLOAT

#endif  // MOBULA_GPU_NVIDIA_HALF_H_
