// A block of channels as SIMD vectors, and copies between that layout and separate planes.
// The vectors are explicit because g++ 12 turns the plain loops into scalar code here.
#ifndef ROI_ALIGN_PIXELS_H_
#define ROI_ALIGN_PIXELS_H_

#include "mobula_op.h"

namespace roi_align {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

// One position, in each channel of a block.
template <typename A, int Lanes>
struct Pixel {
  static constexpr int kWidth = std::min<int>(Lanes, kVectorBytes / sizeof(A));
  typedef A Vector __attribute__((vector_size(kWidth * sizeof(A))));

  Vector parts[Lanes / kWidth];

  MOBULA_INLINE void add(A weight, const Pixel& other) {
    for (int p = 0; p < Lanes / kWidth; ++p) parts[p] += weight * other.parts[p];
  }
};

// The elements of a and b in turn, from element `First` on.
template <int First, typename Vector, int... K>
MOBULA_INLINE Vector zip(const Vector& a, const Vector& b, std::integer_sequence<int, K...>) {
  constexpr int N = sizeof...(K);
#ifdef __clang__
  return __builtin_shufflevector(a, b, (First + K / 2 + K % 2 * N)...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){(First + K / 2 + K % 2 * N)...});
#endif
}

// Zipping the upper rows with the lower ones log2(N) times transposes a square.
template <int N, int Done = 1, typename Vector>
MOBULA_INLINE void transpose(Vector* rows) {
  if constexpr (Done < N) {
    constexpr auto elements = std::make_integer_sequence<int, N>();
    Vector zipped[N];
#pragma GCC unroll 16
    for (int k = 0; k < N / 2; ++k) {
      zipped[2 * k] = zip<0>(rows[k], rows[k + N / 2], elements);
      zipped[2 * k + 1] = zip<N / 2>(rows[k], rows[k + N / 2], elements);
    }
#pragma GCC unroll 16
    for (int k = 0; k < N; ++k) rows[k] = zipped[k];
    transpose<N, 2 * Done>(rows);
  }
}

template <int N, typename From, typename To>
MOBULA_INLINE void convert(const From* from, To* to) {
  if constexpr (std::is_same_v<From, To>) {
    std::memcpy(to, from, N * sizeof(To));
  } else {
#pragma GCC unroll 1
    for (int k = 0; k < N; ++k) to[k] = from[k];
  }
}

// Reads `count` positions from each of `channels` planes that lie `stride` apart. The other lanes
// repeat the last channel.
template <typename T, typename A, int Lanes>
void interleave(const T* planes, int64_t stride, int channels, int64_t count,
                Pixel<A, Lanes>* pixels) {
  constexpr int N = Pixel<A, Lanes>::kWidth;
  const auto plane = [&](int c) { return planes + std::min(c, channels - 1) * stride; };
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

template <typename T, typename A, int Lanes>
void deinterleave(const Pixel<A, Lanes>* pixels, int64_t count, int channels, int64_t stride,
                  T* planes) {
  constexpr int N = Pixel<A, Lanes>::kWidth;
  for (int p = 0; p * N < channels; ++p) {
    T* const first = planes + p * N * stride;
    const int used = std::min(N, channels - p * N);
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

}  // namespace roi_align

#endif  // ROI_ALIGN_PIXELS_H_
