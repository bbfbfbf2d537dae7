// Parallel loops and small helpers that work on both a CPU and a GPU. A CPU thread takes a run of
// neighbouring elements, which vectorises. A GPU thread takes one element, so that the memory
// accesses of neighbouring threads coalesce.
//
// On a CPU, the runs are cut the same way for any number of threads, so results do not depend on
// it.
#ifndef LIBRARY_LOOPS_H_
#define LIBRARY_LOOPS_H_

#include "mobula_op.h"

// A hint for g++, which goes before a loop whose iterations touch different memory.
#if USING_CUDA || USING_HIP || defined(__clang__)
#define LIBRARY_INDEPENDENT
#else
#define LIBRARY_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace library {

constexpr bool kOnGpu = USING_CUDA || USING_HIP;

MOBULA_INLINE int64_t pieces(int64_t length, int64_t piece) { return (length + piece - 1) / piece; }

// Calls body(row, first, last) in parallel, for ranges of columns that cover each row. A range has
// at most Span columns on a CPU, and one column on a GPU.
template <int64_t Span = 4096, typename Body>
MOBULA_INLINE void for_spans(int64_t rows, int64_t columns, Body body) {
  constexpr int64_t span = kOnGpu ? 1 : Span;
  const int64_t count = pieces(columns, span);
  parfor(rows * count, [&](int64_t k) {
    const int64_t first = k % count * span;
    body(k / count, first, math::min(first + span, columns));
  });
}

// Like for_spans, but a CPU thread takes a whole row. It can therefore add without atomics to
// memory that only this row touches. The toolkit could not prove that of a parfor, and would give
// it private sums.
template <typename Body>
MOBULA_INLINE void for_rows(int64_t rows, int64_t columns, Body body) {
  if constexpr (kOnGpu) {
    for_spans(rows, columns, body);
  } else if (columns > 0) {
    int64_t first, last;
    get_parfor_range(rows, get_num_threads(), get_thread_num(), &first, &last);
    for (int64_t row = first; row < last; ++row) body(row, 0, columns);
  }
}

// Adds to memory that only the current row of for_rows touches. On a GPU, several threads share a
// row, so the addition is atomic there.
template <typename A>
MOBULA_INLINE void add_to(A* place, A value) {
  if constexpr (kOnGpu) {
    atomic_add(value, place);
  } else {
    *place += value;
  }
}

// Cuts `count` elements into `parts` shares, and calls body(first, last) for the ranges of one
// share. On a CPU a share is one contiguous range, and on a GPU it is every `parts`-th element.
template <typename Body>
MOBULA_INLINE void for_share(int64_t count, int64_t part, int64_t parts, Body body) {
  if constexpr (kOnGpu) {
    for (int64_t i = part; i < count; i += parts) body(i, i + 1);
  } else {
    int64_t first, last;
    get_parfor_range(count, parts, part, &first, &last);
    body(first, last);
  }
}

// Calls body(i) for each i in [first, last). It is meant for independent iterations that each do a
// long calculation. The one-byte store to `marks` makes g++ work on four vectors at a time, which
// hides their latency.
template <typename Body>
MOBULA_INLINE void for_each(int64_t first, int64_t last, Body body) {
#if USING_CUDA || USING_HIP || defined(__clang__)
  for (int64_t i = first; i < last; ++i) body(i);
#else
  MOBULA_UNINITIALIZED int8_t marks[1024];
  for (; first < last; first += 1024) {
    const int count = math::min(last - first, 1024);
    LIBRARY_INDEPENDENT
    for (int i = 0; i < count; ++i) marks[i] = i, body(first + i);
  }
  __asm__("" : : "m"(marks));
#endif
}

template <typename G>
MOBULA_INLINE bool is_finite(G x) {
  return math::abs(x) <= std::numeric_limits<G>::max();
}

// Returns a * b, and keeps the compiler from fusing it with a later addition. Use it where a
// decision depends on the last bit and must agree with other libraries.
template <typename G>
MOBULA_INLINE G product(G a, G b) {
#if defined(__NVCC__) && MOBULA_ON_GPU
  return sizeof(G) == 4 ? G(__fmul_rn(a, b)) : G(__dmul_rn(a, b));
#else
  G kept = a * b;
  __asm__("" : "+m"(kept));
  return kept;
#endif
}

// Floor and ceiling. They use builtins because including <cmath> would double the compile time.
template <typename G>
MOBULA_INLINE G rounded_down(G x) {
  return sizeof(G) == 4 ? G(__builtin_floorf(x)) : G(__builtin_floor(x));
}
template <typename G>
MOBULA_INLINE G rounded_up(G x) {
  return -rounded_down(-x);
}

// The type to compute coordinates in, when the data has the type T and the coordinates the type R.
template <typename T, typename R>
using Measure = decltype(acc_t<T>() + acc_t<R>());

}  // namespace library

#endif  // LIBRARY_LOOPS_H_
