// What the __global__ functions of a generated wrapper use. The user's macros are in force there,
// so every name starts with `mobula_`.
#ifndef MOBULA_GPU_ENTRY_H_
#define MOBULA_GPU_ENTRY_H_

#include <cstdint>

#include "../base.h"
#include "../view.h"
#include "launch.h"

#define MOBULA_GPU_ENTRY __global__ void __launch_bounds__(::mobula_gpu::mobula_largest_block, 1)

namespace mobula_gpu {

constexpr int mobula_largest_block = mobula_ops::mobula_detail::gpu::kOnlyBlock;
using mobula_Needs = mobula_ops::mobula_detail::gpu::Needs;
using mobula_Setup = mobula_ops::mobula_detail::gpu::Setup;

template <typename Body>
__device__ inline __attribute__((always_inline)) void mobula_enter(const mobula_Setup& setup,
                                                                   Body& body) {
  mobula_ops::mobula_detail::gpu::enter(setup, body);
}

// These get and set the address in an array argument, which is a pointer or a View.
template <typename T>
T* mobula_address(T* array) {
  return array;
}
template <typename T, int N>
T* mobula_address(const mobula_ops::View<T, N>& array) {
  return array.data();
}
template <typename T>
__device__ void mobula_point_to(T* address, T*& array) {
  array = address;
}
template <typename T, int N>
__device__ void mobula_point_to(T* address, mobula_ops::View<T, N>& array) {
  int64_t shape[N + 1];
  for (int d = 0; d < N; ++d) shape[d] = array.shape(d);
  array = mobula_ops::View<T, N>(address, shape);
}

}  // namespace mobula_gpu

#endif  // MOBULA_GPU_ENTRY_H_
