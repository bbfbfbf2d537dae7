// Just enough of CUDA to run the GPU side of our headers on a CPU. Blocks run in turn, and the
// threads of a block are fibers that switch wherever a block or a warp waits. Launches are logged
// to EMULATOR_LOG.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#define CUDART_VERSION 13000
#define __host__
#define __device__
#define __global__
#define __shared__ static
#define __launch_bounds__(...)
#define MOBULA_END_THREAD() emulator::end_thread()

struct dim3 {
  unsigned x;
  dim3(unsigned x = 1) : x(x) {}
};
inline dim3 threadIdx, blockIdx, blockDim;

namespace emulator {

constexpr unsigned kWarp = 32;
enum State { kReady, kAtWarpBarrier, kAtBlockBarrier, kEnded };

inline ucontext_t scheduler, *fiber;
inline std::vector<State> states;
// What each thread has offered to its warp. That of a thread which has ended is rubbish.
inline unsigned offers[1024];
inline std::function<void()> kernel;
inline thread_local int device;

inline void end_thread() {
  states[threadIdx.x] = kEnded, offers[threadIdx.x] = 0xDEADBEEF;
  setcontext(&scheduler);
}

inline void wait(State barrier) {
  states[threadIdx.x] = barrier;
  swapcontext(fiber, &scheduler);
}

// Lets the threads [first, last) go on, if all that have not ended are at this barrier.
inline bool release(unsigned first, unsigned last, State barrier) {
  const auto begin = states.begin() + first, end = states.begin() + last;
  const auto waiting = std::count(begin, end, barrier);
  if (waiting == 0 || waiting + std::count(begin, end, kEnded) < end - begin) return false;
  std::replace(begin, end, barrier, kReady);
  return true;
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
  constexpr size_t kStack = 64 << 10;
  const std::unique_ptr<char[]> stacks(new char[size * kStack]);
  std::vector<ucontext_t> fibers(size);
  states.assign(size, kReady);
  for (unsigned k = 0; k < size; ++k) {
    getcontext(&fibers[k]);
    fibers[k].uc_stack = {&stacks[k * kStack], 0, kStack};
    makecontext(&fibers[k], [] { kernel(), end_thread(); }, 0);
  }
  // Each round takes every thread to its next barrier. The order flips, to expose a missing one.
  for (unsigned round = 0; std::count(states.begin(), states.end(), kEnded) < size; ++round) {
    for (unsigned step = 0; step < size; ++step) {
      const unsigned k = round % 2 ? step : size - 1 - step;
      if (states[k] != kReady) continue;
      threadIdx = k, fiber = &fibers[k];
      swapcontext(&scheduler, fiber);
    }
    bool goes_on = release(0, size, kAtBlockBarrier);
    for (unsigned k = 0; k < size; k += kWarp) {
      goes_on |= release(k, std::min(k + kWarp, size), kAtWarpBarrier);
    }
    if (!goes_on && std::count(states.begin(), states.end(), kEnded) < size) {
      std::fputs("The threads of a warp wait at different barriers.\n", stderr), std::abort();
    }
  }
}

}  // namespace emulator

inline void __barrier_sync(int) { emulator::wait(emulator::kAtBlockBarrier); }
inline void __syncwarp() { emulator::wait(emulator::kAtWarpBarrier); }
inline unsigned __shfl_sync(unsigned, unsigned value, int lane) {
  emulator::offers[threadIdx.x] = value;
  __syncwarp();
  value = emulator::offers[threadIdx.x / emulator::kWarp * emulator::kWarp + lane];
  __syncwarp();
  return value;
}
inline unsigned __ballot_sync(unsigned, bool vote) {
  emulator::offers[threadIdx.x] = vote;
  __syncwarp();
  const unsigned* const votes = emulator::offers + threadIdx.x / emulator::kWarp * emulator::kWarp;
  unsigned ballot = 0;
  for (unsigned lane = 0; lane < emulator::kWarp; ++lane)
    ballot |= unsigned(votes[lane] == 1) << lane;
  __syncwarp();
  return ballot;
}
inline void __threadfence_system() {}
inline void __trap() { std::abort(); }
template <typename T>
T atomicExch(T* address, std::common_type_t<T> value) {
  return std::exchange(*address, value);
}
template <typename T>
T atomicAdd(T* address, T value) {
  return std::exchange(*address, *address + value);
}
template <typename T>
T atomicCAS(T* address, T expected, T value) {
  return std::exchange(*address, *address == expected ? value : *address);
}

enum cudaError_t { cudaSuccess, cudaErrorInsufficientDriver = 35, cudaErrorInvalidDevice = 101 };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone };
enum { cudaDevAttrMultiProcessorCount, cudaStreamCaptureModeRelaxed };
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
inline cudaError_t cudaThreadExchangeStreamCaptureMode(void*) { return cudaSuccess; }
inline cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return *status = cudaStreamCaptureStatusNone, cudaSuccess;
}
inline cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return emulator::log("wait for stream %zu\n", size_t(stream)), cudaSuccess;
}
// Only a real compiler knows which kernel reaches a barrier. Here the whole source decides.
template <typename Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel) {
  return attributes->sharedSizeBytes = EMULATOR_HAS_BARRIER << 13, cudaSuccess;
}

template <typename A, typename B, typename C>
cudaError_t cudaLaunchKernel(void (*entry)(A, B, C), dim3 grid, dim3 block, void** values, size_t,
                             cudaStream_t stream) {
  static std::mutex one_at_a_time;
  const std::lock_guard<std::mutex> lock(one_at_a_time);
  emulator::log("launch %u x %u on device %d, stream %zu\n", grid.x, block.x, emulator::device,
                size_t(stream));
  emulator::kernel = [&] { entry(*(A*)values[0], *(B*)values[1], *(C*)values[2]); };
  blockDim = block;
  for (blockIdx = 0; blockIdx.x < grid.x; ++blockIdx.x) emulator::run_block(block.x);
  return cudaSuccess;
}
