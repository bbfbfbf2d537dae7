// Written by scripts/fit_math.py: change that script, not this file.
// Each error is the fit's share of the relative error of the function that uses it.
#ifndef MOBULA_LANES_MATH_COEFFICIENTS_H_
#define MOBULA_LANES_MATH_COEFFICIENTS_H_

#include "../../math/arithmetic.h"

namespace mobula_ops::math::mobula_detail {
// clang-format off

// (sin(x) - x) / x^3, v = x^2, on [0, 0.041]. Error 2^-30.8.
template <typename T, IfFloat<T> = 0>
MOBULA_INLINE T near_sin_poly(T v) {
  return horner(v,
      -0x1.555542p-3f, 0x1.10b2p-7f);
}

// (cos(x) - 1) / x^2, v = x^2, on [0, 0.041]. Error 2^-28.0.
template <typename T, IfFloat<T> = 0>
MOBULA_INLINE T near_cos_poly(T v) {
  return horner(v,
      -0x1.ffffbcp-2f, 0x1.54aeb2p-5f);
}

// (log(1 + v) - v) / v^2, on [-0.028, 0.03125]. Error 2^-37.3.
template <typename T, IfFloat<T> = 0>
MOBULA_INLINE T near_log1p_poly(T v) {
  return horner(v,
      -0x1.fffffcp-2f, 0x1.555572p-2f, -0x1.003688p-2f,
      0x1.9845fep-3f);
}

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

// sin(a), cos(a) and k pi / 8 - a, for an a near k pi / 8.
alignas(64) constexpr float kSines[3][16] = {
  {-0.f, 0x1.87e0b6p-2f, 0x1.6a0856p-1f, 0x1.d90636p-1f, 0x1p+0f,
   0x1.d90636p-1f, 0x1.6a0856p-1f, 0x1.87e0b6p-2f, -0.f, -0x1.87e0b6p-2f,
   -0x1.6a0b76p-1f, -0x1.d90636p-1f, -0x1p+0f, -0x1.d90636p-1f, -0x1.6a0b76p-1f,
   -0x1.87e0b6p-2f},
  {0x1p+0f, 0x1.d90636p-1f, 0x1.6a0b76p-1f, 0x1.87e0b6p-2f, -0.f,
   -0x1.87e0b6p-2f, -0x1.6a0b76p-1f, -0x1.d90636p-1f, -0x1p+0f, -0x1.d90636p-1f,
   -0x1.6a0856p-1f, -0x1.87e0b6p-2f, -0.f, 0x1.87e0b6p-2f, 0x1.6a0856p-1f,
   0x1.d90636p-1f},
  {-0.f, -0x1.60a276p-17f, 0x1.1b20ap-16f, 0x1.60a2eep-17f, -0.f,
   -0x1.60a2eep-17f, -0x1.1b20ap-16f, 0x1.60a276p-17f, -0.f, -0x1.60a276p-17f,
   -0x1.1a8ed6p-16f, 0x1.60a2eep-17f, -0.f, -0x1.60a2eep-17f, 0x1.1a8ed6p-16f,
   0x1.60a276p-17f},
};

// c, near 1 / (1 + (k + 1/2) / 32), and -log(c) in two parts.
alignas(64) constexpr float kLogs[3][32] = {
  {0x1p+0f, 0x1.e8p-1f, 0x1.d8p-1f, 0x1.dp-1f, 0x1.cp-1f,
   0x1.b8p-1f, 0x1.a8p-1f, 0x1.ap-1f, 0x1.98p-1f, 0x1.88p-1f,
   0x1.8p-1f, 0x1.78p-1f, 0x1.7p-1f, 0x1.68p-1f, 0x1.6p-1f,
   0x1.58p-1f, 0x1.5p-1f, 0x1.48p-1f, 0x1.48p-1f, 0x1.4p-1f,
   0x1.38p-1f, 0x1.3p-1f, 0x1.3p-1f, 0x1.28p-1f, 0x1.2p-1f,
   0x1.2p-1f, 0x1.18p-1f, 0x1.1p-1f, 0x1.1p-1f, 0x1.08p-1f,
   0x1.08p-1f, 0x1p-1f},
  {-0.f, 0x1.894p-5f, 0x1.4d4p-4f, 0x1.934p-4f, 0x1.118p-3f,
   0x1.366p-3f, 0x1.824p-3f, 0x1.a94p-3f, 0x1.d1p-3f, 0x1.1178p-2f,
   0x1.2698p-2f, 0x1.3c28p-2f, 0x1.5228p-2f, 0x1.68bp-2f, 0x1.7fbp-2f,
   0x1.9738p-2f, 0x1.af5p-2f, 0x1.c8p-2f, 0x1.c8p-2f, 0x1.e148p-2f,
   0x1.fb38p-2f, 0x1.0ae8p-1f, 0x1.0ae8p-1f, 0x1.189p-1f, 0x1.2698p-1f,
   0x1.2698p-1f, 0x1.3504p-1f, 0x1.43d8p-1f, 0x1.43d8p-1f, 0x1.5324p-1f,
   0x1.5324p-1f, 0x1.62e4p-1f},
  {-0.f, 0x1.54294p-18f, -0x1.dd45cp-17f, -0x1.43454ep-17f, -0x1.c5f76p-17f,
   -0x1.a7f538p-22f, -0x1.f4d572p-18f, -0x1.2c3752p-19f, 0x1.bf932ap-18f, 0x1.d044fcp-19f,
   -0x1.deecb2p-18f, -0x1.6c4666p-17f, 0x1.7039c6p-17f, -0x1.be0b1cp-17f, -0x1.7109fap-20f,
   0x1.1a189ap-17f, 0x1.4a9246p-17f, -0x1.8e2eaap-20f, -0x1.8e2eaap-20f, 0x1.4344e4p-19f,
   -0x1.3a842ep-17f, -0x1.23a5f6p-18f, -0x1.23a5f6p-18f, -0x1.1bf0dcp-17f, -0x1.deecb2p-17f,
   -0x1.deecb2p-17f, -0x1.752628p-17f, 0x1.ff2f92p-17f, 0x1.ff2f92p-17f, -0x1.1d9798p-17f,
   -0x1.1d9798p-17f, 0x1.7f7d1cp-20f},
};

// 2^(k / 32) in two parts.
alignas(64) constexpr float kPowersOfTwo[2][32] = {
  {0x1p+0f, 0x1.059b0ep+0f, 0x1.0b5586p+0f, 0x1.11301ep+0f, 0x1.172b84p+0f,
   0x1.1d4874p+0f, 0x1.2387a6p+0f, 0x1.29e9ep+0f, 0x1.306fep+0f, 0x1.371a74p+0f,
   0x1.3dea64p+0f, 0x1.44e086p+0f, 0x1.4bfdaep+0f, 0x1.5342b6p+0f, 0x1.5ab07ep+0f,
   0x1.6247ecp+0f, 0x1.6a09e6p+0f, 0x1.71f75ep+0f, 0x1.7a1148p+0f, 0x1.82589ap+0f,
   0x1.8ace54p+0f, 0x1.93737cp+0f, 0x1.9c4918p+0f, 0x1.a5503cp+0f, 0x1.ae89fap+0f,
   0x1.b7f77p+0f, 0x1.c199bep+0f, 0x1.cb720ep+0f, 0x1.d5818ep+0f, 0x1.dfc974p+0f,
   0x1.ea4afap+0f, 0x1.f50766p+0f},
  {-0.f, -0x1.9d4f52p-25f, 0x1.9f3122p-25f, -0x1.fdb496p-25f, -0x1.c15742p-27f,
   -0x1.d2e8cap-25f, 0x1.ceac48p-25f, -0x1.5c0424p-25f, 0x1.4636e2p-25f, -0x1.18aac6p-25f,
   0x1.824684p-25f, 0x1.8624b4p-30f, -0x1.593abcp-25f, -0x1.2c561p-25f, -0x1.5bd5ecp-27f,
   -0x1.f8b55p-25f, 0x1.9fcef4p-26f, 0x1.1d8beep-25f, -0x1.829fdp-25f, -0x1.accc7cp-26f,
   0x1.15506ep-27f, -0x1.e64744p-25f, 0x1.51f848p-27f, -0x1.b83b54p-25f, -0x1.a94b14p-26f,
   -0x1.a09438p-25f, -0x1.3d56b2p-27f, -0x1.8837ccp-27f, -0x1.822dbcp-27f, -0x1.908c94p-25f,
   0x1.52486cp-27f, -0x1.246ebp-26f},
};

// erf(x) / min(x, 15/16) - 1, as a polynomial in x - k / 8.
alignas(64) constexpr float kErfPieces[5][32] = {
  {0x1.06eba8p-3f, 0x1.f5e1a4p-4f, 0x1.af54e2p-4f, 0x1.3e08c8p-4f, 0x1.4fdeb8p-5f,
   -0x1.70e9ecp-9f, -0x1.a848b8p-5f, -0x1.a9a1f4p-4f, -0x1.9e2f1ep-4f, -0x1.ad252ap-5f,
   -0x1.fe4d7p-7f, 0x1.74f232p-7f, 0x1.f3e942p-6f, 0x1.65c594p-5f, 0x1.adab2ap-5f,
   0x1.dc2432p-5f, 0x1.f94238p-5f, 0x1.057896p-4f, 0x1.0aad0cp-4f, 0x1.0da55ep-4f,
   0x1.0f49e6p-4f, 0x1.102b5cp-4f, 0x1.10a086p-4f, 0x1.10db8ap-4f, 0x1.10f85cp-4f,
   0x1.1106p-4f, 0x1.110c42p-4f, 0x1.110f0ap-4f, 0x1.11103cp-4f, 0x1.1110bcp-4f,
   0x1.1110fp-4f, 0x1.111108p-4f},
  {-0.f, -0x1.7d8ff2p-4f, -0x1.7306eep-3f, -0x1.09ac2ep-2f, -0x1.4c3874p-2f,
   -0x1.7edee6p-2f, -0x1.a0cdcep-2f, -0x1.b2931cp-2f, 0x1.c5689p-2f, 0x1.5ba3eep-2f,
   0x1.02582ap-2f, 0x1.74282cp-3f, 0x1.03ceaep-3f, 0x1.5f96b6p-4f, 0x1.cd2798p-5f,
   0x1.2520ap-5f, 0x1.692e4p-6f, 0x1.af5742p-7f, 0x1.f347dep-8f, 0x1.1812p-8f,
   0x1.308ac8p-9f, 0x1.40f6aap-10f, 0x1.47dcd6p-11f, 0x1.449b0ep-12f, 0x1.377e32p-13f,
   0x1.21b68ep-14f, 0x1.052a62p-15f, 0x1.c85fe2p-17f, 0x1.827a58p-18f, 0x1.3d3764p-19f,
   0x1.f8b66ep-21f, 0x1.852972p-22f},
  {-0x1.81273ep-2f, -0x1.766bcap-2f, -0x1.57664ap-2f, -0x1.276ba2p-2f, -0x1.d6dd16p-3f,
   -0x1.5275cap-3f, -0x1.9a7dap-4f, -0x1.457506p-5f, -0x1.c5687ap-2f, -0x1.87185ap-2f,
   -0x1.42ee28p-2f, -0x1.ffb73p-3f, -0x1.85b602p-3f, -0x1.1daa7cp-3f, -0x1.9382c2p-4f,
   -0x1.12cebap-4f, -0x1.692e88p-5f, -0x1.ca4d3ep-6f, -0x1.18d8ep-6f, -0x1.4c9618p-7f,
   -0x1.7cae8cp-8f, -0x1.a5454p-9f, -0x1.c2d1acp-10f, -0x1.d2a17cp-11f, -0x1.d34074p-12f,
   -0x1.c4b0fp-13f, -0x1.a86904p-14f, -0x1.81155ap-15f, -0x1.522fa6p-16f, -0x1.1f7ec4p-17f,
   -0x1.d933bep-19f, -0x1.790828p-20f},
  {-0.f, 0x1.c4e088p-5f, 0x1.ac38eep-4f, 0x1.245fbep-3f, 0x1.554fb4p-3f,
   0x1.66a4dp-3f, 0x1.5a6efap-3f, 0x1.3639dp-3f, 0x1.2d88e4p-3f, 0x1.623a94p-3f,
   0x1.6d7c02p-3f, 0x1.58b194p-3f, 0x1.2ef31ap-3f, 0x1.f5b344p-4f, 0x1.8a0b44p-4f,
   0x1.26e614p-4f, 0x1.a5efc6p-5f, 0x1.2137d4p-5f, 0x1.7c92c6p-6f, 0x1.e157e6p-7f,
   0x1.24e6b4p-7f, 0x1.574e62p-8f, 0x1.83d036p-9f, 0x1.a67b44p-10f, 0x1.bc13bcp-11f,
   0x1.c2923cp-12f, 0x1.b97424p-13f, 0x1.a1cba8p-14f, 0x1.7e0d2ep-15f, 0x1.51a66cp-16f,
   0x1.207722p-17f, 0x1.dc8f12p-19f},
  {0x1.cda5aep-4f, 0x1.b4436ap-4f, 0x1.6c5346p-4f, 0x1.01897p-4f, 0x1.09163ep-5f,
   0x1.ddc0f4p-10f, -0x1.96595ap-6f, -0x1.6e5c5cp-5f, 0x1.2e5ebcp-4f, 0x1.ea314ep-6f,
   -0x1.a74f72p-8f, -0x1.0992d6p-5f, -0x1.84e2f8p-5f, -0x1.b1d5cap-5f, -0x1.a3f0e4p-5f,
   -0x1.7118dap-5f, -0x1.2cf706p-5f, -0x1.ccd806p-6f, -0x1.4dc0fap-6f, -0x1.cb91f6p-7f,
   -0x1.2dd9eep-7f, -0x1.7b40e2p-8f, -0x1.c8a622p-9f, -0x1.07de26p-9f, -0x1.250b1p-10f,
   -0x1.390de4p-11f, -0x1.41f69ep-12f, -0x1.3effe8p-13f, -0x1.30aa66p-14f, -0x1.189f5p-15f,
   -0x1.f2c5e6p-17f, -0x1.abd3a8p-18f},
};

// pi / 2, cut into 33, 33 and 53 bits.
constexpr double kHalfPiParts[3] = {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2e03707p-69};

// clang-format on
}  // namespace mobula_ops::math::mobula_detail

#endif  // MOBULA_LANES_MATH_COEFFICIENTS_H_
