// The GPU's side of parfor, the barrier and Reduce.
#ifndef MOBULA_GPU_THREADS_H_
#define MOBULA_GPU_THREADS_H_

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "../base.h"
#include "geometry.h"

namespace mobula_ops::mobula_detail::gpu {

// barrier() declares this much shared memory as a marker. The launch reads a kernel's shared-memory
// size to learn whether the kernel can reach a barrier, through any helper or macro. A kernel that
// uses this much for other reasons is also treated as having a barrier.
constexpr int kBarrierBytes = 4096;

enum : uint8_t { kInLoop = 1, kMetBarrier = 2 };

// See mobula/gradient/launches.h.
struct Phases {
  int64_t first, limit;
  // The memory of the threads' Kept arrays, or null if this launch runs all the phases.
  void* kept;
};

// Per-block state that the launch sets up. It is in shared memory because helpers such as parfor
// get no argument to find it through.
struct Block {
  Phases phases;
  int threads, room_bytes;
  // Whether one of its threads has ended for want of memory, so that the call will be repeated.
  volatile bool is_abandoned;
  uint8_t flags[1024];
};

static __device__ inline Block& block() {
  __shared__ Block state;
  return state;
}

static __device__ inline uint8_t& flags() { return block().flags[threadIdx.x]; }
static __device__ inline int thread_id() { return blockIdx.x * blockDim.x + threadIdx.x; }

// This may also run in a source's own __global__ kernel, where Block is uninitialised, so it must
// not branch on anything in Block.
static __device__ inline void barrier() {
  __shared__ uint8_t marker[kBarrierBytes];
  volatile uint8_t* const place = marker + threadIdx.x;
  *place = 0;
  flags() |= kMetBarrier;
  MOBULA_BLOCK_BARRIER();
}

// The GPU's parfor. Returns false if the body has a barrier that not every thread reaches exactly
// once.
template <typename Index, typename Body>
__device__ inline __attribute__((always_inline)) bool loop(int64_t n, Body& body) {
  const uint8_t outer = flags();
  const bool is_nested = outer & kInLoop;
  const int threads = block().threads;
  flags() = kInLoop;
  grid_stride<Index>(n, is_nested ? 1 : threads, is_nested ? 0 : thread_id(), body);
  const bool met_barrier = flags() & kMetBarrier;
  flags() = outer;
  return !met_barrier || (n == threads && !is_nested);
}

// The shared memory for Reduce, which all reductions of one type T share. It is declared as bytes,
// because a __shared__ variable cannot have a constructor.
template <typename T>
__device__ inline T* reduce_storage() {
  alignas(T) __shared__ unsigned char storage[2 * kOnlyBlock * sizeof(T)];
  return reinterpret_cast<T*>(storage);
}

// The GPU's Reduce. It uses a barrier, so all the kernel's threads are in one block.
template <typename T, typename Step, typename Merge>
__device__ inline __attribute__((always_inline)) void reduce(int64_t n, const T* data, T* scratch,
                                                             Step step, Merge merge, const T init) {
  T *const values = reduce_storage<T>(), *const residuals = values + kOnlyBlock;
  const int id = thread_id(), threads = block().threads, used = n < threads ? int(n) : threads;
  barrier();
  if (id < used) {
    T value = data[id], residual{};
    for (int64_t i = id + threads; i < n; i += threads) step(value, data[i], residual);
    values[id] = value, residuals[id] = residual;
  }
  for (int count = used; count > 1; count = (count + 1) / 2) {
    barrier();
    const int other = id + (count + 1) / 2;
    if (other < count) merge(values[id], residuals[id], values[other], residuals[other]);
  }
  if (id == 0 && scratch != nullptr) {
    T value = init, residual{};
    if (used > 0) merge(value, residual, values[0], residuals[0]);
    scratch[0] = value;
  }
  barrier();
}

// Replaces *address with change(*address), by compare-and-swap on the word that holds it.
template <typename T, typename Change>
__device__ inline T atomic_update(T* address, const Change& change) {
  using Word = std::conditional_t<sizeof(T) <= 4, unsigned, unsigned long long>;
  const uintptr_t offset = reinterpret_cast<uintptr_t>(address) % sizeof(Word);
  Word* const word = reinterpret_cast<Word*>(reinterpret_cast<char*>(address) - offset);
  for (Word seen = *static_cast<volatile Word*>(word);;) {
    T before;
    memcpy(static_cast<void*>(&before), reinterpret_cast<char*>(&seen) + offset, sizeof(T));
    const T after = change(before);
    Word wanted = seen;
    memcpy(reinterpret_cast<char*>(&wanted) + offset, &after, sizeof(T));
    const Word found = wanted == seen ? seen : atomicCAS(word, seen, wanted);
    if (found == seen) return before;
    seen = found;
  }
}

template <typename T>
__device__ inline T atomic_add(T value, T* address) {
  if constexpr (sizeof(T) < 4 && (std::is_integral_v<T> || sizeof(T) == 1 || !MOBULA_NVIDIA_HALF)) {
    return atomic_update(address, [&](T old) { return static_cast<T>(old + value); });
  } else if constexpr (std::is_integral_v<T>) {
    using Word = std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;
    return T(atomicAdd(reinterpret_cast<Word*>(address), Word(value)));
  } else {
    return atomicAdd(address, value);
  }
}

}  // namespace mobula_ops::mobula_detail::gpu

#endif  // MOBULA_GPU_THREADS_H_
