// Written by scripts/fit_math.py: change that script, not this file.
// Each error is the fit's share of the relative error of the function that uses it.
#ifndef MOBULA_LANES_MATH_COEFFICIENTS_H_
#define MOBULA_LANES_MATH_COEFFICIENTS_H_

#include "../../math/arithmetic.h"

namespace mobula_ops::math::mobula_detail {
// clang-format off

// (sinh(x) - x) / x^3, v = x^2, on [0, 1]. Error 2^-25.3.
template <typename T, IfFloat<T> = 0>
MOBULA_INLINE T sinh_poly(T v) {
  return horner(v,
      0x1.555598p-3f, 0x1.10f768p-7f, 0x1.ab3fdp-13f);
}

// (sinh(x) - x) / x^3, v = x^2, on [0, 1]. Error 2^-61.5.
template <typename T, IfDouble<T> = 0>
MOBULA_INLINE T sinh_poly(T v) {
  return horner(v,
      0x1.5555555555556p-3, 0x1.111111111103fp-7, 0x1.a01a01a031b1fp-13,
      0x1.71de3a40377dcp-19, 0x1.ae646b66196b1p-26, 0x1.6118d5fb0c37ep-33,
      0x1.b531885060dc8p-41);
}

// (asin(x) - x) / x^3, v = x^2, on [0, 0.25]. Error 2^-27.6.
template <typename T, IfFloat<T> = 0>
MOBULA_INLINE T asin_poly(T v) {
  return horner(v,
      0x1.5555c8p-3f, 0x1.330206p-4f, 0x1.747b74p-5f,
      0x1.8c4134p-6f, 0x1.5959d6p-5f);
}

// (asin(x) - x) / x^3, v = x^2, on [0, 0.25]. Error 2^-55.9.
template <typename T, IfDouble<T> = 0>
MOBULA_INLINE T asin_poly(T v) {
  return horner(v,
      0x1.555555555539p-3, 0x1.333333336e809p-4, 0x1.6db6db427aae4p-5,
      0x1.f1c72c38d6836p-6, 0x1.6e89f443e3242p-6, 0x1.1c6be16a27265p-6,
      0x1.c6fdc67a2d39fp-7, 0x1.8ec2dc7f47b3cp-7, 0x1.abd07554cc67ep-8,
      0x1.3ff3e935f10e1p-6, -0x1.09d1faee33c81p-6, 0x1.056d05c1da7p-5);
}

// (atan(x) - x) / x^3, v = x^2, on [0, 1]. Error 2^-28.5.
template <typename T, IfFloat<T> = 0>
MOBULA_INLINE T atan_poly(T v) {
  return horner(v,
      -0x1.55553ep-2f, 0x1.9991ecp-3f, -0x1.242118p-3f,
      0x1.c0944p-4f, -0x1.582534p-4f, 0x1.da98ecp-5f,
      -0x1.fe756ap-6f, 0x1.65487p-7f, -0x1.d58efap-10f);
}

// (atan(x) - x) / x^3, v = x^2, on [0, 1]. Error 2^-57.6.
template <typename T, IfDouble<T> = 0>
MOBULA_INLINE T atan_poly(T v) {
  return horner(v,
      -0x1.5555555555526p-2, 0x1.99999999955b5p-3, -0x1.249249237f5c4p-3,
      0x1.c71c717fd08bap-4, -0x1.745d11ae88157p-4, 0x1.3b13669b087e8p-4,
      -0x1.110e512dec865p-4, 0x1.e1bba6bc4bd52p-5, -0x1.ae5e741b12073p-5,
      0x1.82dadc0fc920bp-5, -0x1.59a40a7697c7cp-5, 0x1.2c2e731e3a992p-5,
      -0x1.e9fa52430aa54p-6, 0x1.683d1b5f8f58ep-6, -0x1.c790633a56b27p-7,
      0x1.d7b9f64f633e6p-8, -0x1.7a3a6a04b0f08p-9, 0x1.b3fbe934c254dp-11,
      -0x1.3f373ea3b7c19p-13, 0x1.bbef193bac549p-17);
}

// erfc(x) exp(x^2) (1 + 2 x) - 1, v = (x - 2) / (x + 2), on [-1, 0.673]. Error 2^-25.2.
template <typename T, IfFloat<T> = 0>
MOBULA_INLINE T erfc_poly(T v) {
  return horner(v,
      0x1.1ba03ap-2f, -0x1.7bf616p-4f, -0x1.54086cp-3f,
      0x1.4ffc4p-3f, -0x1.bc067ap-5f, -0x1.08171ep-7f,
      0x1.1aa75ap-7f, 0x1.5798acp-10f, -0x1.40e9b4p-10f,
      -0x1.9fcccep-12f);
}

// erfc(x) exp(x^2) (1 + 2 x) - 1, v = (x - 4) / (x + 4), on [-1, 0.745]. Error 2^-54.0.
template <typename T, IfDouble<T> = 0>
MOBULA_INLINE T erfc_poly(T v) {
  return horner(v,
      0x1.dd2c8b74febf8p-3, -0x1.1df1ad154a2a8p-3, 0x1.f7f5df66fb97bp-7,
      0x1.16ecefcfa68f8p-4, -0x1.9ddb23c3dc481p-4, 0x1.7fee004de99b4p-4,
      -0x1.0fb06dff5e84cp-4, 0x1.3079edfac8a0ap-5, -0x1.09623854152bfp-6,
      0x1.49c67198740bbp-8, -0x1.8d4ac29db3d6ap-11, -0x1.a1deb61a09798p-13,
      0x1.3be2e043539e7p-13, -0x1.995f7a5ce879ep-16, -0x1.78f4008c66681p-17,
      0x1.7f28d535adc87p-18, 0x1.50aff4c5ae888p-22, -0x1.b87a1057e160fp-21,
      0x1.db4c2228fb51cp-25, 0x1.b4a34ade6c774p-24, -0x1.14cf9ae273441p-27,
      -0x1.20bc13314cdf5p-27);
}

// lgamma(1 + v) / v, on [-0.5, 0.5]. Error 2^-25.7.
template <typename T, IfFloat<T> = 0>
MOBULA_INLINE T lgamma_near_one_poly(T v) {
  return horner(v,
      -0x1.2788dp-1f, 0x1.a51a62p-1f, -0x1.9a4d2cp-2f,
      0x1.1516b6p-2f, -0x1.a8c602p-3f, 0x1.5a614ep-3f,
      -0x1.2604d2p-3f, 0x1.0c8d02p-3f, -0x1.deb37ep-4f,
      0x1.0af7f8p-4f, -0x1.dc5c48p-5f, 0x1.707fc6p-3f,
      -0x1.5565dep-3f);
}

// lgamma(1 + v) / v, on [-0.5, 0.5]. Error 2^-55.8.
template <typename T, IfDouble<T> = 0>
MOBULA_INLINE T lgamma_near_one_poly(T v) {
  return horner(v,
      -0x1.2788cfc6fb619p-1, 0x1.a51a6625307d4p-1, -0x1.9a4d55beab31fp-2,
      0x1.151322ac7d588p-2, -0x1.a8b9c17a97998p-3, 0x1.5b40cb1033bbep-3,
      -0x1.2703a1e394de1p-3, 0x1.010b36a81dc5cp-3, -0x1.c8066d765b2e2p-4,
      0x1.9a01e4b406594p-4, -0x1.748c94e5603cbp-4, 0x1.556ad6481eae5p-4,
      -0x1.3b1592e935dp-4, 0x1.2494d47270ca4p-4, -0x1.1183cb548cc0fp-4,
      0x1.0031728d8f10ep-4, -0x1.d9622ca5f469ap-5, 0x1.c25d42201b22ep-5,
      -0x1.e842c3aa17f81p-5, 0x1.bf12ba931df48p-5, -0x1.f78ed0d830ef6p-7,
      0x1.6534680ca2b56p-6, -0x1.24f6fd426bc47p-3, 0x1.ef5bda145c0bep-4,
      0x1.33de35719713ap-3, -0x1.f847e68a94016p-4, -0x1.c9273a2c0e75cp-3,
      0x1.9eefe5e75d38ap-3);
}

// lgamma(2 + v) / v, on [-0.5, 0.5]. Error 2^-24.7.
template <typename T, IfFloat<T> = 0>
MOBULA_INLINE T lgamma_near_two_poly(T v) {
  return horner(v,
      0x1.b0ee6p-2f, 0x1.4a34c6p-2f, -0x1.13e084p-4f,
      0x1.51405ap-6f, -0x1.e3066ap-8f, 0x1.769fc2p-9f,
      -0x1.55a926p-10f, 0x1.43eda6p-11f);
}

// lgamma(2 + v) / v, on [-0.5, 0.5]. Error 2^-56.0.
template <typename T, IfDouble<T> = 0>
MOBULA_INLINE T lgamma_near_two_poly(T v) {
  return horner(v,
      0x1.b0ee6072093cep-2, 0x1.4a34cc4a60fa8p-2, -0x1.13e001a55754bp-4,
      0x1.51322ac7d6f51p-6, -0x1.e404fc21da5a7p-8, 0x1.7add6eb0243c7p-9,
      -0x1.38ac5bfca81c7p-10, 0x1.0b36ae81ee6bap-11, -0x1.d3fd6a8f06abp-13,
      0x1.a1282712e870fp-14, -0x1.78d8fb3c26103p-15, 0x1.57fe213f7c9e6p-16,
      -0x1.3d4c8ea561511p-17, 0x1.26d66d6c21ccap-18, -0x1.09012349ba126p-19,
      0x1.e344ec8e801f4p-21, -0x1.37e9499117012p-21, 0x1.3f5f6c8824954p-22);
}

// x (lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2), v = 1 / x^2, on [0, 0.015625]. Error 2^-32.3.
template <typename T, IfFloat<T> = 0>
MOBULA_INLINE T stirling_poly(T v) {
  return horner(v,
      0x1.555546p-4f, -0x1.6a1b44p-9f);
}

// x (lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2), v = 1 / x^2, on [0, 0.015625]. Error 2^-55.3.
template <typename T, IfDouble<T> = 0>
MOBULA_INLINE T stirling_poly(T v) {
  return horner(v,
      0x1.55555555550b7p-4, -0x1.6c16c13d79dabp-9, 0x1.a018f9acd705dp-11,
      -0x1.377a2e16af1cep-11, 0x1.91c9a7aeef608p-11);
}

// pi / 2, cut into 33, 33 and 53 bits.
constexpr double kHalfPiParts[3] = {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2e03707p-69};

// clang-format on
}  // namespace mobula_ops::math::mobula_detail

#endif  // MOBULA_LANES_MATH_COEFFICIENTS_H_
