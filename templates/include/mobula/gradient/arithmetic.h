// The arithmetic of a derived gradient. _gradient/slopes.py says where each function is needed.
#ifndef MOBULA_GRADIENT_ARITHMETIC_H_
#define MOBULA_GRADIENT_ARITHMETIC_H_

#include <cstdint>

#include "../base.h"
#include "../math/bits.h"

namespace mobula_ops::gradient {

// d * x, except that a zero d gives zero even if x is infinite or NaN.
template <typename T>
MOBULA_INLINE T times(T d, T x) {
  return math::mobula_detail::select(d == 0, T(0), d * x);
}

// The same, if either is zero.
template <typename T>
MOBULA_INLINE T guarded(T d, T x) {
  return math::mobula_detail::select((d == 0) | (x == 0), T(0), d * x);
}

// d / x, except that a zero d gives zero.
template <typename T>
MOBULA_INLINE T over(T d, T x) {
  return math::mobula_detail::select(d == 0, T(0), d / x);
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

// A compiler may not reorder a sum of floats. So a loop that only adds to sums runs in rounds of
// kLanes passes, each of which adds to a part of its own.
constexpr int kLanes = MOBULA_FOR_GPU ? 1 : 64;

// The number of passes in the round that starts at `first`.
MOBULA_INLINE int64_t lanes(int64_t first, int64_t stop) {
  return stop - first < kLanes ? stop - first : kLanes;
}

template <typename T>
class Parts {
 public:
  MOBULA_INLINE T& operator[](int64_t lane) { return parts_[lane]; }

  template <int Count = kLanes>
  MOBULA_INLINE T total() {
    if constexpr (Count == 1) {
      return parts_[0];
    } else {
#if !MOBULA_FOR_GPU
#pragma GCC unroll 1
#endif
      for (int k = 0; k < Count / 2; ++k) parts_[k] += parts_[k + Count / 2];
      return total<Count / 2>();
    }
  }

 private:
  T parts_[kLanes] = {};
};

}  // namespace mobula_ops::gradient

#endif  // MOBULA_GRADIENT_ARITHMETIC_H_
