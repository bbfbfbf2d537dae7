// Stands in for <complex>, with every function written in real arithmetic. See complex.h.
//
// As in PyTorch and CUDA, a product or a quotient of infinities may have a NaN as a part.
#ifndef MOBULA_COMPLEX_IN_PARTS_H_
#define MOBULA_COMPLEX_IN_PARTS_H_

// These are the guards of the standard libraries' own headers, which then add nothing.
#define _GLIBCXX_COMPLEX 1
#define _LIBCPP_COMPLEX

#include <cmath>
#include <limits>
#include <type_traits>

#include "base.h"
#include "math.h"

namespace std {
inline namespace mobula_in_parts {

template <typename T>
struct complex {
  using value_type = T;

  complex() = default;
  MOBULA_INLINE constexpr complex(T real, T imag = 0) : real_(real), imag_(imag) {}
  template <typename U>
  MOBULA_INLINE constexpr complex(const complex<U>& z) : real_(T(z.real_)), imag_(T(z.imag_)) {}

  MOBULA_INLINE constexpr T real() const { return real_; }
  MOBULA_INLINE constexpr T imag() const { return imag_; }
  MOBULA_INLINE void real(T part) { real_ = part; }
  MOBULA_INLINE void imag(T part) { imag_ = part; }

#define MOBULA_ASSIGNMENT(op)                                                 \
  MOBULA_INLINE complex& operator op## = (T x) { return *this = *this op x; } \
  template <typename U>                                                       \
  MOBULA_INLINE complex& operator op## = (const complex<U>& z) {              \
    return *this = *this op complex(z);                                       \
  }
  MOBULA_ASSIGNMENT(*)
  MOBULA_ASSIGNMENT(/)
#undef MOBULA_ASSIGNMENT

  // Each part is an update of its own, so iterations that meet can share it.
#define MOBULA_UPDATE(op)                                               \
  MOBULA_INLINE complex& operator op(T x) { return real_ op x, *this; } \
  template <typename U>                                                 \
  MOBULA_INLINE complex& operator op(complex<U> z) {                    \
    return real_ op T(z.real_), imag_ op T(z.imag_), *this;             \
  }
  MOBULA_UPDATE(+=)
  MOBULA_UPDATE(-=)
#undef MOBULA_UPDATE

  T real_ = 0, imag_ = 0;
};

// As the type of a parameter, this takes any number that converts to T.
template <typename T>
using part_t = typename complex<T>::value_type;

#define MOBULA_FUNCTION \
  template <typename T> \
  MOBULA_INLINE
#define MOBULA_CONSTANT MOBULA_FUNCTION constexpr

MOBULA_CONSTANT T real(complex<T> z) { return z.real_; }
MOBULA_CONSTANT T imag(complex<T> z) { return z.imag_; }
MOBULA_CONSTANT T norm(complex<T> z) { return z.real_ * z.real_ + z.imag_ * z.imag_; }
MOBULA_CONSTANT complex<T> conj(complex<T> z) { return {z.real_, -z.imag_}; }

MOBULA_CONSTANT complex<T> operator+(complex<T> z) { return z; }
MOBULA_CONSTANT complex<T> operator-(complex<T> z) { return {-z.real_, -z.imag_}; }
MOBULA_CONSTANT complex<T> operator+(complex<T> a, complex<T> b) {
  return {a.real_ + b.real_, a.imag_ + b.imag_};
}
MOBULA_CONSTANT complex<T> operator+(complex<T> a, part_t<T> b) { return {a.real_ + b, a.imag_}; }
MOBULA_CONSTANT complex<T> operator+(part_t<T> a, complex<T> b) { return b + a; }
MOBULA_CONSTANT complex<T> operator-(complex<T> a, complex<T> b) {
  return {a.real_ - b.real_, a.imag_ - b.imag_};
}
MOBULA_CONSTANT complex<T> operator-(complex<T> a, part_t<T> b) { return {a.real_ - b, a.imag_}; }
MOBULA_CONSTANT complex<T> operator-(part_t<T> a, complex<T> b) { return {a - b.real_, -b.imag_}; }
MOBULA_CONSTANT complex<T> operator*(complex<T> a, part_t<T> b) {
  return {a.real_ * b, a.imag_ * b};
}
MOBULA_CONSTANT complex<T> operator*(part_t<T> a, complex<T> b) { return b * a; }
MOBULA_CONSTANT complex<T> operator/(complex<T> a, part_t<T> b) {
  return {a.real_ / b, a.imag_ / b};
}
MOBULA_CONSTANT bool operator==(complex<T> a, complex<T> b) {
  return a.real_ == b.real_ && a.imag_ == b.imag_;
}
MOBULA_CONSTANT bool operator==(complex<T> a, part_t<T> b) { return a == complex<T>(b); }
MOBULA_CONSTANT bool operator==(part_t<T> a, complex<T> b) { return b == a; }
MOBULA_CONSTANT bool operator!=(complex<T> a, complex<T> b) { return !(a == b); }
MOBULA_CONSTANT bool operator!=(complex<T> a, part_t<T> b) { return !(a == b); }
MOBULA_CONSTANT bool operator!=(part_t<T> a, complex<T> b) { return !(a == b); }

MOBULA_CONSTANT complex<T> operator*(complex<T> a, complex<T> b) {
  return {a.real_ * b.real_ - a.imag_ * b.imag_, a.real_ * b.imag_ + a.imag_ * b.real_};
}

// Dividing both by the divisor's larger part keeps its norm in range, and changes no derivative.
MOBULA_FUNCTION complex<T> operator/(complex<T> a, complex<T> b) {
  namespace math = mobula_ops::math;
  const T size = math::stop_gradient(math::max(math::abs(b.real_), math::abs(b.imag_)));
  if (size == 0) return a / size;
  if (size > numeric_limits<T>::max()) return a * T(0);
  return a / size * (conj(b / size) / norm(b / size));
}
MOBULA_FUNCTION complex<T> operator/(part_t<T> a, complex<T> b) { return complex<T>(a) / b; }

// At zero, these two have no gradient.
MOBULA_FUNCTION T abs(complex<T> z) { return z == T(0) ? T(0) : std::hypot(z.real_, z.imag_); }
MOBULA_FUNCTION T arg(complex<T> z) {
  const T angle = std::atan2(z.imag_, z.real_);
  return z == T(0) ? mobula_ops::math::stop_gradient(angle) : angle;
}

MOBULA_FUNCTION complex<T> polar(const T& length, const T& angle = 0) {
  return {length * mobula_ops::math::cos(angle), length * mobula_ops::math::sin(angle)};
}

MOBULA_FUNCTION complex<T> exp(complex<T> z) {
  const T length = mobula_ops::math::exp(z.real_);
  // Infinity times a sine of 0 would be a NaN.
  if (z.imag_ == 0 && length > numeric_limits<T>::max()) return {length, z.imag_};
  return polar(length, z.imag_);
}
MOBULA_FUNCTION complex<T> log(complex<T> z) { return {mobula_ops::math::log(abs(z)), arg(z)}; }
MOBULA_FUNCTION complex<T> log10(complex<T> z) { return log(z) * T(0.43429448190325182765); }

// The larger part is found first, so that nothing cancels.
MOBULA_FUNCTION complex<T> sqrt(complex<T> z) {
  if (z == T(0)) return {0, z.imag_};
  const T x = z.real_ < 0 ? -z.real_ : z.real_;
  const T large = mobula_ops::math::sqrt(abs(z) / 2 + x / 2), small = z.imag_ / (2 * large);
  if (z.real_ >= 0) return {large, small};
  return std::signbit(z.imag_) ? complex<T>(-small, -large) : complex<T>(small, large);
}

MOBULA_FUNCTION complex<T> pow(complex<T> z, complex<T> power) {
  if (z == T(0)) return power == T(0) ? complex<T>(1) : power == T(1) ? z : complex<T>(0);
  return exp(power * log(z));
}
MOBULA_FUNCTION complex<T> pow(complex<T> z, part_t<T> power) { return pow(z, complex<T>(power)); }
MOBULA_FUNCTION complex<T> pow(part_t<T> x, complex<T> power) { return pow(complex<T>(x), power); }
template <typename T, typename Whole, typename = enable_if_t<is_integral_v<Whole>>>
MOBULA_INLINE complex<T> pow(complex<T> z, Whole power) {
  return power == 2 ? z * z : pow(z, T(power));
}

MOBULA_FUNCTION complex<T> sinh(complex<T> z) {
  const complex<T> turn = polar(T(1), z.imag_);
  return {std::sinh(z.real_) * turn.real_, std::cosh(z.real_) * turn.imag_};
}
MOBULA_FUNCTION complex<T> cosh(complex<T> z) {
  const complex<T> turn = polar(T(1), z.imag_);
  return {std::cosh(z.real_) * turn.real_, std::sinh(z.real_) * turn.imag_};
}
// Far from the imaginary axis, sinh and cosh would overflow.
MOBULA_FUNCTION complex<T> tanh(complex<T> z) {
  if (mobula_ops::math::abs(z.real_) < 20) return sinh(z) / cosh(z);
  const T sign = z.real_ < 0 ? -1 : 1;
  return sign * (T(1) - T(2) * exp(-2 * sign * z));
}

// Each of these is a hyperbolic function, turned by a right angle.
MOBULA_FUNCTION complex<T> cos(complex<T> z) { return cosh(complex<T>(-z.imag_, z.real_)); }
MOBULA_FUNCTION complex<T> sin(complex<T> z) {
  const complex<T> turned = sinh(complex<T>(-z.imag_, z.real_));
  return {turned.imag_, -turned.real_};
}
MOBULA_FUNCTION complex<T> tan(complex<T> z) {
  const complex<T> turned = tanh(complex<T>(-z.imag_, z.real_));
  return {turned.imag_, -turned.real_};
}

#undef MOBULA_CONSTANT
#undef MOBULA_FUNCTION

// These take a real number too, so that one template can serve both kinds.
#define MOBULA_OF_REAL(name, result)                                    \
  template <typename T, typename = enable_if_t<is_arithmetic_v<T>>,     \
            typename Real = conditional_t<is_integral_v<T>, double, T>> \
  MOBULA_INLINE result name(T x) {                                      \
    return name(complex<Real>(x));                                      \
  }
MOBULA_OF_REAL(real, Real)
MOBULA_OF_REAL(imag, Real)
MOBULA_OF_REAL(norm, Real)
MOBULA_OF_REAL(arg, Real)
MOBULA_OF_REAL(conj, complex<Real>)
#undef MOBULA_OF_REAL

}  // namespace mobula_in_parts
}  // namespace std

#endif  // MOBULA_COMPLEX_IN_PARTS_H_
