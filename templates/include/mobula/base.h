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

// A GPU build compiles the source twice, for the host and for the device. MOBULA_FOR_GPU is set in
// both passes, and MOBULA_ON_GPU only in the device's.
#define MOBULA_FOR_GPU (USING_CUDA || USING_HIP)
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define MOBULA_ON_GPU 1
#else
#define MOBULA_ON_GPU 0
#endif
#ifdef __NVCC__
#define MOBULA_NVIDIA_HALF 1
// Turns off nvcc's host/device check for the next function. It is for a template whose argument,
// such as a lambda, may be callable on only one side.
#define MOBULA_NO_EXEC_CHECK _Pragma("nv_exec_check_disable")
#else
#define MOBULA_NVIDIA_HALF 0
#define MOBULA_NO_EXEC_CHECK
#endif

// A lean build includes only the headers that its source seems to use. See _source/scanning.
#ifndef MOBULA_LEAN
#define MOBULA_WITH_MATH 1
#define MOBULA_WITH_C_LIBRARY 1
#define MOBULA_WITH_GROUPS 1
#define MOBULA_WITH_RANDOM 1
#endif

// In debug mode, a View checks its indices. On a CPU, debug/watch.h also checks every memory
// access.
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

// This marks a part of a long printed kernel, which is then compiled by itself. On a GPU, the
// variables that it uses would have to leave their registers.
#if MOBULA_FOR_GPU
#define MOBULA_OWN_FUNCTION
#else
#define MOBULA_OWN_FUNCTION __attribute__((noinline))
#endif

// The three markers do not include `inline`, because a source may write that itself.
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
// A call that is not inlined stops a loop from vectorising. With g++, parfor's `flatten` inlines
// calls at every depth. With clang++ it inlines only one level, so helpers are always_inline
// instead, which clang++ allows even on a recursive function.
#ifdef __clang__
#define MOBULA_DEVICE __attribute__((always_inline))
#else
#define MOBULA_DEVICE
#endif
#endif

// Our names live in `mobula_ops` and reach `mobula` through a using-directive. A source that
// defines one of them again in `namespace mobula` then hides ours instead of clashing with it.
namespace mobula_ops {
// A MOBULA_FUNC whose first parameter is a Stream can take GPU arrays and launch its own kernels.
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
