// What cuda_launcher.cpp.j2 needs to launch a `__global__` function.
#ifndef MOBULA_CUDA_LAUNCH_H_
#define MOBULA_CUDA_LAUNCH_H_

#include <algorithm>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "../check.h"
#include "../view.h"
#include "words.h"

// Inline PTX stands in this macro. A CPU's compiler would not even accept its constraints.
#ifdef MOBULA_IS_BEING_READ
#include "threads.h"
#define MOBULA_PTX(...) ::mobula_cuda::inline_ptx()
#else
// mobula_op.h has taken CUDA's name for a barrier of the whole launch.
#undef __syncthreads
#define MOBULA_PTX(...) __VA_ARGS__
#endif

namespace mobula_cuda {

template <int K, typename First, typename... Others>
auto parameter_of(void (*)(First, Others...)) {
  if constexpr (K == 0) {
    return static_cast<First*>(nullptr);
  } else {
    return parameter_of<K - 1>(static_cast<void (*)(Others...)>(nullptr));
  }
}
// The type of a kernel's parameter number K.
template <typename Kernel, int K>
using Parameter = std::remove_pointer_t<decltype(parameter_of<K>(Kernel()))>;

// A signature divides as Python does.
MOBULA_INLINE int64_t modulo(int64_t a, int64_t b) {
  return a % b != 0 && (a < 0) != (b < 0) ? a % b + b : a % b;
}
MOBULA_INLINE int64_t quotient(int64_t a, int64_t b) {
  return a % b != 0 && (a < 0) != (b < 0) ? a / b - 1 : a / b;
}

template <int K = 0, typename Accessor, typename T, int N>
MOBULA_INLINE void take_shape(Accessor& accessor, mobula_ops::View<T, N> view) {
  accessor.sizes_[K] = view.shape(K);
  if constexpr (K + 1 < N) take_shape<K + 1>(accessor, view);
}

struct Sizes {
  int64_t x, y = 1, z = 1;
};

MOBULA_INLINE bool fit(Sizes sizes, int64_t least, Sizes most) {
  return (sizes.x >= least) & (sizes.y >= least) & (sizes.z >= least) & (sizes.x <= most.x) &
         (sizes.y <= most.y) & (sizes.z <= most.z);
}

// A CPU refuses what an H100 would, so that a launch which works on one works on the other.
MOBULA_INLINE void check_launch(Sizes grid, Sizes block, int64_t shared) {
  if (!fit(grid, 0, {INT32_MAX, 65535, 65535})) {
    LOG(FATAL) << "The grid is (" << grid.x << ", " << grid.y << ", " << grid.z
               << "), but it must lie between (0, 0, 0) and (2147483647, 65535, 65535).";
  }
  if (!fit(block, 1, {1024, 1024, 64}) || block.x * block.y * block.z > 1024) {
    LOG(FATAL) << "The block is (" << block.x << ", " << block.y << ", " << block.z
               << "), but it must have 1 to 1024 threads, and at most 64 along z.";
  }
  if (shared < 0 || shared > 227 << 10) {
    LOG(FATAL) << "The shared memory is " << shared << " bytes, but it must be 0 to 232448.";
  }
}

MOBULA_INLINE bool is_empty(Sizes grid) { return (grid.x == 0) | (grid.y == 0) | (grid.z == 0); }

}  // namespace mobula_cuda

#endif  // MOBULA_CUDA_LAUNCH_H_
