// The markers that kernel sources use, and the namespace that holds our names.
#ifndef MOBULA_BASE_H_
#define MOBULA_BASE_H_

#ifdef __HIPCC__
#define USING_HIP 1
#else
#define USING_HIP 0
#endif
#if defined(__CUDACC__) && !USING_HIP
#define USING_CUDA 1
#else
#define USING_CUDA 0
#endif
#ifdef _OPENMP
#define USING_OPENMP 1
#else
#define USING_OPENMP 0
#endif

// A GPU build reads the source twice: for the host, and with MOBULA_ON_GPU for the device.
#define MOBULA_FOR_GPU (USING_CUDA || USING_HIP)
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define MOBULA_ON_GPU 1
#else
#define MOBULA_ON_GPU 0
#endif
#ifdef __NVCC__
#define MOBULA_NVIDIA_HALF 1
// For a template that runs wherever its argument, such as a lambda, can.
#define MOBULA_NO_EXEC_CHECK _Pragma("nv_exec_check_disable")
#else
#define MOBULA_NVIDIA_HALF 0
#define MOBULA_NO_EXEC_CHECK
#endif

// A lean build has only the standard headers that its source seems to use: see _build/prelude.py.
#ifndef MOBULA_LEAN
#define MOBULA_WITH_MATH 1
#define MOBULA_WITH_C_LIBRARY 1
#endif

// In debug mode, a View checks its indices, and on a CPU every access to an array is watched.
#ifndef MOBULA_DEBUG_BUILD
#define MOBULA_DEBUG_BUILD 0
#endif
#if MOBULA_DEBUG_BUILD && !MOBULA_FOR_GPU
#include "debug/hooks.h"
#define MOBULA_WATCHED 1
#define MOBULA_TELL_WATCH(event) ::mobula_ops::mobula_detail::debug::event
#else
#define MOBULA_WATCHED 0
#define MOBULA_TELL_WATCH(event) void()
#endif

// None of these says `inline`, because sources add that themselves.
#define MOBULA_FUNC
#if MOBULA_FOR_GPU
#include "gpu/runtime.h"
#define MOBULA_KERNEL __device__ void
#define MOBULA_DEVICE __host__ __device__
#define MOBULA_INLINE __host__ __device__ inline __attribute__((always_inline))
#else
#define MOBULA_KERNEL void
#ifdef __OPTIMIZE__
#define MOBULA_INLINE inline __attribute__((always_inline))
#else
#define MOBULA_INLINE inline
#endif
// A call left in a loop stops the loop from vectorising. With g++, parfor inlines every call below
// it. clang++ can do that for one level only, but lets a recursive function be always_inline.
#ifdef __clang__
#define MOBULA_DEVICE __attribute__((always_inline))
#else
#define MOBULA_DEVICE
#endif
#endif

// Our names live in `mobula_ops` and reach `mobula` through a using-directive. A source that
// defines one of them again in `namespace mobula` then hides ours instead of clashing with it.
namespace mobula_ops {
// As the first parameter of a MOBULA_FUNC, it lets that take GPU arrays and launch work on them.
#if MOBULA_FOR_GPU
using Stream = MOBULA_RUNTIME(Stream_t);
#else
using Stream = void*;
#endif
}  // namespace mobula_ops
namespace mobula {
using namespace ::mobula_ops;
}

#endif  // MOBULA_BASE_H_
