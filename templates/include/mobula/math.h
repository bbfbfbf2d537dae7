// mobula::math: elementary functions with no branch and no library call, so that loops which use
// them vectorise. This file holds the rules for types; math/ holds the numerics.
#ifndef MOBULA_MATH_H_
#define MOBULA_MATH_H_

#include <type_traits>

#include "base.h"
#include "narrow_floats.h"
#if MOBULA_FOR_GPU
#include "gpu/math.h"
#else
#include "math/exponential.h"
#include "math/logarithm.h"
#include "math/power.h"
#include "math/trigonometric.h"
#endif

namespace mobula_ops::math {
namespace mobula_detail {

template <typename T>
constexpr bool kIsNumber =
    std::is_integral_v<T> || std::is_same_v<acc_t<T>, float> || std::is_same_v<T, double>;

// C++'s promotion, except that an integer never widens a 16-bit type.
template <typename A, typename B>
auto promote() {
  if constexpr (std::is_same_v<A, B>) {
    return A();
  } else if constexpr (std::is_integral_v<A> != std::is_integral_v<B>) {
    return std::conditional_t<std::is_integral_v<A>, B, A>();
  } else {
    return acc_t<A>() + acc_t<B>();
  }
}

// Has no `type` unless both arguments are numbers, so that other overloads can take other types.
template <typename A, typename B, bool = kIsNumber<A> && kIsNumber<B>>
struct Promotion {};
template <typename A, typename B>
struct Promotion<A, B, true> {
  using type = decltype(promote<A, B>());
};

template <typename A, typename B = A>
using Common = typename Promotion<A, B>::type;

template <typename A, typename B = A>
using Floating = std::conditional_t<std::is_integral_v<Common<A, B>>, double, Common<A, B>>;

template <typename... Extra>
using IfEmpty = std::enable_if_t<sizeof...(Extra) == 0, int>;

}  // namespace mobula_detail

// The empty parameter pack makes our function lose a tie against the standard library's templates,
// so that sqrt(2) and pow(x, 2) stay unambiguous when both namespaces are in use.
#define MOBULA_MATH_FUNCTION(name)                                                 \
  template <typename T, typename... Extra, mobula_detail::IfEmpty<Extra...> = 0>   \
  MOBULA_INLINE mobula_detail::Floating<T> name(T x, Extra...) {                   \
    return mobula_detail::name(static_cast<acc_t<mobula_detail::Floating<T>>>(x)); \
  }
MOBULA_MATH_FUNCTION(exp)
MOBULA_MATH_FUNCTION(expm1)
MOBULA_MATH_FUNCTION(log)
MOBULA_MATH_FUNCTION(log1p)
MOBULA_MATH_FUNCTION(tanh)
MOBULA_MATH_FUNCTION(sigmoid)
MOBULA_MATH_FUNCTION(erf)
MOBULA_MATH_FUNCTION(sqrt)
MOBULA_MATH_FUNCTION(rsqrt)
MOBULA_MATH_FUNCTION(sin)
MOBULA_MATH_FUNCTION(cos)
#undef MOBULA_MATH_FUNCTION

template <typename A, typename B, typename... Extra, mobula_detail::IfEmpty<Extra...> = 0>
MOBULA_INLINE mobula_detail::Floating<A, B> pow(A x, B y, Extra...) {
  using Wide = acc_t<mobula_detail::Floating<A, B>>;
  return mobula_detail::pow(static_cast<Wide>(x), static_cast<Wide>(y));
}

template <typename T>
MOBULA_INLINE mobula_detail::Common<T> abs(T x) {
  if constexpr (std::is_unsigned_v<T>) {
    return x;
  } else if constexpr (std::is_integral_v<T>) {
    // Negating the most negative value would be undefined; as in NumPy, it maps to itself.
    return x < 0 ? T(-std::make_unsigned_t<T>(x)) : x;
  } else if constexpr (std::is_floating_point_v<T>) {
    return mobula_detail::magnitude(x);
  } else {
#if MOBULA_NVIDIA_HALF
    if constexpr (sizeof(T) == 2)
      return __habs(x);
    else
#endif
      return T::from_bits(x.bits & (sizeof(T) == 2 ? 0x7fff : 0x7f));
  }
}

template <typename A, typename B>
MOBULA_INLINE mobula_detail::Common<A, B> min(A x, B y) {
  using Wide = acc_t<mobula_detail::Common<A, B>>;
  const Wide a = static_cast<Wide>(x), b = static_cast<Wide>(y);
  if constexpr (std::is_integral_v<Wide>) {
    return a < b ? a : b;
  } else {
    return mobula_detail::select((a < b) | (a != a), a, b);
  }
}

template <typename A, typename B>
MOBULA_INLINE mobula_detail::Common<A, B> max(A x, B y) {
  using Wide = acc_t<mobula_detail::Common<A, B>>;
  const Wide a = static_cast<Wide>(x), b = static_cast<Wide>(y);
  if constexpr (std::is_integral_v<Wide>) {
    return a > b ? a : b;
  } else {
    return mobula_detail::select((a > b) | (a != a), a, b);
  }
}

// In a formula for mobula.elementwise, no gradient passes through this.
template <typename T>
MOBULA_INLINE mobula_detail::Common<T> stop_gradient(T x) {
  return x;
}

}  // namespace mobula_ops::math

#endif  // MOBULA_MATH_H_
