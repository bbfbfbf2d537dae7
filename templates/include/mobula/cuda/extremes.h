// CUDA's min and max, which mix types, and prefer a number to a NaN. Only a `__global__` function
// gets these: in a MOBULA_KERNEL, the two names are those of the standard library.
#ifndef MOBULA_CUDA_EXTREMES_H_
#define MOBULA_CUDA_EXTREMES_H_

#include <cmath>
#include <type_traits>

#include "../math.h"

#define MOBULA_CUDA_EXTREMES(T, smaller, larger)   \
  inline T min(T a, T b) { return smaller(a, b); } \
  inline T max(T a, T b) { return larger(a, b); }
#define MOBULA_CUDA_OF_INTEGERS(T) \
  MOBULA_CUDA_EXTREMES(T, mobula_ops::math::min, mobula_ops::math::max)
MOBULA_CUDA_EXTREMES(float, std::fmin, std::fmax)
MOBULA_CUDA_EXTREMES(double, std::fmin, std::fmax)
MOBULA_CUDA_OF_INTEGERS(int)
MOBULA_CUDA_OF_INTEGERS(unsigned)
MOBULA_CUDA_OF_INTEGERS(long)
MOBULA_CUDA_OF_INTEGERS(unsigned long)
MOBULA_CUDA_OF_INTEGERS(long long)
MOBULA_CUDA_OF_INTEGERS(unsigned long long)
#undef MOBULA_CUDA_OF_INTEGERS
#undef MOBULA_CUDA_EXTREMES
template <typename A, typename B, std::enable_if_t<!std::is_same_v<A, B>, int> = 0>
auto min(A a, B b) -> decltype(a + b) {
  return min(decltype(a + b)(a), decltype(a + b)(b));
}
template <typename A, typename B, std::enable_if_t<!std::is_same_v<A, B>, int> = 0>
auto max(A a, B b) -> decltype(a + b) {
  return max(decltype(a + b)(a), decltype(a + b)(b));
}

#endif  // MOBULA_CUDA_EXTREMES_H_
