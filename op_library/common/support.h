// Keeps a random draw off an end of its range, which rounding to T could otherwise reach.
#ifndef LIBRARY_SUPPORT_H_
#define LIBRARY_SUPPORT_H_

#include <limits>

namespace library {

// The least positive number of T.
template <typename T>
MOBULA_DEVICE acc_t<T> least_positive() {
  return std::numeric_limits<T>::denorm_min();
}

// A number of T below x. It is the nearest one, except near the least normal number, where it may
// be the next. See "Computing predecessor and successor in rounding to nearest" by Rump,
// Zimmermann, Boldo and Melquiond (2009).
template <typename T>
MOBULA_DEVICE acc_t<T> just_below(acc_t<T> x) {
  const acc_t<T> epsilon = std::numeric_limits<T>::epsilon();
  const acc_t<T> size = math::abs(math::stop_gradient(x));
  return T(x - (epsilon / 2 * (1 + epsilon) * size + least_positive<T>()));
}

// Moves a draw that is outside to a number next to it. The draw keeps its gradient.
template <typename A>
MOBULA_DEVICE A moved_if(bool is_outside, A draw, A inside) {
  return draw + math::stop_gradient(is_outside ? inside - draw : A(0));
}

}  // namespace library

#endif  // LIBRARY_SUPPORT_H_
