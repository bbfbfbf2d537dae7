// Joins many terms in a way that the C++ compiler can vectorise, for code that the toolkit has not
// printed. It may not reorder a sum of floats, so the terms go into a fixed number of separate
// totals, which it can keep in vectors. The order thus depends on the number of terms alone.
#ifndef MOBULA_FOLD_H_
#define MOBULA_FOLD_H_

#include <type_traits>

#include "base.h"

#if MOBULA_FOR_GPU
#define MOBULA_KEEP_LOOP
#else
// A short loop that the compiler has unrolled is often no longer vectorised.
#define MOBULA_KEEP_LOOP _Pragma("GCC unroll 1")
#endif

namespace mobula_ops::mobula_detail {

// This is several vectors, so that one addition need not wait for the one before.
constexpr int kPartialTotals = 64;

MOBULA_NO_EXEC_CHECK
template <int Count, typename Merge>
MOBULA_INLINE void merge_halves(Merge& merge) {
  if constexpr (Count > 1) {
    MOBULA_KEEP_LOOP
    for (int k = 0; k < Count / 2; ++k) merge(k, k + Count / 2);
    merge_halves<Count / 2>(merge);
  }
}

// Leaves n >= kPartialTotals terms in total 0. start(k) sets total k to term k, step(k, j) joins
// term j to total k, and merge(k, other) joins another total to it.
MOBULA_NO_EXEC_CHECK
template <typename Index, typename Start, typename Step, typename Merge>
MOBULA_INLINE void fold_in_parts(Index n, Start start, Step step, Merge merge) {
  for (Index k = 0; k < kPartialTotals; ++k) start(k);
  Index j = kPartialTotals;
  for (; n - j >= kPartialTotals; j += kPartialTotals) {
    MOBULA_KEEP_LOOP
    for (Index k = 0; k < kPartialTotals; ++k) step(k, Index(j + k));
  }
  for (Index k = 0; k < n - j; ++k) step(k, Index(j + k));
  merge_halves<kPartialTotals>(merge);
}

// Joins `total` and f(0) ... f(n - 1) with op(T& total, const T& term).
MOBULA_NO_EXEC_CHECK
template <typename Index, typename F, typename Op, typename T>
MOBULA_INLINE T fold(Index n, F&& f, Op op, T total) {
  if constexpr (std::is_arithmetic_v<T>) {
    if (n >= kPartialTotals) {
      T parts[kPartialTotals];
      fold_in_parts(
          n, [&](Index k) { parts[k] = T(f(Index{k})); },
          [&](Index k, Index j) { op(parts[k], T(f(Index{j}))); },
          [&](int k, int other) { op(parts[k], parts[other]); });
      op(total, parts[0]);
      return total;
    }
  }
  for (Index j = 0; j < n; ++j) op(total, T(f(Index{j})));
  return total;
}

}  // namespace mobula_ops::mobula_detail

#undef MOBULA_KEEP_LOOP

#endif  // MOBULA_FOLD_H_
