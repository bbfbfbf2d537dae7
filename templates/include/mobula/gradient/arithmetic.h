// The arithmetic of a derived gradient. _compiler/ops.py says where each function is needed.
#ifndef MOBULA_GRADIENT_ARITHMETIC_H_
#define MOBULA_GRADIENT_ARITHMETIC_H_

#include <limits>

#include "../base.h"
#include "../math/bits.h"

namespace mobula_ops::gradient {

// T may also be a Lanes, which brings its own `select`.
using math::mobula_detail::select;

// d * x, except that a zero d gives zero even if x is infinite or NaN.
template <typename T>
MOBULA_INLINE T times(T d, T x) {
  return select(d == 0, T(0), d * x);
}

// The same, if either is zero.
template <typename T>
MOBULA_INLINE T guarded(T d, T x) {
  // With one choice for both conditions, g++ may not vectorise a loop that has branches.
  return select(x == 0, T(0), times(d, x));
}

// d / x, except that a zero d gives zero.
template <typename T>
MOBULA_INLINE T over(T d, T x) {
  return select(d == 0, T(0), d / x);
}

// The same, and an infinite x also gives zero.
template <typename T>
MOBULA_INLINE T shrunk(T d, T x) {
  return select((d == 0) | (1 / x == 0), T(0), d / x);
}

// Converts the end of a loop to the type of its counter. A plain cast could wrap a very low end
// round to a high one.
template <typename Counter, typename T>
MOBULA_INLINE Counter count(T end) {
  constexpr T lowest = std::numeric_limits<Counter>::lowest();
  return Counter(end < lowest ? lowest : end);
}

// std::max and std::min, without their references.
template <typename T>
MOBULA_INLINE T larger(T a, T b) {
  return a < b ? b : a;
}
template <typename T>
MOBULA_INLINE T smaller(T a, T b) {
  return b < a ? b : a;
}

template <typename To, typename From>
MOBULA_INLINE To bit_cast(From from) {
  To to;
  __builtin_memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

// The C++ compiler cannot see through this, and so fuses no operation with the next one.
template <typename T>
MOBULA_INLINE T pinned(T x) {
#if MOBULA_ON_GPU && MOBULA_NVIDIA_HALF
  return *static_cast<volatile T*>(&x);
#else
  asm("" : "+m"(x));
  return x;
#endif
}

// How many binary digits a positive number has.
MOBULA_INLINE int digits_of(int64_t number) {
#if MOBULA_ON_GPU
  return 64 - __clzll(number);
#else
  return 64 - __builtin_clzll(number);
#endif
}

MOBULA_INLINE bool rarely(bool condition) { return __builtin_expect(condition, 0); }

}  // namespace mobula_ops::gradient

#endif  // MOBULA_GRADIENT_ARITHMETIC_H_
