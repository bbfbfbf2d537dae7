// The functions of numbers that CUDA adds to <cmath>. Its fast ones are as exact as any other here.
#ifndef MOBULA_CUDA_MATH_H_
#define MOBULA_CUDA_MATH_H_

#include <math.h>

#include <cstdint>
#include <limits>

#include "../gradient/arithmetic.h"
#include "../math.h"
#include "qualifiers.h"

#define CUDART_INF_F __builtin_inff()
#define CUDART_INF __builtin_inf()
#define CUDART_NAN_F __builtin_nanf("")
#define CUDART_NAN __builtin_nan("")
#define CUDART_PI_F 3.141592654f
#define CUDART_PI 3.141592653589793

// Some C libraries declare these, with or without a definition.
#define __expf mobula_expf
#define __exp10f mobula_exp10f
#define __logf mobula_logf
#define __log2f mobula_log2f
#define __log10f mobula_log10f
#define __sinf mobula_sinf
#define __cosf mobula_cosf
#define __tanf mobula_tanf
#define __powf mobula_powf
#define __sincosf mobula_sincos
#define sincosf mobula_sincos
#define sincos mobula_sincos
#define exp10f mobula_exp10f

MOBULA_CUDA_WORD float __expf(float x) { return std::exp(x); }
MOBULA_CUDA_WORD float __exp10f(float x) { return std::pow(10.f, x); }
MOBULA_CUDA_WORD float __logf(float x) { return std::log(x); }
MOBULA_CUDA_WORD float __log2f(float x) { return std::log2(x); }
MOBULA_CUDA_WORD float __log10f(float x) { return std::log10(x); }
MOBULA_CUDA_WORD float __sinf(float x) { return std::sin(x); }
MOBULA_CUDA_WORD float __cosf(float x) { return std::cos(x); }
MOBULA_CUDA_WORD float __tanf(float x) { return std::tan(x); }
MOBULA_CUDA_WORD float __powf(float x, float n) { return std::pow(x, n); }
MOBULA_CUDA_WORD float __fdividef(float a, float b) { return a / b; }
MOBULA_CUDA_WORD float fdividef(float a, float b) { return a / b; }
MOBULA_CUDA_WORD float __frsqrt_rn(float x) { return mobula_ops::math::rsqrt(x); }
MOBULA_CUDA_WORD float __saturatef(float x) { return x >= 0 ? (x > 1 ? 1 : x) : 0; }
MOBULA_CUDA_WORD float rsqrt(float x) { return mobula_ops::math::rsqrt(x); }

// `name` turns a function's name into the one for T, as from rsqrt to rsqrtf.
#define MOBULA_CUDA_FUNCTIONS(T, name)                                                        \
  MOBULA_CUDA_WORD T name(rsqrt)(T x) { return mobula_ops::math::rsqrt(x); }                  \
  MOBULA_CUDA_WORD T name(rcbrt)(T x) { return 1 / std::cbrt(x); }                            \
  MOBULA_CUDA_WORD T name(rhypot)(T a, T b) { return 1 / std::hypot(a, b); }                  \
  MOBULA_CUDA_WORD T name(norm3d)(T a, T b, T c) { return std::hypot(a, b, c); }              \
  MOBULA_CUDA_WORD T name(rnorm3d)(T a, T b, T c) { return 1 / std::hypot(a, b, c); }         \
  MOBULA_CUDA_WORD T name(normcdf)(T x) { return std::erfc(x * T(-M_SQRT1_2)) / 2; }          \
  MOBULA_CUDA_WORD T name(sinpi)(T x) { return std::sin(M_PI * (x - 2 * std::rint(x / 2))); } \
  MOBULA_CUDA_WORD T name(cospi)(T x) { return std::cos(M_PI * (x - 2 * std::rint(x / 2))); } \
  MOBULA_CUDA_WORD void name(sincospi)(T x, T * s, T * c) {                                   \
    *s = name(sinpi)(x), *c = name(cospi)(x);                                                 \
  }                                                                                           \
  MOBULA_CUDA_WORD void sincos(T x, T* s, T* c) { *s = std::sin(x), *c = std::cos(x); }
#define MOBULA_FOR_FLOAT(name) name##f
#define MOBULA_FOR_DOUBLE(name) name
MOBULA_CUDA_FUNCTIONS(float, MOBULA_FOR_FLOAT)
MOBULA_CUDA_FUNCTIONS(double, MOBULA_FOR_DOUBLE)
#undef MOBULA_FOR_FLOAT
#undef MOBULA_FOR_DOUBLE
#undef MOBULA_CUDA_FUNCTIONS

// Arithmetic that rounds to the nearest. CUDA's other roundings are left out.
#define MOBULA_CUDA_ARITHMETIC(T, prefix)                       \
  MOBULA_CUDA_WORD T prefix##add_rn(T a, T b) { return a + b; } \
  MOBULA_CUDA_WORD T prefix##sub_rn(T a, T b) { return a - b; } \
  MOBULA_CUDA_WORD T prefix##mul_rn(T a, T b) { return a * b; } \
  MOBULA_CUDA_WORD T prefix##div_rn(T a, T b) { return a / b; } \
  MOBULA_CUDA_WORD T prefix##rcp_rn(T x) { return 1 / x; }      \
  MOBULA_CUDA_WORD T prefix##sqrt_rn(T x) { return std::sqrt(x); }
MOBULA_CUDA_ARITHMETIC(float, __f)
MOBULA_CUDA_ARITHMETIC(double, __d)
#undef MOBULA_CUDA_ARITHMETIC
MOBULA_CUDA_WORD float __fmaf_rn(float a, float b, float c) { return std::fma(a, b, c); }
MOBULA_CUDA_WORD double __fma_rn(double a, double b, double c) { return std::fma(a, b, c); }

namespace mobula_cuda {
// Takes a whole number. As on a GPU, one that is out of range saturates, and a NaN gives 0.
template <typename To, typename From>
MOBULA_INLINE To saturated(From x) {
  constexpr To lowest = std::numeric_limits<To>::min(), highest = std::numeric_limits<To>::max();
  return x >= From(highest) ? highest : x >= From(lowest) ? To(x) : x < 0 ? lowest : To(0);
}
}  // namespace mobula_cuda

// `Wide` is the type in which a From is rounded.
#define MOBULA_CUDA_TO_INTEGER(name, From, Wide, To)                                               \
  MOBULA_CUDA_WORD To name##_rn(From x) { return mobula_cuda::saturated<To>(std::rint(Wide(x))); } \
  MOBULA_CUDA_WORD To name##_rz(From x) {                                                          \
    return mobula_cuda::saturated<To>(std::trunc(Wide(x)));                                        \
  }                                                                                                \
  MOBULA_CUDA_WORD To name##_rd(From x) {                                                          \
    return mobula_cuda::saturated<To>(std::floor(Wide(x)));                                        \
  }                                                                                                \
  MOBULA_CUDA_WORD To name##_ru(From x) { return mobula_cuda::saturated<To>(std::ceil(Wide(x))); }
#define MOBULA_CUDA_CONVERSIONS(name, T, Wide)                       \
  MOBULA_CUDA_TO_INTEGER(__##name##2int, T, Wide, int)               \
  MOBULA_CUDA_TO_INTEGER(__##name##2uint, T, Wide, unsigned)         \
  MOBULA_CUDA_TO_INTEGER(__##name##2ll, T, Wide, long long)          \
  MOBULA_CUDA_WORD T __int2##name##_rn(int x) { return T(x); }       \
  MOBULA_CUDA_WORD T __uint2##name##_rn(unsigned x) { return T(x); } \
  MOBULA_CUDA_WORD T __ll2##name##_rn(long long x) { return T(x); }
MOBULA_CUDA_CONVERSIONS(float, float, float)
MOBULA_CUDA_CONVERSIONS(double, double, double)
MOBULA_CUDA_WORD float __double2float_rn(double x) { return float(x); }

#define MOBULA_CUDA_BIT_CASTS(a, A, b, B)                                                 \
  MOBULA_CUDA_WORD B __##a##_as_##b(A x) { return mobula_ops::gradient::bit_cast<B>(x); } \
  MOBULA_CUDA_WORD A __##b##_as_##a(B x) { return mobula_ops::gradient::bit_cast<A>(x); }
MOBULA_CUDA_BIT_CASTS(float, float, int, int)
MOBULA_CUDA_BIT_CASTS(float, float, uint, unsigned)
MOBULA_CUDA_BIT_CASTS(double, double, longlong, long long)

MOBULA_CUDA_WORD int __popc(unsigned x) {
  x -= x >> 1 & 0x55555555;
  x = (x & 0x33333333) + (x >> 2 & 0x33333333);
  return ((x + (x >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24;
}
MOBULA_CUDA_WORD int __popcll(unsigned long long x) { return __popc(x) + __popc(x >> 32); }
MOBULA_CUDA_WORD int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
MOBULA_CUDA_WORD int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
MOBULA_CUDA_WORD int __ffs(unsigned x) { return 32 - __clz(x & -x); }
MOBULA_CUDA_WORD int __ffsll(unsigned long long x) { return 64 - __clzll(x & -x); }
MOBULA_CUDA_WORD unsigned __brev(unsigned x) {
  x = (x >> 1 & 0x55555555) | (x & 0x55555555) << 1;
  x = (x >> 2 & 0x33333333) | (x & 0x33333333) << 2;
  x = (x >> 4 & 0x0f0f0f0f) | (x & 0x0f0f0f0f) << 4;
  x = (x >> 8 & 0x00ff00ff) | (x & 0x00ff00ff) << 8;
  return x >> 16 | x << 16;
}
MOBULA_CUDA_WORD int __mulhi(int a, int b) { return std::int64_t(a) * b >> 32; }
MOBULA_CUDA_WORD unsigned __umulhi(unsigned a, unsigned b) { return std::uint64_t(a) * b >> 32; }
MOBULA_CUDA_WORD unsigned __umul24(unsigned a, unsigned b) {
  return (a & 0xffffff) * (b & 0xffffff);
}
MOBULA_CUDA_WORD int __mul24(int a, int b) {
  return unsigned(int(unsigned(a) << 8) >> 8) * unsigned(int(unsigned(b) << 8) >> 8);
}

#endif  // MOBULA_CUDA_MATH_H_
