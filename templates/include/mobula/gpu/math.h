// On a GPU, mobula::math is the vendor's library, which is built for the hardware.
#ifndef MOBULA_GPU_MATH_H_
#define MOBULA_GPU_MATH_H_

#include <math.h>

#include "../base.h"

namespace mobula_ops::math::mobula_detail {

#define MOBULA_VENDOR_FUNCTION(name)                         \
  MOBULA_INLINE float name(float x) { return ::name##f(x); } \
  MOBULA_INLINE double name(double x) { return ::name(x); }
MOBULA_VENDOR_FUNCTION(exp)
MOBULA_VENDOR_FUNCTION(expm1)
MOBULA_VENDOR_FUNCTION(log)
MOBULA_VENDOR_FUNCTION(log1p)
MOBULA_VENDOR_FUNCTION(tanh)
MOBULA_VENDOR_FUNCTION(erf)
MOBULA_VENDOR_FUNCTION(sqrt)
MOBULA_VENDOR_FUNCTION(sin)
MOBULA_VENDOR_FUNCTION(cos)
#undef MOBULA_VENDOR_FUNCTION

MOBULA_INLINE float pow(float x, float y) { return y == 2 ? x * x : ::powf(x, y); }
MOBULA_INLINE double pow(double x, double y) { return y == 2 ? x * x : ::pow(x, y); }

template <typename T>
MOBULA_INLINE T rsqrt(T x) {
  return 1 / sqrt(x);
}

template <typename T>
MOBULA_INLINE T sigmoid(T x) {
  const T e = exp(x < 0 ? x : -x);
  return (x < 0 ? e : T(1)) / (1 + e);
}

}  // namespace mobula_ops::math::mobula_detail

#endif  // MOBULA_GPU_MATH_H_
