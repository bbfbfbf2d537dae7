// Just enough of CUDA to run the GPU side of our headers on a CPU. Blocks run in turn, and the
// threads of a block are fibers that switch wherever a block or a warp waits. Launches are logged
// to EMULATOR_LOG.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <mutex>
#include <tuple>
#include <utility>
#include <vector>

#define CUDART_VERSION 13000
#define __host__
#define __device__
#define __global__
#define __shared__ static
#define __launch_bounds__(...)
#define MOBULA_END_THREAD() emulator::end_thread()
#define MOBULA_DYNAMIC_SHARED(name) double* const name = emulator::dynamic_shared.data()

#ifdef EMULATOR_COUNTS
// counting.cpp defines these.
extern "C" {
void count_launch(unsigned long blocks, unsigned long block);
void count_for_thread(int position);
void count_atomic(const void* instruction, const void* address, size_t size);
void count_block();
}
#define EMULATOR_COUNT(call) count_##call
#define EMULATOR_ATOMIC __attribute__((no_sanitize("thread"), noinline))
#else
#define EMULATOR_COUNT(call) void()
#define EMULATOR_ATOMIC
#endif

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
inline dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr unsigned kWarp = 32;
// The running thread's position in its block, and the index of the thread at each position.
inline unsigned thread;
inline dim3 indices[1024];
// For each thread that waits for some lanes of its warp: which those are.
inline unsigned awaited[1024];
enum State { kReady, kAtWarpBarrier, kAtBlockBarrier, kAskingWhoIsActive, kEnded };

// A place to go on from. swapcontext would make a system call at every switch.
using Mark = std::array<void*, 5>;
// Each fiber is made once, and goes back to its start for each block.
inline std::vector<Mark> starts, marks;
inline Mark scheduler;
inline std::vector<State> states;
// What each thread has offered to its warp. That of a thread which has ended is rubbish.
inline unsigned long long offers[1024];
inline std::vector<double> dynamic_shared;
inline std::function<void()> kernel;
inline thread_local int device;

[[noreturn]] __attribute__((noinline)) inline void jump(Mark& to) {
  __builtin_longjmp(to.data(), 1);
}

__attribute__((noinline)) inline void switch_over(Mark& from, Mark& to) {
  if (__builtin_setjmp(from.data()) == 0) jump(to);
}

inline void end_thread() {
  states[thread] = kEnded, offers[thread] = 0xDEADBEEF;
  jump(scheduler);
}

inline void wait(State barrier) {
  states[thread] = barrier;
  switch_over(marks[thread], scheduler);
}

inline void run_fiber() {
  if (__builtin_setjmp(starts.back().data()) == 0) jump(scheduler);
  kernel();
  end_thread();
}

__attribute__((noinline)) inline void add_fiber() {
  constexpr size_t kStack = 64 << 10;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {std::malloc(kStack), 0, kStack};
  makecontext(&context, run_fiber, 0);
  starts.emplace_back();
  if (__builtin_setjmp(scheduler.data()) == 0) setcontext(&context);
}

// Lets the block go on, if all its threads that have not ended are at its barrier.
inline bool release_block() {
  const auto begin = states.begin(), end = states.end();
  const auto waiting = std::count(begin, end, kAtBlockBarrier);
  if (waiting == 0 || waiting + std::count(begin, end, kEnded) < end - begin) return false;
  std::replace(begin, end, kAtBlockBarrier, kReady);
  return true;
}

// The same for each set of lanes in the warp [first, last).
inline bool release_lanes(unsigned first, unsigned last) {
  unsigned running = 0, waiting = 0;
  for (unsigned k = first; k < last; ++k) {
    running |= unsigned(states[k] != kEnded) << (k - first);
    waiting |= unsigned(states[k] == kAtWarpBarrier) << (k - first);
  }
  bool goes_on = false;
  while (waiting) {
    // Only those that wait for the same lanes are at the same barrier.
    const unsigned lanes = awaited[first + __builtin_ctz(waiting)];
    unsigned together = 0;
    for (unsigned k = first; k < last; ++k)
      together |= unsigned(awaited[k] == lanes) << (k - first);
    together &= waiting, waiting &= ~together;
    if (lanes & running & ~together) continue;
    for (; together; together &= together - 1) states[first + __builtin_ctz(together)] = kReady;
    goes_on = true;
  }
  return goes_on;
}

// The active threads are those of one warp that ask at the same place, which each has offered.
inline unsigned active_masks[1024];
inline bool answer_who_is_active(unsigned size) {
  const auto asks = [&](unsigned k) { return k < size && states[k] == kAskingWhoIsActive; };
  bool has_answered = false;
  for (unsigned k = 0; k < size; ++k) {
    if (!asks(k)) continue;
    active_masks[k] = 0, has_answered = true;
    for (unsigned lane = 0, other = k / kWarp * kWarp; lane < kWarp; ++lane, ++other) {
      active_masks[k] |= unsigned(asks(other) && offers[other] == offers[k]) << lane;
    }
  }
  std::replace(states.begin(), states.end(), kAskingWhoIsActive, kReady);
  return has_answered;
}

inline void log(const char* format, ...) {
  const char* const path = std::getenv("EMULATOR_LOG");
  if (std::FILE* const file = path ? std::fopen(path, "a") : nullptr) {
    va_list values;
    va_start(values, format);
    std::vfprintf(file, format, values);
    va_end(values);
    std::fclose(file);
  }
}

inline void run_block(unsigned size) {
  while (starts.size() < size) add_fiber();
  marks = starts;
  states.assign(size, kReady);
  // Each round takes every thread to its next barrier. The order flips, to expose a missing one.
  for (unsigned round = 0; std::count(states.begin(), states.end(), kEnded) < size; ++round) {
    for (unsigned step = 0; step < size; ++step) {
      const unsigned k = round % 2 ? step : size - 1 - step;
      if (states[k] != kReady) continue;
      thread = k, threadIdx = indices[k];
      EMULATOR_COUNT(for_thread(k));
      switch_over(scheduler, marks[k]);
    }
    bool goes_on = release_block();
    goes_on |= answer_who_is_active(size);
    for (unsigned k = 0; k < size; k += kWarp) {
      goes_on |= release_lanes(k, std::min(k + kWarp, size));
    }
    if (!goes_on && std::count(states.begin(), states.end(), kEnded) < size) {
      std::fputs("The threads of a warp wait at different barriers.\n", stderr), std::abort();
    }
  }
}

}  // namespace emulator

inline void __barrier_sync(int) { emulator::wait(emulator::kAtBlockBarrier); }
inline void __syncwarp(unsigned mask = ~0u) {
  emulator::awaited[emulator::thread] = mask;
  emulator::wait(emulator::kAtWarpBarrier);
}
__attribute__((noinline)) inline unsigned __activemask() {
  emulator::offers[emulator::thread] = reinterpret_cast<size_t>(__builtin_return_address(0));
  emulator::wait(emulator::kAskingWhoIsActive);
  return emulator::active_masks[emulator::thread];
}
template <typename T>
T __shfl_sync(unsigned mask, T value, int lane) {
  static T offers[1024];
  offers[emulator::thread] = value;
  __syncwarp(mask);
  const unsigned source = emulator::thread / emulator::kWarp * emulator::kWarp + lane % 32u;
  const bool exists =
      source < emulator::states.size() && emulator::states[source] != emulator::kEnded;
  if (exists) {
    value = offers[source];
  } else {  // A GPU gives anything for such a lane.
    std::memset(static_cast<void*>(&value), 0xDE, sizeof value);
  }
  __syncwarp(mask);
  return value;
}
inline unsigned __ballot_sync(unsigned mask, bool vote) {
  emulator::offers[emulator::thread] = vote;
  __syncwarp(mask);
  const auto* const votes = emulator::offers + emulator::thread / emulator::kWarp * emulator::kWarp;
  unsigned ballot = 0;
  for (unsigned lane = 0; lane < emulator::kWarp; ++lane)
    ballot |= unsigned(votes[lane] == 1) << lane;
  __syncwarp(mask);
  return ballot & mask;
}
inline void __threadfence_system() {}
inline void __trap() { std::abort(); }
inline int __ffs(unsigned x) { return __builtin_ffs(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }

namespace emulator {
template <typename T, typename Change>
EMULATOR_ATOMIC T update(T* address, Change change) {
  EMULATOR_COUNT(atomic(__builtin_return_address(0), address, sizeof(T)));
  const T old = *address;
  *address = change(old);
  return old;
}
}  // namespace emulator

template <typename T>
T atomicExch(T* address, std::common_type_t<T> value) {
  return emulator::update(address, [&](T) { return value; });
}
template <typename T>
T atomicAdd(T* address, std::common_type_t<T> value) {
  return emulator::update(address, [&](T old) { return T(old + value); });
}
template <typename T>
T atomicCAS(T* address, std::common_type_t<T> expected, std::common_type_t<T> value) {
  return emulator::update(address, [&](T old) { return old == expected ? value : old; });
}

enum cudaError_t { cudaSuccess, cudaErrorInsufficientDriver = 35, cudaErrorInvalidDevice = 101 };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone };
enum { cudaDevAttrMultiProcessorCount, cudaStreamCaptureModeRelaxed };
enum { cudaFuncAttributeMaxDynamicSharedMemorySize };
constexpr int cudaHostAllocPortable = 1, cudaHostAllocMapped = 2;
using cudaStream_t = struct EmulatedStream*;
struct cudaFuncAttributes {
  size_t sharedSizeBytes;
};

inline cudaError_t cudaDeviceSynchronize() { return emulator::log("wait for all\n"), cudaSuccess; }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "invalid device ordinal"; }
inline cudaError_t cudaGetDevice(int* device) { return *device = emulator::device, cudaSuccess; }
inline cudaError_t cudaSetDevice(int device) {
  emulator::log("device %d\n", device);
  return device < 4 ? (emulator::device = device, cudaSuccess) : cudaErrorInvalidDevice;
}
inline cudaError_t cudaDeviceGetAttribute(int* processors, int, int) {
  return *processors = 1, cudaSuccess;
}
inline cudaError_t cudaHostAlloc(void** memory, size_t size, int) {
  return *memory = std::malloc(size), cudaSuccess;
}
inline cudaError_t cudaMallocAsync(void** memory, size_t size, cudaStream_t) {
  return *memory = std::malloc(size), cudaSuccess;
}
inline cudaError_t cudaFreeAsync(void* memory, cudaStream_t) {
  return std::free(memory), cudaSuccess;
}
enum cudaMemcpyKind { cudaMemcpyDefault };
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  return __builtin_memmove(to, from, bytes), cudaSuccess;
}
inline cudaError_t cudaThreadExchangeStreamCaptureMode(void*) { return cudaSuccess; }
inline cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return *status = cudaStreamCaptureStatusNone, cudaSuccess;
}
inline cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return emulator::log("wait for stream %zu\n", size_t(stream)), cudaSuccess;
}
template <typename Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, int, int) {
  return cudaSuccess;
}
// Only a real compiler knows which kernel reaches a barrier. Here the whole source decides.
template <typename Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel) {
  return attributes->sharedSizeBytes = EMULATOR_HAS_BARRIER << 13, cudaSuccess;
}

template <typename... Parameters>
cudaError_t cudaLaunchKernel(void (*entry)(Parameters...), dim3 grid, dim3 block, void** values,
                             size_t shared_bytes, cudaStream_t stream) {
  static std::mutex one_at_a_time;
  const std::lock_guard<std::mutex> lock(one_at_a_time);
  emulator::log("launch %u x %u on device %d, stream %zu\n", grid.x, block.x, emulator::device,
                size_t(stream));
  if (sizeof...(Parameters) > 2) emulator::log("with separate inputs\n");
  const std::tuple<Parameters...> arguments{*static_cast<Parameters*>(*values++)...};
  emulator::kernel = [&] { std::apply(entry, arguments); };
  const auto index = [](size_t k, dim3 sizes) {
    return dim3(k % sizes.x, k / sizes.x % sizes.y, k / sizes.x / sizes.y);
  };
  const unsigned size = block.x * block.y * block.z;
  for (unsigned k = 0; k < size; ++k) emulator::indices[k] = index(k, block);
  std::fill_n(emulator::offers, 1024, 0);
  blockDim = block, gridDim = grid;
  EMULATOR_COUNT(launch(size_t(grid.x) * grid.y * grid.z, size));
  for (size_t k = 0; k < size_t(grid.x) * grid.y * grid.z; ++k) {
    blockIdx = index(k, grid);
    emulator::dynamic_shared.assign((shared_bytes + 7) / 8, 1e30);
    emulator::run_block(size);
    EMULATOR_COUNT(block());
  }
  return cudaSuccess;
}
