// One of the processor's vector registers, as a type of the vector extension of g++ and clang++.
#ifndef MOBULA_LANES_VECTORS_H_
#define MOBULA_LANES_VECTORS_H_

#include <cstdint>
#include <type_traits>
#include <utility>

#include "../base.h"

#if defined(__AVX512F__) && defined(__AVX512DQ__) && defined(__AVX512BW__)
#define MOBULA_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define MOBULA_VECTOR_BYTES 32
#else
#define MOBULA_VECTOR_BYTES 16
#endif

namespace mobula_ops::lanes {

// How many iterations run at once. One register holds a 32-bit number for each.
constexpr int kCount = MOBULA_VECTOR_BYTES / 4;

template <typename T, int Count>
struct VectorOf {
  typedef T type __attribute__((vector_size(Count * sizeof(T))));
  typedef T unaligned __attribute__((vector_size(Count * sizeof(T)), aligned(1), may_alias));
};
template <typename T, int Count = MOBULA_VECTOR_BYTES / sizeof(T)>
using Vector = typename VectorOf<T, Count>::type;

// The same, as part of an array of numbers.
template <typename T>
using Unaligned = typename VectorOf<T, MOBULA_VECTOR_BYTES / sizeof(T)>::unaligned;

template <typename V>
using ElementOf = std::decay_t<decltype(std::declval<V>()[0])>;

template <int... K>
using Sequence = std::integer_sequence<int, K...>;
template <int Count>
using Below = std::make_integer_sequence<int, Count>;

// Element k of the result is element Source[k] of `a` followed by `b`.
template <int... Source, typename V>
MOBULA_INLINE V shuffle(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Source...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Source...});
#endif
}

// These have the numbers by which AVX-512 compares integers.
enum class Comparison { kEqual = 0, kLess = 1, kAtMost = 2, kUnequal = 4 };

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_VECTORS_H_
