// Holds a block of channels in SIMD vectors, and copies between that channels-last layout and the
// usual one, which has a separate plane for each channel.
#ifndef LIBRARY_PIXELS_H_
#define LIBRARY_PIXELS_H_

#include "vectors.h"

namespace library {

// The values of `Lanes` channels at one position.
template <typename A, int Lanes>
struct Pixel {
  static constexpr int kWidth = Lanes * sizeof(A) < kVectorBytes ? Lanes : kVectorBytes / sizeof(A);
  typedef A Vector __attribute__((vector_size(kWidth * sizeof(A))));

  Vector parts[Lanes / kWidth];

  MOBULA_INLINE void add(A weight, const Pixel& other) {
    for (int p = 0; p < Lanes / kWidth; ++p) parts[p] += weight * other.parts[p];
  }
};

template <int N, typename From, typename To>
MOBULA_INLINE void convert(const From* from, To* to) {
  if constexpr (std::is_same_v<From, To>) {
    __builtin_memcpy(to, from, N * sizeof(To));
  } else {
#pragma GCC unroll 1
    for (int k = 0; k < N; ++k) to[k] = from[k];
  }
}

// Copies `count` positions from `channels` planes, which lie `stride` apart, into `pixels`. If
// there are fewer channels than lanes, the spare lanes repeat the last channel.
template <typename T, typename A, int Lanes>
void interleave(const T* planes, int64_t stride, int channels, int64_t count,
                Pixel<A, Lanes>* pixels) {
  constexpr int N = Pixel<A, Lanes>::kWidth;
  const auto plane = [&](int c) { return planes + math::min(c, channels - 1) * stride; };
  for (int p = 0; p < Lanes / N; ++p) {
    int64_t i = 0;
    for (; i + N <= count; i += N) {
      typename Pixel<A, Lanes>::Vector square[N];
#pragma GCC unroll 16
      for (int k = 0; k < N; ++k)
        convert<N>(plane(p * N + k) + i, reinterpret_cast<A*>(square + k));
      transpose<N>(square);
#pragma GCC unroll 16
      for (int k = 0; k < N; ++k) pixels[i + k].parts[p] = square[k];
    }
    for (; i < count; ++i) {
      for (int k = 0; k < N; ++k) pixels[i].parts[p][k] = A(plane(p * N + k)[i]);
    }
  }
}

// The reverse of interleave: copies `count` pixels back into `channels` separate planes.
template <typename T, typename A, int Lanes>
void deinterleave(const Pixel<A, Lanes>* pixels, int64_t count, int channels, int64_t stride,
                  T* planes) {
  constexpr int N = Pixel<A, Lanes>::kWidth;
  for (int p = 0; p * N < channels; ++p) {
    T* const first = planes + p * N * stride;
    const int used = math::min(N, channels - p * N);
    int64_t i = 0;
    for (; i + N <= count; i += N) {
      typename Pixel<A, Lanes>::Vector square[N];
#pragma GCC unroll 16
      for (int k = 0; k < N; ++k) square[k] = pixels[i + k].parts[p];
      transpose<N>(square);
#pragma GCC unroll 16
      for (int k = 0; k < N; ++k) {
        if (k < used) convert<N>(reinterpret_cast<const A*>(square + k), first + k * stride + i);
      }
    }
    for (; i < count; ++i) {
      for (int k = 0; k < used; ++k) first[k * stride + i] = A(pixels[i].parts[p][k]);
    }
  }
}

}  // namespace library

#endif  // LIBRARY_PIXELS_H_
