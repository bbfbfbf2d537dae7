// CUDA's vector types. A CPU's need no alignment beyond that of their numbers.
#ifndef MOBULA_CUDA_VECTORS_H_
#define MOBULA_CUDA_VECTORS_H_

#include "qualifiers.h"

#define MOBULA_CUDA_VECTORS(name, T)                                           \
  struct name##1 { T x; };                                                     \
  struct name##2 { T x, y; };                                                  \
  struct name##3 { T x, y, z; };                                               \
  struct name##4 { T x, y, z, w; };                                            \
  MOBULA_CUDA_WORD name##1 make_##name##1(T x) { return {x}; }                 \
  MOBULA_CUDA_WORD name##2 make_##name##2(T x, T y) { return {x, y}; }         \
  MOBULA_CUDA_WORD name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
  MOBULA_CUDA_WORD name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
MOBULA_CUDA_VECTORS(char, signed char)
MOBULA_CUDA_VECTORS(uchar, unsigned char)
MOBULA_CUDA_VECTORS(short, short)
MOBULA_CUDA_VECTORS(ushort, unsigned short)
MOBULA_CUDA_VECTORS(int, int)
MOBULA_CUDA_VECTORS(uint, unsigned)
MOBULA_CUDA_VECTORS(long, long)
MOBULA_CUDA_VECTORS(ulong, unsigned long)
MOBULA_CUDA_VECTORS(longlong, long long)
MOBULA_CUDA_VECTORS(ulonglong, unsigned long long)
MOBULA_CUDA_VECTORS(float, float)
MOBULA_CUDA_VECTORS(double, double)
#undef MOBULA_CUDA_VECTORS

#if !MOBULA_FOR_GPU
struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};
#endif

#endif  // MOBULA_CUDA_VECTORS_H_
