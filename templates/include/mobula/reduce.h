// Reduce, which the whole team calls together, and the operations that it is usually given.
#ifndef MOBULA_REDUCE_H_
#define MOBULA_REDUCE_H_

#include <cstdint>
#include <type_traits>

#include "base.h"
#include "failure.h"
#include "fold.h"
#include "parallel.h"

namespace mobula_ops {

template <typename T>
MOBULA_DEVICE void add_func(T& acc, const T& x) {
  acc += x;
}

// The result is NaN if any element is NaN.
template <typename T>
MOBULA_DEVICE void max_func(T& acc, const T& x) {
  acc = ((x > acc) | (x != x)) ? x : acc;
}

// Adds x to acc, and adds the rounding error of that addition to residual.
template <typename T>
MOBULA_DEVICE void add_residual_reduce_func(T& acc, const T& x, T& residual) {
  const T sum = acc + x;
  const T taken = sum - acc;
  const T lost = (acc - T(sum - taken)) + (x - taken);
  // An infinite sum makes `lost` NaN. Skip it, so that the result stays infinite.
  residual += lost == lost ? lost : T(0);
  acc = sum;
}

// Merges two compensated sums. acc gets the representable value that is nearest to their total.
template <typename T>
MOBULA_DEVICE void add_residual_merge_func(T& acc, T& residual, const T& x, const T& x_residual) {
  T carried = residual + x_residual;
  add_residual_reduce_func(acc, x, carried);
  residual = T(0);
  add_residual_reduce_func(acc, carried, residual);
}

namespace mobula_detail {

// The data is cut into blocks of a fixed length, and their results are joined in order, so the
// result does not depend on the number of threads.
constexpr int64_t kReduceBlock = 4096;

// Reduces data[0..n), n > 0, to `value` and `residual`.
MOBULA_NO_EXEC_CHECK
template <typename T, typename Step, typename Merge>
MOBULA_INLINE void reduce_block(int64_t n, const T* data, Step step, Merge merge, T& value,
                                T& residual) {
  if (n < kPartialTotals) {
    value = data[0];
    for (int64_t j = 1; j < n; ++j) step(value, data[j], residual);
    return;
  }
  T values[kPartialTotals], residuals[kPartialTotals] = {};
  fold_in_parts(
      n, [&](int64_t k) { values[k] = data[k]; },
      [&](int64_t k, int64_t j) { step(values[k], data[j], residuals[k]); },
      [&](int k, int other) { merge(values[k], residuals[k], values[other], residuals[other]); });
  value = values[0], residual = residuals[0];
}

// Each block writes its result over its own first two elements, so scratch may alias data.
MOBULA_NO_EXEC_CHECK
template <typename T, typename Step, typename Merge>
MOBULA_INLINE void reduce_in_blocks(int64_t n, const T* data, T* scratch, Step step, Merge merge,
                                    const T init) {
  // Other threads may still be writing the data, or reading the last result from scratch[0].
  __syncthreads();
  parfor((n + kReduceBlock - 1) / kReduceBlock, [&](int64_t block) {
    const int64_t first = block * kReduceBlock;
    const int64_t length = n - first < kReduceBlock ? n - first : kReduceBlock;
    T value{}, residual{};
    reduce_block(length, data + first, step, merge, value, residual);
    scratch[first] = value;
    if (length > 1) scratch[first + 1] = residual;
  });
  __syncthreads();
  parfor(scratch != nullptr, [&](int64_t) {
    T value = init, residual{};
    for (int64_t first = 0; first < n; first += kReduceBlock) {
      merge(value, residual, scratch[first], first + 1 < n ? scratch[first + 1] : T{});
    }
    scratch[0] = value;
  });
  __syncthreads();
}

#ifdef MOBULA_IS_BEING_READ
// One printed text serves every device, so it asks this when it is compiled.
bool runs_on_gpu();

// The printed form of gpu::reduce. Neighbouring threads read neighbouring elements, and the parts'
// results are then joined in pairs. Part k keeps its own in the elements k and k + parts.
template <typename T, typename Step, typename Merge>
void reduce_in_strides(int64_t n, const T* data, T* scratch, Step step, Merge merge, const T init) {
  constexpr int kLevels = 9;
  const int64_t parts = n / 2 < 1 << kLevels ? n / 2 : 1 << kLevels;
  __syncthreads();
  parfor(parts, [&](int64_t k) {
    T value = data[k], residual{};
    const int64_t count = (n - 1 - k) / parts;
    for (int64_t j = 1; j <= count; ++j) step(value, data[k + j * parts], residual);
    scratch[k] = value, scratch[k + parts] = residual;
  });
  for (int level = 1; level <= kLevels; ++level) {
    const int64_t half = (1 << kLevels) >> level;
    __syncthreads();
    parfor(half, [&](int64_t k) {
      if (k + half >= parts) return;
      T value = scratch[k], residual = scratch[k + parts];
      merge(value, residual, scratch[k + half], scratch[k + half + parts]);
      scratch[k] = value, scratch[k + parts] = residual;
    });
  }
  __syncthreads();
  parfor(scratch != nullptr, [&](int64_t) {
    T value = init, residual{};
    if (n > 0) merge(value, residual, n > 1 ? scratch[0] : data[0], n > 1 ? scratch[parts] : T{});
    scratch[0] = value;
  });
  __syncthreads();
}
#endif

MOBULA_NO_EXEC_CHECK
template <typename T, typename Step, typename Merge>
MOBULA_INLINE void reduce(int64_t n, const T* data, T* scratch, Step step, Merge merge,
                          const T init, const char* file, int line) {
#define MOBULA_MISPLACED "Reduce must be called by all threads together, not inside parfor."
#ifdef MOBULA_IS_BEING_READ
  if (runs_on_gpu()) {
    reduce_in_strides(n, data, scratch, step, merge, init);
  } else {
    reduce_in_blocks(n, data, scratch, step, merge, init);
  }
#elif MOBULA_ON_GPU
  if (gpu::flags() & gpu::kInLoop) fail(file, line, MOBULA_MISPLACED);
  gpu::reduce(n, data, scratch, step, merge, init);
#else
  if (worker().loop_count >= 0) fail(file, line, MOBULA_MISPLACED);
  reduce_in_blocks(n, data, scratch, step, merge, init);
#endif
#undef MOBULA_MISPLACED
}

}  // namespace mobula_detail

// Folds `init` and data[0..n) with op(T& acc, const T& x) into scratch[0]. The operation must be
// associative and commutative, and scratch must hold n elements.
template <typename T, typename Op>
MOBULA_INLINE void Reduce(int64_t n, const std::common_type_t<T>* data, T* scratch, Op op,
                          const std::common_type_t<T>& init, const char* file = __builtin_FILE(),
                          int line = __builtin_LINE()) {
  mobula_detail::reduce<T>(
      n, data, scratch, [op](T& acc, const T& x, T&) { op(acc, x); },
      [op](T& acc, T&, const T& x, const T&) { op(acc, x); }, init, file, line);
}

// The compensated form, with step(acc, x, residual) and merge(acc, residual, x, x_residual).
template <typename T, typename Step, typename Merge,
          typename = std::enable_if_t<std::is_invocable_v<Merge, T&, T&, const T&, const T&>>>
MOBULA_INLINE void Reduce(int64_t n, const std::common_type_t<T>* data, T* scratch, Step step,
                          Merge merge, const std::common_type_t<T>& init,
                          const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  mobula_detail::reduce<T>(n, data, scratch, step, merge, init, file, line);
}

}  // namespace mobula_ops

#endif  // MOBULA_REDUCE_H_
