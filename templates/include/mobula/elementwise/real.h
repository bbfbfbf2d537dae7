// Real, the class that a formula's T stands for. It is a float or a double, except that any number
// which meets it takes its precision. So 0.5 * x is no double, and std::max(x, 0) compiles.
//
// The toolkit's compiler reads a Real as a plain number. The definitions here run only if a formula
// is built from its author's text.
#ifndef MOBULA_ELEMENTWISE_REAL_H_
#define MOBULA_ELEMENTWISE_REAL_H_

#include <limits>
#include <type_traits>
#include <utility>

#include "../../mobula_op.h"

namespace mobula_formula {

namespace math = ::mobula_ops::math;

template <typename V>
constexpr bool kIsPlain = std::is_arithmetic_v<V> || std::is_enum_v<V>;

template <typename V>
class Real {
 public:
  Real() = default;
  template <typename Number, std::enable_if_t<kIsPlain<Number>, int> = 0>
  MOBULA_INLINE constexpr Real(Number number) : value_(V(number)) {}

  template <typename Number, std::enable_if_t<kIsPlain<Number>, int> = 0>
  MOBULA_INLINE constexpr explicit operator Number() const {
    static_assert(!std::is_floating_point_v<Number>,
                  "A cast from T to float or double would lose the gradient. Stay in T, and use "
                  "math::stop_gradient(x) where none should pass.");
    return Number(value_);
  }

  friend MOBULA_INLINE constexpr V mobula_plain(Real x) { return x.value_; }
  // This is what CHECK and LOG print.
  friend MOBULA_INLINE V mobula_shown(Real x) { return x.value_; }

  friend MOBULA_INLINE constexpr Real operator+(Real x) { return x; }
  friend MOBULA_INLINE constexpr Real operator-(Real x) { return -x.value_; }

#define MOBULA_OPERATOR(Result, symbol)                                   \
  friend MOBULA_INLINE constexpr Result operator symbol(Real x, Real y) { \
    return x.value_ symbol y.value_;                                      \
  }
#define MOBULA_ARITHMETIC(symbol) \
  MOBULA_OPERATOR(Real, symbol)   \
  MOBULA_INLINE constexpr Real& operator symbol## = (Real y) { return *this = *this symbol y; }
  MOBULA_ARITHMETIC(+)
  MOBULA_ARITHMETIC(-)
  MOBULA_ARITHMETIC(*)
  MOBULA_ARITHMETIC(/)
  MOBULA_OPERATOR(bool, ==)
  MOBULA_OPERATOR(bool, !=)
  MOBULA_OPERATOR(bool, <)
  MOBULA_OPERATOR(bool, <=)
  MOBULA_OPERATOR(bool, >)
  MOBULA_OPERATOR(bool, >=)
#undef MOBULA_ARITHMETIC
#undef MOBULA_OPERATOR

  MOBULA_INLINE constexpr Real& operator++() { return *this += 1; }
  MOBULA_INLINE constexpr Real& operator--() { return *this -= 1; }
  MOBULA_INLINE constexpr Real operator++(int) {
    const Real before = *this;
    return ++*this, before;
  }
  MOBULA_INLINE constexpr Real operator--(int) {
    const Real before = *this;
    return --*this, before;
  }

 private:
  V value_ = 0;
};

// The precision of a call's arguments, if each is a Real or a plain number. Any other call, and one
// with no Real at all, must find another overload.
template <typename... Arguments>
using PrecisionOf = decltype(mobula_plain(std::declval<std::common_type_t<Arguments...>>()));

// <algorithm> has these for any one type, so a call with only Reals needs a closer match.
template <typename V>
MOBULA_INLINE Real<V> max(Real<V> x, Real<V> y) {
  return math::max(mobula_plain(x), mobula_plain(y));
}
template <typename V>
MOBULA_INLINE Real<V> min(Real<V> x, Real<V> y) {
  return math::min(mobula_plain(x), mobula_plain(y));
}
template <typename V>
MOBULA_INLINE Real<V> clamp(Real<V> x, Real<V> low, Real<V> high) {
  return x < low ? low : high < x ? high : x;
}

}  // namespace mobula_formula

template <typename V>
struct std::numeric_limits<mobula_formula::Real<V>> : std::numeric_limits<V> {};

// Lets `name` take Reals, mixed with plain numbers. The first template parameter keeps out a call
// that names the type, such as std::max<T>(x, y).
#define MOBULA_FOR_REALS(name, Result, function)                    \
  namespace mobula_formula {                                        \
  template <int = 0, typename... A, typename V = PrecisionOf<A...>> \
  MOBULA_INLINE Result name(A... x) {                               \
    return function(mobula_plain(Real<V>(x))...);                   \
  }                                                                 \
  }                                                                 \
  namespace std {                                                   \
  using ::mobula_formula::name;                                     \
  }
#define MOBULA_OURS(name)                     \
  MOBULA_FOR_REALS(name, Real<V>, math::name) \
  namespace mobula_ops::math {                \
  using ::mobula_formula::name;               \
  }
#define MOBULA_STANDARD(name, Result) MOBULA_FOR_REALS(name, Result, std::name)

// templates/elementwise_start.h.j2 defines the two lists.
MOBULA_OUR_FUNCTIONS(MOBULA_OURS)
MOBULA_OURS(stop_gradient)
#ifdef MOBULA_WITH_MATH
MOBULA_STANDARD_FUNCTIONS(MOBULA_STANDARD)
MOBULA_FOR_REALS(fabs, Real<V>, math::abs)
MOBULA_FOR_REALS(clamp, Real<V>, mobula_formula::clamp<V>)
#endif

#endif  // MOBULA_ELEMENTWISE_REAL_H_
