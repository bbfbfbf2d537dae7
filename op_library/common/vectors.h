// SIMD helpers for a CPU. They use explicit vectors because g++ 12 compiles a plain transposition
// loop to scalar code.
#ifndef LIBRARY_VECTORS_H_
#define LIBRARY_VECTORS_H_

#include <utility>

#include "mobula_op.h"

namespace library {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

// Interleaves two vectors: a[First], b[First], a[First + 1], b[First + 1] and so on.
template <int First, typename Vector, int... K>
MOBULA_INLINE Vector zip(const Vector& a, const Vector& b, std::integer_sequence<int, K...>) {
  constexpr int N = sizeof...(K);
#ifdef __clang__
  return __builtin_shufflevector(a, b, (First + K / 2 + K % 2 * N)...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){(First + K / 2 + K % 2 * N)...});
#endif
}

// Returns the vector whose lane k is values[indices[k]].
template <typename Vector, typename Indices>
MOBULA_INLINE Vector picked(const Vector& values, const Indices& indices) {
#ifdef __clang__
  Vector result;
  for (unsigned k = 0; k < sizeof values / sizeof values[0]; ++k) result[k] = values[indices[k]];
  return result;
#else
  return __builtin_shuffle(values, indices);
#endif
}

// Transposes an N by N matrix in place, by zipping its upper rows with its lower ones log2(N)
// times.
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

}  // namespace library

#endif  // LIBRARY_VECTORS_H_
