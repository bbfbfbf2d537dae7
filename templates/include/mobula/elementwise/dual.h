// Dual, the dual number that a formula's T stands for. It holds a value and its derivatives
// ("slopes") with respect to N inputs. For higher derivatives, the value is itself a Dual.
#ifndef MOBULA_ELEMENTWISE_DUAL_H_
#define MOBULA_ELEMENTWISE_DUAL_H_

#include <limits>
#include <type_traits>
#include <utility>

#include "../math.h"

// Forces a lambda to be inlined. A single call left in the loop would stop it from vectorising.
#ifdef __OPTIMIZE__
#define MOBULA_INLINE_LAMBDA __attribute__((always_inline))
#else
#define MOBULA_INLINE_LAMBDA
#endif

namespace mobula_ops::mobula_detail::dual {

template <typename V, int N>
struct Dual;

template <typename V>
struct Parts {
  using Real = V;
};
template <typename V, int N>
struct Parts<Dual<V, N>> : Parts<V> {};
// The underlying float or double of a Dual, however deeply it is nested.
template <typename V>
using Real = typename Parts<V>::Real;

template <typename V>
constexpr bool kIsDual = !std::is_same_v<V, Real<V>>;
template <typename V>
using IfNumber = std::enable_if_t<std::is_arithmetic_v<V> || std::is_enum_v<V>, int>;

template <typename V>
MOBULA_INLINE constexpr Real<V> real(const V& x) {
  if constexpr (kIsDual<V>) {
    return real(x.value);
  } else {
    return x;
  }
}

template <typename V>
MOBULA_INLINE constexpr V with_real(const V& x, Real<V> value) {
  if constexpr (kIsDual<V>) {
    return V(with_real(x.value, value), [&](int k) MOBULA_INLINE_LAMBDA { return x.slopes[k]; });
  } else {
    return value;
  }
}

template <typename V, int N>
struct Dual {
  V value;
  V slopes[N > 0 ? N : 1];

  MOBULA_INLINE constexpr Dual() : Dual(0) {}

  // Makes a constant. Its slopes are -0.0, because the compiler may optimise x + -0.0 to x, but may
  // not do that with +0.0.
  template <typename Number, IfNumber<Number> = 0>
  MOBULA_INLINE constexpr Dual(Number number)
      : Dual(V(Real<V>(number)), Constant{}, std::make_integer_sequence<int, N>()) {}

  // Takes the value, and a function that returns slope k. The slopes are filled by pack expansion
  // and not by a loop, so that they are in registers early enough for the formula's loop to
  // vectorise.
  template <typename Slope>
  MOBULA_INLINE constexpr Dual(const V& value, const Slope& slope)
      : Dual(value, slope, std::make_integer_sequence<int, N>()) {}

#ifdef __clang__
  // clang++ would pass a trivially copyable Dual as a short vector, and cannot vectorise a loop
  // that holds such a vector. Explicit copy operations prevent that.
  MOBULA_INLINE constexpr Dual(const Dual& other)
      : Dual(other.value, [&](int k) MOBULA_INLINE_LAMBDA { return other.slopes[k]; }) {}
  MOBULA_INLINE constexpr Dual& operator=(const Dual& other) {
    value = other.value;
    for (int k = 0; k < N; ++k) slopes[k] = other.slopes[k];
    return *this;
  }
#endif

  template <typename Number, IfNumber<Number> = 0>
  MOBULA_INLINE constexpr explicit operator Number() const {
    static_assert(!std::is_floating_point_v<Number>,
                  "A cast from T to float or double would lose the gradient. Stay in T, and use "
                  "math::stop_gradient(x) where none should pass.");
    return Number(real(value));
  }

  MOBULA_INLINE constexpr Dual operator+() const { return *this; }
  MOBULA_INLINE constexpr Dual operator-() const {
    return Dual(-value, [&](int k) MOBULA_INLINE_LAMBDA { return -slopes[k]; });
  }

 private:
  struct Constant {
    MOBULA_INLINE constexpr V operator()(int) const { return V(-Real<V>(0)); }
  };

  template <typename Slope, int... K>
  MOBULA_INLINE constexpr Dual(const V& value, [[maybe_unused]] const Slope& slope,
                               std::integer_sequence<int, K...>)
      : value(value), slopes{slope(K)...} {}
};

template <typename V>
MOBULA_INLINE constexpr V choose(bool condition, const V& a, const V& b) {
  if constexpr (kIsDual<V>) {
    return V(choose(condition, a.value, b.value), [&](int k) MOBULA_INLINE_LAMBDA {
      return choose(condition, a.slopes[k], b.slopes[k]);
    });
  } else {
    return math::mobula_detail::select(condition, a, b);
  }
}

// MOBULA_IS_KNOWN(x) is true if x is a compile-time constant after inlining. A slope that is known
// to be zero gives -0.0, which the compiler drops from every sum. A slope that is zero only at run
// time gives kZeroSlope. On a CPU that is +0.0, because a mask produces it more cheaply.
#if MOBULA_FOR_GPU
#define MOBULA_IS_KNOWN(x) false
constexpr float kZeroSlope = -0.0f;
#else
#define MOBULA_IS_KNOWN(x) __builtin_constant_p(x)
constexpr float kZeroSlope = 0;
#endif

template <typename V>
MOBULA_INLINE constexpr bool is_finite(V x) {
  return x - x == 0;
}

// Returns `slope`, but if `is_flat`, with zero in place of each part that has overflowed.
template <typename V>
MOBULA_INLINE constexpr V without_overflow(bool is_flat, const V& slope) {
  if constexpr (kIsDual<V>) {
    return V(without_overflow(is_flat, slope.value), [&](int k) MOBULA_INLINE_LAMBDA {
      return without_overflow(is_flat, slope.slopes[k]);
    });
  } else {
    if (MOBULA_IS_KNOWN(slope) && is_finite(slope)) return slope;
    return choose(is_flat, choose(is_finite(slope), slope, V(kZeroSlope)), slope);
  }
}

// Returns factor * slope, except that a zero on either side gives zero even if the other side is
// infinite or NaN. That keeps constants out of the chain rule, and lets a function flatten what has
// overflowed, as in sigmoid(exp(x)).
template <typename V>
MOBULA_INLINE constexpr V times(const V& factor, const V& slope) {
  if constexpr (kIsDual<V>) {
    return V(times(factor.value, slope.value), [&](int k) MOBULA_INLINE_LAMBDA {
      return times(factor.slopes[k], slope.value) + times(factor.value, slope.slopes[k]);
    });
  } else {
    if (MOBULA_IS_KNOWN(slope) && slope == 0) return -V(0);
    if (MOBULA_IS_KNOWN(factor) && factor != 0 && is_finite(factor)) return factor * slope;
    if (MOBULA_IS_KNOWN(slope) && is_finite(slope)) return factor * slope;
    // With one choice for both conditions, g++ may not vectorise a formula that has branches.
    return choose(slope == 0, V(kZeroSlope), choose(factor == 0, V(kZeroSlope), factor * slope));
  }
}

// Returns slope / divisor, and likewise zero for a zero slope. It does not multiply by 1 / divisor,
// because that could overflow where the quotient does not. If both have overflowed, as in
// log(exp(x)), the derivative is unknown and the result is NaN.
template <typename V>
MOBULA_INLINE constexpr V over(const V& slope, const V& divisor) {
  if constexpr (kIsDual<V>) {
    const auto quotient = over(slope.value, divisor.value);
    return V(quotient, [&](int k) MOBULA_INLINE_LAMBDA {
      return over(slope.slopes[k] - times(quotient, divisor.slopes[k]), divisor.value);
    });
  } else {
    if (MOBULA_IS_KNOWN(slope) && slope == 0) return -V(0);
    return choose(slope == 0, V(kZeroSlope), slope / divisor);
  }
}

// Declares `name` for two Duals, and for one with a plain number on either side.
#define MOBULA_DUAL_BINARY(specifier, result, name)                              \
  template <typename V, int N>                                                   \
  MOBULA_INLINE specifier result name(const Dual<V, N>& x, const Dual<V, N>& y); \
  template <typename V, int N, typename Number, IfNumber<Number> = 0>            \
  MOBULA_INLINE specifier result name(const Dual<V, N>& x, Number y) {           \
    return name(x, Dual<V, N>(y));                                               \
  }                                                                              \
  template <typename V, int N, typename Number, IfNumber<Number> = 0>            \
  MOBULA_INLINE specifier result name(Number x, const Dual<V, N>& y) {           \
    return name(Dual<V, N>(x), y);                                               \
  }                                                                              \
  template <typename V, int N>                                                   \
  MOBULA_INLINE specifier result name(const Dual<V, N>& x, const Dual<V, N>& y)

#define MOBULA_DUAL Dual<V, N>

MOBULA_DUAL_BINARY(constexpr, MOBULA_DUAL, operator+) {
  return {x.value + y.value, [&](int k) MOBULA_INLINE_LAMBDA { return x.slopes[k] + y.slopes[k]; }};
}
MOBULA_DUAL_BINARY(constexpr, MOBULA_DUAL, operator-) {
  return {x.value - y.value, [&](int k) MOBULA_INLINE_LAMBDA { return x.slopes[k] - y.slopes[k]; }};
}
MOBULA_DUAL_BINARY(constexpr, MOBULA_DUAL, operator*) {
  return {x.value * y.value, [&](int k) MOBULA_INLINE_LAMBDA {
            return times(y.value, x.slopes[k]) + times(x.value, y.slopes[k]);
          }};
}
MOBULA_DUAL_BINARY(constexpr, MOBULA_DUAL, operator/) {
  const V quotient = x.value / y.value;
  // The divisor's slope may overflow a little before the divisor does, as in 1 / exp(10 * x).
  const bool is_flat = real(quotient) / real(y) == 0;
  return {quotient, [&](int k) MOBULA_INLINE_LAMBDA {
            const V of_divisor = without_overflow(is_flat, y.slopes[k]);
            return over(x.slopes[k] + times(-quotient, of_divisor), y.value);
          }};
}

#define MOBULA_DUAL_ASSIGNMENT(op)                                                       \
  template <typename V, int N, typename Other>                                           \
  MOBULA_INLINE constexpr Dual<V, N>& operator op## = (Dual<V, N> & x, const Other& y) { \
    return x = x op y;                                                                   \
  }
MOBULA_DUAL_ASSIGNMENT(+)
MOBULA_DUAL_ASSIGNMENT(-)
MOBULA_DUAL_ASSIGNMENT(*)
MOBULA_DUAL_ASSIGNMENT(/)
#undef MOBULA_DUAL_ASSIGNMENT

#define MOBULA_DUAL_STEP(op, step)                                     \
  template <typename V, int N>                                         \
  MOBULA_INLINE constexpr Dual<V, N>& operator op(Dual<V, N>& x) {     \
    return x += step;                                                  \
  }                                                                    \
  template <typename V, int N>                                         \
  MOBULA_INLINE constexpr Dual<V, N> operator op(Dual<V, N>& x, int) { \
    const Dual<V, N> before = x;                                       \
    x += step;                                                         \
    return before;                                                     \
  }
MOBULA_DUAL_STEP(++, 1)
MOBULA_DUAL_STEP(--, -1)
#undef MOBULA_DUAL_STEP

MOBULA_DUAL_BINARY(constexpr, bool, operator==) { return real(x) == real(y); }
MOBULA_DUAL_BINARY(constexpr, bool, operator!=) { return real(x) != real(y); }
MOBULA_DUAL_BINARY(constexpr, bool, operator<) { return real(x) < real(y); }
MOBULA_DUAL_BINARY(constexpr, bool, operator<=) { return real(x) <= real(y); }
MOBULA_DUAL_BINARY(constexpr, bool, operator>) { return real(x) > real(y); }
MOBULA_DUAL_BINARY(constexpr, bool, operator>=) { return real(x) >= real(y); }

// CHECK and LOG print only the value of a Dual.
template <typename V, int N>
MOBULA_INLINE Real<V> mobula_shown(const Dual<V, N>& x) {
  return real(x);
}

}  // namespace mobula_ops::mobula_detail::dual

template <typename V, int N>
struct std::numeric_limits<mobula_ops::mobula_detail::dual::Dual<V, N>>
    : std::numeric_limits<mobula_ops::mobula_detail::dual::Real<V>> {};

#endif  // MOBULA_ELEMENTWISE_DUAL_H_
