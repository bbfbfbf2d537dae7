// CUDA's threads, blocks and warps, as our compiler reads them. Nothing compiles this header.
//
// The functions that have no body are operations of the IR. _compiler/passes/blocks/ removes them.
#ifndef MOBULA_CUDA_THREADS_H_
#define MOBULA_CUDA_THREADS_H_

#include <cstdint>

#include "../failure.h"
#include "extremes.h"
#include "words.h"

#define __global__ __attribute__((annotate("global")))
#define __launch_bounds__(...)
#define __grid_constant__
#define __noinline__
#define __shared__ __attribute__((annotate("shared")))
#define __constant__ __attribute__((annotate("constant")))

namespace mobula_cuda {

// The rest of the kernel is what each thread of this launch does.
void launch(int64_t grid_x, int64_t grid_y, int64_t grid_z, int64_t block_x, int64_t block_y,
            int64_t block_z, int64_t shared_bytes);
// _compiler/ops.py lists the numbers that describe a thread and its launch.
int64_t launch_number(int which);

void inline_ptx();
void block_barrier();
int counting_barrier(bool counts);
void warp_barrier(unsigned mask);
template <typename T>
T shuffle(unsigned mask, T value, int lane);
unsigned ballot(unsigned mask, bool vote);
unsigned active_lanes();

inline uint3 three_numbers(int first) {
  return {unsigned(launch_number(first)), unsigned(launch_number(first + 1)),
          unsigned(launch_number(first + 2))};
}
inline int thread_in_block() { return int(launch_number(13)); }
inline int lane() { return thread_in_block() & 31; }

}  // namespace mobula_cuda

const dim3 gridDim = mobula_cuda::three_numbers(0), blockDim = mobula_cuda::three_numbers(3);
const uint3 blockIdx = mobula_cuda::three_numbers(7), threadIdx = mobula_cuda::three_numbers(10);
constexpr int warpSize = 32;

// mobula_op.h has taken CUDA's name for a barrier of the whole launch.
#undef __syncthreads
#define __syncthreads mobula_cuda::block_barrier
inline int __syncthreads_count(int vote) { return mobula_cuda::counting_barrier(vote); }
inline int __syncthreads_or(int vote) { return mobula_cuda::counting_barrier(vote) != 0; }
inline int __syncthreads_and(int vote) { return mobula_cuda::counting_barrier(!vote) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { mobula_cuda::warp_barrier(mask); }
inline void __threadfence_block() {}
#define __trap() ::mobula_ops::mobula_detail::fail(__FILE__, __LINE__, "It has called __trap().")

// A shuffle divides the warp into sections of `width` lanes.
template <typename T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return mobula_cuda::shuffle(mask, value, (mobula_cuda::lane() & -width) | (source & (width - 1)));
}
template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = 32) {
  const int lane = mobula_cuda::lane(), step = distance & 31;
  return mobula_cuda::shuffle(mask, value, (lane & (width - 1)) < step ? lane : lane - step);
}
template <typename T>
T __shfl_down_sync(unsigned mask, T value, unsigned distance, int width = 32) {
  const int lane = mobula_cuda::lane(), step = distance & 31;
  return mobula_cuda::shuffle(mask, value,
                              (lane & (width - 1)) + step < width ? lane + step : lane);
}
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  const int lane = mobula_cuda::lane(), source = lane ^ (bits & 31);
  return mobula_cuda::shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

inline unsigned __activemask() { return mobula_cuda::active_lanes(); }
inline unsigned __ballot_sync(unsigned mask, int vote) { return mobula_cuda::ballot(mask, vote); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
inline int __uni_sync(unsigned mask, int vote) {
  const int is_any = __any_sync(mask, vote);
  return is_any == __all_sync(mask, vote);
}

namespace mobula_cuda {
// Calls `visit` with the number and the value of each lane that takes part.
template <typename T, typename Visit>
void each_lane(unsigned mask, T value, const Visit& visit) {
  const unsigned present = ballot(mask, true);
  for (int k = 0; k < 32; ++k) {
    const T theirs = shuffle(mask, value, k);
    if (present >> k & 1) visit(k, theirs);
  }
}
}  // namespace mobula_cuda

template <typename T>
unsigned __match_any_sync(unsigned mask, T value) {
  unsigned lanes = 0;
  mobula_cuda::each_lane(mask, value, [&](int k, T x) { lanes |= unsigned(x == value) << k; });
  return lanes;
}

#define MOBULA_CUDA_REDUCE(name, start, expression)                         \
  template <typename T>                                                     \
  T __reduce_##name##_sync(unsigned mask, T value) {                        \
    T a = start;                                                            \
    mobula_cuda::each_lane(mask, value, [&](int, T b) { a = expression; }); \
    return a;                                                               \
  }
MOBULA_CUDA_REDUCE(add, 0, a + b)
MOBULA_CUDA_REDUCE(min, value, b < a ? b : a)
MOBULA_CUDA_REDUCE(max, value, a < b ? b : a)
MOBULA_CUDA_REDUCE(and, value, (a)&b)
MOBULA_CUDA_REDUCE(or, 0, a | b)
MOBULA_CUDA_REDUCE(xor, 0, a ^ b)
#undef MOBULA_CUDA_REDUCE

#include "cooperative_groups.h"

#endif  // MOBULA_CUDA_THREADS_H_
