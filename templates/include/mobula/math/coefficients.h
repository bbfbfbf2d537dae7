// Written by scripts/fit_math.py: change that script, not this file.
// Each error is the fit's share of the relative error of the function that uses it.
#ifndef MOBULA_MATH_COEFFICIENTS_H_
#define MOBULA_MATH_COEFFICIENTS_H_

#include "arithmetic.h"

namespace mobula_ops::math::mobula_detail {
// clang-format off

// (exp(v) - 1 - v) / v^2, on [-0.3467, 0.3467]. Error 2^-26.1.
template <typename T, IfFloat<T> = 0>
MOBULA_INLINE T exp_poly(T v) {
  return horner(v,
      0x1.fffffep-2f, 0x1.5554bp-3f, 0x1.555716p-5f,
      0x1.12279ep-7f, 0x1.6b7372p-10f);
}

// (exp(v) - 1 - v) / v^2, on [-0.3467, 0.3467]. Error 2^-61.5.
template <typename T, IfDouble<T> = 0>
MOBULA_INLINE T exp_poly(T v) {
  return horner(v,
      0x1p-1, 0x1.5555555555559p-3, 0x1.555555555554dp-5,
      0x1.111111110f654p-7, 0x1.6c16c16c1ab04p-10, 0x1.a01a01b003fe9p-13,
      0x1.a01a018e0bd4bp-16, 0x1.71ddf80de5ab8p-19, 0x1.27e51342bd4b3p-22,
      0x1.af5f2f48a0d9ep-26, 0x1.1f1a2605379acp-29);
}

// (log(1 + v) - v) / v^2, on [-0.293, 0.4143]. Error 2^-27.8.
template <typename T, IfFloat<T> = 0>
MOBULA_INLINE T log1p_poly(T v) {
  return horner(v,
      -0x1.fffff8p-2f, 0x1.55555p-2f, -0x1.000432p-2f,
      0x1.99a418p-3f, -0x1.5425b4p-3f, 0x1.226e12p-3f,
      -0x1.0f40b2p-3f, 0x1.086166p-3f, -0x1.384304p-4f);
}

// (2 atanh(s) - 2 s) / s^3, v = s^2, on [0, 0.02944]. Error 2^-59.5.
template <typename T, IfDouble<T> = 0>
MOBULA_INLINE T atanh_poly(T v) {
  return horner(v,
      0x1.5555555555592p-1, 0x1.999999997ff1ap-2, 0x1.24924941e18fbp-2,
      0x1.c71c5213d83f1p-3, 0x1.74663d158f22bp-3, 0x1.39a1e33ed7c06p-3,
      0x1.2f04005054f3cp-3);
}

// (2 atanh(s) - 2 s - 2 s^3 / 3) / s^5, v = s^2, on [0, 0.02944]. Error 2^-73.5.
template <typename T, IfDouble<T> = 0>
MOBULA_INLINE T atanh_tail_poly(T v) {
  return horner(v,
      0x1.9999999999996p-2, 0x1.2492492492f48p-2, 0x1.c71c71c59817p-3,
      0x1.745d1828836a1p-3, 0x1.3b13650395fdcp-3, 0x1.1120666e0eb1cp-3,
      0x1.de3eccc3f2841p-4, 0x1.eabac0aa4fb3cp-4);
}

// 2 atanh(s) / (s log(2)), v = s^2, on [0, 0.02944]. Error 2^-37.8.
template <typename T, IfDouble<T> = 0>
MOBULA_INLINE T short_log2_poly(T v) {
  return horner(v,
      0x1.71547652bedf2p+1, 0x1.ec709d12d05dcp-1, 0x1.27777fe7e6bacp-1,
      0x1.a58d890f5eef1p-2, 0x1.5ce84f97eec6p-2);
}

// 2^v, on [-0.5, 0.5]. Error 2^-29.0.
template <typename T, IfDouble<T> = 0>
MOBULA_INLINE T short_exp2_poly(T v) {
  return horner(v,
      0x1.0000000261671p+0, 0x1.62e430c7e887ep-1, 0x1.ebfbdadc7b3e2p-3,
      0x1.c6aed4b9ed9dfp-5, 0x1.3b2dbbe52df0bp-7, 0x1.5f456a4be0e64p-10,
      0x1.41d31b14e1b73p-13);
}

// erf(x) / x - 1, v = x^2, on [0, 1]. Error 2^-29.3.
template <typename T, IfFloat<T> = 0>
MOBULA_INLINE T erf_poly(T v) {
  return horner(v,
      0x1.06eba8p-3f, -0x1.81273ep-2f, 0x1.ce2cf2p-4f,
      -0x1.b7f88cp-6f, 0x1.54017p-8f, -0x1.a3d7ecp-11f,
      0x1.4916f2p-14f);
}

// erf(x) / x - 1, v = x^2, on [0, 1]. Error 2^-56.3.
template <typename T, IfDouble<T> = 0>
MOBULA_INLINE T erf_poly(T v) {
  return horner(v,
      0x1.06eba8214db69p-3, -0x1.812746b0379fdp-2, 0x1.ce2f21a043613p-4,
      -0x1.b82ce312ab285p-6, 0x1.565bcd1273102p-8, -0x1.c02db4934b243p-11,
      0x1.f9a3344490d48p-14, -0x1.f4d32047390a9p-17, 0x1.b9ed963ccbdf4p-20,
      -0x1.5f8f8525ac242p-23, 0x1.fc1a9318b018fp-27, -0x1.4553bb66fd526p-30,
      0x1.265af4e55328dp-34);
}

// log(erfc(1 + v)), on [0, 3]. Error 2^-26.9.
template <typename T, IfFloat<T> = 0>
MOBULA_INLINE T log_erfc_poly(T v) {
  return horner(v,
      -0x1.d97fcp+0f, -0x1.51c99ap+1f, -0x1.afafc8p-1f,
      -0x1.535a7p-5f, 0x1.3fe2e2p-7f, -0x1.c55594p-10f,
      0x1.4e725p-13f);
}

// log(erfc(1 + v)), on [0, 5]. Error 2^-58.5.
template <typename T, IfDouble<T> = 0>
MOBULA_INLINE T log_erfc_poly(T v) {
  return horner(v,
      -0x1.d97fbf27aa2a1p+0, -0x1.51c9b0006c239p+1, -0x1.afabc11a295a7p-1,
      -0x1.5477f09bf4487p-5, 0x1.48c9d3e60dc1ep-7, -0x1.033f64f8e4b81p-9,
      0x1.f1b34d5dab057p-13, 0x1.b8e5072c7e1a7p-16, -0x1.c7b697f499f29p-16,
      0x1.429e8cc32a805p-17, -0x1.156dd1bb593e8p-19, 0x1.40dcd5b9209a6p-23,
      0x1.9030489533f1ap-24, -0x1.ac8662fbd548bp-25, 0x1.e5fe97f11ce06p-27,
      -0x1.6f2ed2d76986cp-29, 0x1.7192673ef3db6p-32, -0x1.c2ab186542c68p-36,
      0x1.f83c617cfef64p-41);
}

// sin(pi x) / x, v = x^2, on [0, 0.2551]. Error 2^-27.3.
template <typename T, IfDouble<T> = 0>
MOBULA_INLINE T short_sinpi_poly(T v) {
  return horner(v,
      0x1.921fb51c72b1fp+1, -0x1.4abbc0475fe71p+2, 0x1.46687cf700e37p+1,
      -0x1.32473747d089bp-1, 0x1.3d4e28b1c42b9p-4);
}

// (sin(x) - x) / x^3, v = x^2, on [0, 0.617]. Error 2^-57.9.
template <typename T, IfDouble<T> = 0>
MOBULA_INLINE T sin_poly(T v) {
  return horner(v,
      -0x1.5555555555548p-3, 0x1.111111110f75cp-7, -0x1.a01a019bf1f9dp-13,
      0x1.71de355ee03e4p-19, -0x1.ae5e54559453ap-26, 0x1.5d8e2d3ee487fp-33);
}

// (cos(x) - 1 + x^2 / 2) / x^4, v = x^2, on [0, 0.617]. Error 2^-63.9.
template <typename T, IfDouble<T> = 0>
MOBULA_INLINE T cos_poly(T v) {
  return horner(v,
      0x1.555555555554bp-5, -0x1.6c16c16c15019p-10, 0x1.a01a019c8fb04p-16,
      -0x1.27e4f7f1fe24dp-22, 0x1.1ee9dc183c55dp-29, -0x1.8fa6a863a732ep-37);
}

// Row k is 1 / pi modulo 2^(-1 - 26 k), cut into 29, 29 and 53 bits.
constexpr double kInversePi[4][3] = {
  {0x1.45f306dp-2, 0x1.9391054p-31, 0x1.4fe13abe8fa9ap-60},
  {0x1.727220ap-28, 0x1.29fc275p-57, 0x1.f47d4d377036cp-87},
  {0x1.4a7f09cp-55, 0x1.5f47d4dp-83, 0x1.bb81b6c52b324p-114},
  {0x1.abe8fa9p-80, 0x1.4ddc0dbp-109, 0x1.8a5664f10e41p-139},
};

// Row k is 2^(32 k) * 2 / pi modulo 2^21, cut into four times 53 bits.
constexpr double kTwoOverPi[31][4] = {
  {0x1.45f306dcp-1, 0x1.391054a7f09d4p-34, 0x1.f47d4d377036dp-86, 0x1.14acc9e21c82p-139},
  {0x1.9836e4e441529p+20, 0x1.f84eafa3ea69bp-33, 0x1.7036d8a5664f1p-86, 0x1.c820ff28b1d5p-143},
  {0x1.054a7f09d5f44p+18, 0x1.ea69bb81b6c52p-33, 0x1.664f10e4107f9p-86, 0x1.163abdebbc56p-140},
  {0x1.d5f47d4d377p+18, 0x1.b6c52b3278872p-33, 0x1.07f9458eaf7ap-90, 0x1.de2b0db92371dp-139},
  {0x1.4ddc0db629599p+20, 0x1.e21c820ff28bp-35, 0x1.d5ef5de2b0db8p-87, 0x1.2371d2126e97p-139},
  {0x1.4acc9e21c8208p+17, 0x1.fca2c757bd778p-33, 0x1.586dc91b8e909p-86, 0x1.ba5c00c925dd4p-141},
  {0x1.c820ff28b1d58p+17, 0x1.bd778ac36e48dp-33, 0x1.8e909374b8019p-86, 0x1.25dd413a32438p-141},
  {0x1.163abdebbc561p+20, 0x1.6e48dc74849bap-33, 0x1.700324977504ep-87, 0x1.1921cfe1deb1cp-140},
  {0x1.bc561b7246e3ap+20, 0x1.09374b801924ap-34, 0x1.ba827464873f8p-86, 0x1.deb1cb129a73ep-140},
  {0x1.1b8e909374b8p+18, 0x1.924bba827464p-38, 0x1.0e7f0ef58e588p-87, 0x1.4d39f74411afap-139},
  {0x1.ba5c00c925dd4p+19, 0x1.3a32439fc3bdp-37, 0x1.8e5894d39f744p-87, 0x1.1afa975da242p-143},
  {0x1.25dd413a32438p+19, 0x1.fc3bd63962534p-33, 0x1.cfba208d7d4bap-86, 0x1.da24274ce3813p-139},
  {0x1.1921cfe1deb1cp+20, 0x1.62534e7dd1046p-33, 0x1.7d4baed1213a6p-86, 0x1.c7026b45f7e4p-140},
  {0x1.deb1cb129a73ep+20, 0x1.d1046bea5d768p-33, 0x1.213a671c09ad1p-86, 0x1.f7e413991d638p-140},
  {0x1.34e7dd1046beap+19, 0x1.75da24274ce38p-35, 0x1.35a2fbf209ccp-91, 0x1.1d639835339f4p-140},
  {0x1.1afa975da242p+17, 0x1.d338e04d68befp-33, 0x1.904e64758e60dp-86, 0x1.339f49c845f8ap-140},
  {0x1.b4484e99c7026p+20, 0x1.68befc827323ap-33, 0x1.8e60d4ce7d272p-86, 0x1.17e2ef7e4a0e8p-142},
  {0x1.c7026b45f7e41p+20, 0x1.cc8eb1cc1a99cp-35, 0x1.f49c845f8bbdcp-88, 0x1.c941d8ffc4bffp-139},
  {0x1.f7e413991d639p+20, 0x1.06a673e93908bp-33, 0x1.e2ef7e4a0ec7fp-86, 0x1.c4bffef02cc07p-139},
  {0x1.1d639835339f4p+20, 0x1.3908bf177bf25p-33, 0x1.d8ffc4bffefp-91, 0x1.6603fbcbc4628p-142},
  {0x1.339f49c845f8bp+20, 0x1.7bf250763ff12p-33, 0x1.fff7816603fbcp-86, 0x1.788c5ad05368fp-139},
  {0x1.17e2ef7e4a0ecp+18, 0x1.ff897ffde0598p-36, 0x1.fde5e2316b4p-93, 0x1.4da3eda6cfd9cp-141},
  {0x1.9283b1ff897ffp+20, 0x1.bc0b301fde5e2p-33, 0x1.8b5a0a6d1f6dp-88, 0x1.b3f6793e584dbp-139},
  {0x1.897ffde05980fp+20, 0x1.de5e2316b414dp-33, 0x1.47db4d9fb3c9fp-86, 0x1.6136e9e8c7eccp-141},
  {0x1.6603fbcbc462cp+18, 0x1.6829b47db4d9ep-34, 0x1.b3c9f2c26dd3dp-86, 0x1.8fd9a797fa8bp-142},
  {0x1.e2316b414da3ep+19, 0x1.b4d9fb3c9f2c2p-34, 0x1.b74f463f669e4p-88, 0x1.fea2d7527bac6p-140},
  {0x1.4da3eda6cfd9ep+19, 0x1.3e584dba7a31cp-35, 0x1.d9a797fa8b5d4p-86, 0x1.3dd63f5f2f8bdp-139},
  {0x1.67ecf27cb09b7p+20, 0x1.3d18fd9a797fap-34, 0x1.16ba93dd63f5ep-87, 0x1.2f8bd9e839cfbp-139},
  {0x1.6136e9e8c7eccp+19, 0x1.3cbfd45aea4f7p-33, 0x1.63f5f2f8bd9e8p-87, 0x1.ce7de294a4ba8p-142},
  {0x1.8fd9a797fa8b4p+18, 0x1.d49eeb1faf97cp-34, 0x1.7b3d0739f78a4p-88, 0x1.292ea6bfb5fbp-140},
  {0x1.fea2d7527bac7p+20, 0x1.d7cbe2f67a0e7p-33, 0x1.f78a5292ea6bcp-88, 0x1.dafd88fc6ae84p-139},
};

// clang-format on
}  // namespace mobula_ops::math::mobula_detail

#endif  // MOBULA_MATH_COEFFICIENTS_H_
