// Loops that suit either device. A CPU's thread takes a run of neighbouring elements, which
// vectorises. A GPU's takes one, so that neighbouring threads' accesses coalesce.
//
// A CPU's runs do not depend on the number of threads, and so no result does.
#ifndef LIBRARY_LOOPS_H_
#define LIBRARY_LOOPS_H_

#include "mobula_op.h"

// Before a loop whose iterations touch different memory, and before one over a vector's lanes.
#if USING_CUDA || USING_HIP || defined(__clang__)
#define LIBRARY_INDEPENDENT
#define LIBRARY_LANES
#else
#define LIBRARY_INDEPENDENT _Pragma("GCC ivdep")
#define LIBRARY_LANES _Pragma("GCC unroll 1")
#endif

namespace library {

constexpr bool kOnGpu = USING_CUDA || USING_HIP;

MOBULA_INLINE int64_t pieces(int64_t length, int64_t piece) { return (length + piece - 1) / piece; }

// Calls body(row, first, last) for runs of at most Span columns.
template <int64_t Span = 4096, typename Body>
MOBULA_INLINE void for_spans(int64_t rows, int64_t columns, Body body) {
  constexpr int64_t span = kOnGpu ? 1 : Span;
  const int64_t count = pieces(columns, span);
  parfor(rows * count, [&](int64_t k) {
    const int64_t first = k % count * span;
    body(k / count, first, math::min(first + span, columns));
  });
}

// The same, but a CPU's thread has a whole row, and so owns whatever that row adds to.
template <typename Body>
MOBULA_INLINE void for_rows(int64_t rows, int64_t columns, Body body) {
  for_spans<int64_t{1} << 62>(rows, columns, body);
}

// For a place that the row owns.
template <typename A>
MOBULA_INLINE void add_to(A* place, A value) {
  if constexpr (kOnGpu) {
    atomic_add(value, place);
  } else {
    *place += value;
  }
}

// Calls body(first, last) for one part's share of `count` elements.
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

// Calls body(i) for each i of a run, whose iterations are independent and long. A store of one byte
// in each makes g++ work on four vectors at a time, which hides their latency.
template <typename Body>
MOBULA_INLINE void for_each(int64_t first, int64_t last, Body body) {
#if USING_CUDA || USING_HIP || defined(__clang__)
  for (int64_t i = first; i < last; ++i) body(i);
#else
  int8_t marks[1024];
  for (; first < last; first += 1024) {
    const int count = math::min(last - first, 1024);
    LIBRARY_INDEPENDENT
    for (int i = 0; i < count; ++i) marks[i] = i, body(first + i);
  }
  __asm__("" : : "m"(marks));
#endif
}

// Folds term(first) ... term(last - 1) with join(a, b), in lanes that fill vectors.
template <typename A, typename Term, typename Join>
MOBULA_INLINE A fold(int64_t first, int64_t last, A init, Term term, Join join) {
  A result = init;
#if !(USING_CUDA || USING_HIP)
  constexpr int kLanes = 128 / sizeof(A);
  if (last - first >= kLanes) {
    A lanes[kLanes];
    for (A& lane : lanes) lane = init;
    for (; first + kLanes <= last; first += kLanes) {
      LIBRARY_LANES
      for (int k = 0; k < kLanes; ++k) lanes[k] = join(lanes[k], term(first + k));
    }
    for (int width = kLanes / 2; width > 0; width /= 2) {
      for (int k = 0; k < width; ++k) lanes[k] = join(lanes[k], lanes[k + width]);
    }
    result = lanes[0];
  }
#endif
  for (; first < last; ++first) result = join(result, term(first));
  return result;
}

// In A within blocks and in double across them, so that the error does not grow with the length.
template <typename A, typename Term>
MOBULA_INLINE double sum(int64_t first, int64_t last, Term term) {
  double total = 0;
  for (; first < last; first += 2048) {
    total += fold(first, math::min(first + 2048, last), A(0), term, [](A a, A b) { return a + b; });
  }
  return total;
}

template <typename G>
MOBULA_INLINE bool is_finite(G x) {
  return math::abs(x) <= std::numeric_limits<G>::max();
}

// A product that is not fused with the sum that follows, for where a decision hangs on the last
// bit and must agree with other libraries.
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

// <cmath> would double the time of a build.
template <typename G>
MOBULA_INLINE G rounded_down(G x) {
  return sizeof(G) == 4 ? G(__builtin_floorf(x)) : G(__builtin_floor(x));
}
template <typename G>
MOBULA_INLINE G rounded_up(G x) {
  return -rounded_down(-x);
}

// The type that coordinates in R are measured in, for data in T.
template <typename T, typename R>
using Measure = decltype(acc_t<T>() + acc_t<R>());

}  // namespace library

#endif  // LIBRARY_LOOPS_H_
