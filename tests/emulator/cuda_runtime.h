// Just enough of CUDA to run the GPU side of our headers on a CPU. Blocks run in turn, and the
// threads of a block are fibers that switch at barriers. Launches are logged to EMULATOR_LOG.
#pragma once

#include <ucontext.h>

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

inline ucontext_t scheduler, *fiber;
inline bool has_ended;
inline std::function<void()> kernel;
inline thread_local int device;

inline void end_thread() {
  has_ended = true;
  setcontext(&scheduler);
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
  std::vector<bool> ended(size);
  for (unsigned k = 0; k < size; ++k) {
    getcontext(&fibers[k]);
    fibers[k].uc_stack = {&stacks[k * kStack], 0, kStack};
    makecontext(&fibers[k], [] { kernel(), end_thread(); }, 0);
  }
  // Each round takes every thread to its next barrier. The order flips, to expose a missing one.
  for (unsigned live = size, round = 0; live > 0; ++round) {
    for (unsigned step = 0; step < size; ++step) {
      const unsigned k = round % 2 ? step : size - 1 - step;
      if (ended[k]) continue;
      threadIdx = k, fiber = &fibers[k], has_ended = false;
      swapcontext(&scheduler, fiber);
      if (has_ended) ended[k] = true, --live;
    }
  }
}

}  // namespace emulator

inline void __barrier_sync(int) { swapcontext(emulator::fiber, &emulator::scheduler); }
inline void __threadfence_system() {}
inline void __trap() { std::abort(); }
inline int atomicExch(int* address, int value) { return std::exchange(*address, value); }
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
