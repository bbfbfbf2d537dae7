// One set of names for the CUDA and HIP runtimes.
#ifndef MOBULA_GPU_RUNTIME_H_
#define MOBULA_GPU_RUNTIME_H_

#if USING_HIP

#include <hip/hip_runtime.h>
#define MOBULA_RUNTIME(name) hip##name
#define MOBULA_ALLOCATE_PINNED(pointer, size) hipHostMalloc(pointer, size, hipHostMallocPortable)
#define MOBULA_PROCESSOR_COUNT hipDeviceAttributeMultiprocessorCount
#define MOBULA_KERNEL_HANDLE(kernel) reinterpret_cast<const void*>(kernel)
#define MOBULA_BLOCK_BARRIER() (::__syncthreads)()
// A wavefront's threads run in step and end together, so they only have to see each other's writes.
#define MOBULA_MEET_LANES(lanes) (__threadfence_block(), true)
#define MOBULA_SHUFFLE_AMONG(lanes, word, rank) __shfl(word, rank, 32)
#define MOBULA_LANES_HERE() (1u << threadIdx.x % 32)
#define MOBULA_BALLOT(lanes, condition) ((condition) ? (lanes) : 0u)
#define MOBULA_END_THREAD() asm volatile("s_endpgm")
#define MOBULA_TRAP() __builtin_trap()

#else

#include <cuda_runtime.h>
#if CUDART_VERSION < 12020
#error "mobula_ops needs the CUDA toolkit 12.2 or later. Name a newer nvcc in NVCC or CUDA_HOME."
#endif
#define MOBULA_RUNTIME(name) cuda##name
#define MOBULA_ALLOCATE_PINNED(pointer, size) \
  cudaHostAlloc(pointer, size, cudaHostAllocPortable | cudaHostAllocMapped)
#define MOBULA_PROCESSOR_COUNT cudaDevAttrMultiProcessorCount
#define MOBULA_KERNEL_HANDLE(kernel) kernel
// Unlike __syncthreads, this barrier may be reached by the threads of a warp at different times.
#define MOBULA_BLOCK_BARRIER() __barrier_sync(0)
// Waits for some of the warp's threads, and tells whether all of those are still running.
#define MOBULA_MEET_LANES(lanes) (__syncwarp(lanes), __ballot_sync(lanes, true) == (lanes))
#define MOBULA_SHUFFLE_AMONG(lanes, word, rank) __shfl_sync(lanes, word, rank)
// Tells, without waiting, which of the warp's threads happen to be here together. It may leave out
// any but this one. Only those can take part in a ballot.
#define MOBULA_LANES_HERE() __activemask()
#define MOBULA_BALLOT(lanes, condition) __ballot_sync(lanes, condition)
#ifndef MOBULA_END_THREAD
#define MOBULA_END_THREAD() asm volatile("exit;" ::: "memory")
#endif
#define MOBULA_TRAP() __trap()

#endif

#define MOBULA_MEET_WARP() MOBULA_MEET_LANES(~0u)
#define MOBULA_SHUFFLE(word, rank) MOBULA_SHUFFLE_AMONG(~0u, word, rank)

#ifndef MOBULA_DYNAMIC_SHARED
#define MOBULA_DYNAMIC_SHARED(name) extern __shared__ double name[]
#endif

#endif  // MOBULA_GPU_RUNTIME_H_
