// CUDA's 16-bit floats, their pairs, and the functions of both.
#ifndef MOBULA_CUDA_HALVES_H_
#define MOBULA_CUDA_HALVES_H_

#include "../narrow_floats.h"
#include "math.h"
#include "vectors.h"

using __half = mobula_ops::half;
using __nv_bfloat16 = mobula_ops::bfloat16;
using nv_bfloat16 = mobula_ops::bfloat16;

namespace mobula_cuda {

template <typename H>
struct Pair {
  H x, y;
};

// Gives H back, if it is a 16-bit float.
template <typename H>
using IfHalf = std::enable_if_t<std::is_same_v<H, __half> || std::is_same_v<H, __nv_bfloat16>, H>;

#define MOBULA_CUDA_OPERATOR(op)                                    \
  template <typename H>                                             \
  MOBULA_INLINE Pair<H> operator op(Pair<H> a, Pair<H> b) {         \
    return {a.x op b.x, a.y op b.y};                                \
  }                                                                 \
  template <typename H>                                             \
  MOBULA_INLINE Pair<H>& operator op## = (Pair<H> & a, Pair<H> b) { \
    return a = a op b;                                              \
  }
MOBULA_CUDA_OPERATOR(+)
MOBULA_CUDA_OPERATOR(-)
MOBULA_CUDA_OPERATOR(*)
MOBULA_CUDA_OPERATOR(/)
#undef MOBULA_CUDA_OPERATOR

}  // namespace mobula_cuda

using __half2 = mobula_cuda::Pair<__half>;
using half2 = __half2;
using __nv_bfloat162 = mobula_cuda::Pair<__nv_bfloat16>;
using nv_bfloat162 = __nv_bfloat162;

#define MOBULA_CUDA_HALF(h, H)                                                        \
  MOBULA_CUDA_CONVERSIONS(h, H, float)                                                \
  MOBULA_CUDA_BIT_CASTS(h, H, short, short)                                           \
  MOBULA_CUDA_BIT_CASTS(h, H, ushort, unsigned short)                                 \
  MOBULA_CUDA_WORD float __##h##2float(H a) { return a; }                             \
  MOBULA_CUDA_WORD H __float2##h(float a) { return H(a); }                            \
  MOBULA_CUDA_WORD H __float2##h##_rn(float a) { return H(a); }                       \
  MOBULA_CUDA_WORD H __double2##h(double a) { return H(a); }                          \
  MOBULA_CUDA_WORD H __low2##h(H##2 a) { return a.x; }                                \
  MOBULA_CUDA_WORD H __high2##h(H##2 a) { return a.y; }                               \
  MOBULA_CUDA_WORD float __low2float(H##2 a) { return a.x; }                          \
  MOBULA_CUDA_WORD float __high2float(H##2 a) { return a.y; }                         \
  MOBULA_CUDA_WORD float2 __##h##22float2(H##2 a) { return {a.x, a.y}; }              \
  MOBULA_CUDA_WORD H##2 make_##h##2(H a, H b) { return {a, b}; }                      \
  MOBULA_CUDA_WORD H##2 __halves2##h##2(H a, H b) { return {a, b}; }                  \
  MOBULA_CUDA_WORD H##2 __##h##2##h##2(H a) { return {a, a}; }                        \
  MOBULA_CUDA_WORD H##2 __low2##h##2(H##2 a) { return {a.x, a.x}; }                   \
  MOBULA_CUDA_WORD H##2 __high2##h##2(H##2 a) { return {a.y, a.y}; }                  \
  MOBULA_CUDA_WORD H##2 __lowhigh2highlow(H##2 a) { return {a.y, a.x}; }              \
  MOBULA_CUDA_WORD H##2 __float2##h##2_rn(float a) { return {H(a), H(a)}; }           \
  MOBULA_CUDA_WORD H##2 __floats2##h##2_rn(float a, float b) { return {H(a), H(b)}; } \
  MOBULA_CUDA_WORD H##2 __float22##h##2_rn(float2 a) { return {H(a.x), H(a.y)}; }
MOBULA_CUDA_HALF(half, __half)
MOBULA_CUDA_HALF(bfloat16, __nv_bfloat16)
#undef MOBULA_CUDA_HALF

// Each defines a function of 16-bit floats, and its namesake for pairs.
#define MOBULA_CUDA_UNARY(name, of_pairs, expression)                   \
  template <typename H>                                                 \
  MOBULA_INLINE mobula_cuda::IfHalf<H> name(H x) {                      \
    const float a = x;                                                  \
    return H(expression);                                               \
  }                                                                     \
  template <typename H>                                                 \
  MOBULA_INLINE mobula_cuda::Pair<H> of_pairs(mobula_cuda::Pair<H> a) { \
    return {name(a.x), name(a.y)};                                      \
  }
#define MOBULA_CUDA_BINARY(name, expression)                                                   \
  template <typename H>                                                                        \
  MOBULA_INLINE mobula_cuda::IfHalf<H> name(H x, std::common_type_t<H> y) {                    \
    const float a = x, b = y;                                                                  \
    return H(expression);                                                                      \
  }                                                                                            \
  template <typename H>                                                                        \
  MOBULA_INLINE mobula_cuda::Pair<H> name##2(mobula_cuda::Pair<H> a, mobula_cuda::Pair<H> b) { \
    return {name(a.x, b.x), name(a.y, b.y)};                                                   \
  }
MOBULA_CUDA_UNARY(__hneg, __hneg2, -a)
MOBULA_CUDA_UNARY(__habs, __habs2, std::fabs(a))
MOBULA_CUDA_UNARY(hrcp, h2rcp, 1 / a)
MOBULA_CUDA_UNARY(hrsqrt, h2rsqrt, mobula_ops::math::rsqrt(a))
MOBULA_CUDA_UNARY(hexp10, h2exp10, __exp10f(a))
#define MOBULA_CUDA_STANDARD(name) MOBULA_CUDA_UNARY(h##name, h2##name, std::name(a))
MOBULA_CUDA_STANDARD(exp)
MOBULA_CUDA_STANDARD(exp2)
MOBULA_CUDA_STANDARD(log)
MOBULA_CUDA_STANDARD(log2)
MOBULA_CUDA_STANDARD(log10)
MOBULA_CUDA_STANDARD(sqrt)
MOBULA_CUDA_STANDARD(sin)
MOBULA_CUDA_STANDARD(cos)
MOBULA_CUDA_STANDARD(tanh)
MOBULA_CUDA_STANDARD(floor)
MOBULA_CUDA_STANDARD(ceil)
MOBULA_CUDA_STANDARD(rint)
MOBULA_CUDA_STANDARD(trunc)
MOBULA_CUDA_BINARY(__hadd, a + b)
MOBULA_CUDA_BINARY(__hsub, a - b)
MOBULA_CUDA_BINARY(__hmul, (a)*b)
MOBULA_CUDA_BINARY(__hdiv, a / b)
MOBULA_CUDA_BINARY(__hmax, std::fmax(a, b))
MOBULA_CUDA_BINARY(__hmin, std::fmin(a, b))
#define __h2div __hdiv2
#undef MOBULA_CUDA_STANDARD
#undef MOBULA_CUDA_UNARY
#undef MOBULA_CUDA_BINARY

template <typename H>
MOBULA_INLINE mobula_cuda::IfHalf<H> __hfma(H a, H b, H c) {
  return H(float(a) * float(b) + float(c));
}
template <typename H>
MOBULA_INLINE auto __hfma2(mobula_cuda::Pair<H> a, mobula_cuda::Pair<H> b, mobula_cuda::Pair<H> c) {
  return mobula_cuda::Pair<H>{__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
}

#define MOBULA_CUDA_TEST(name, expression)                 \
  template <typename H, typename = mobula_cuda::IfHalf<H>> \
  MOBULA_INLINE bool name(H x, std::common_type_t<H> y) {  \
    const float a = x, b = y;                              \
    return expression;                                     \
  }
MOBULA_CUDA_TEST(__heq, a == b)
MOBULA_CUDA_TEST(__hne, a < b || b < a)
MOBULA_CUDA_TEST(__hlt, a < b)
MOBULA_CUDA_TEST(__hle, a <= b)
MOBULA_CUDA_TEST(__hgt, a > b)
MOBULA_CUDA_TEST(__hge, a >= b)
#undef MOBULA_CUDA_TEST

template <typename H, typename = mobula_cuda::IfHalf<H>>
MOBULA_INLINE bool __hisnan(H a) {
  return std::isnan(float(a));
}
template <typename H, typename = mobula_cuda::IfHalf<H>>
MOBULA_INLINE int __hisinf(H a) {
  return std::isinf(float(a)) ? (a < 0 ? -1 : 1) : 0;
}

#endif  // MOBULA_CUDA_HALVES_H_
