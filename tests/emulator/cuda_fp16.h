// The words of CUDA that only a pasted kernel needs. Those for one thread are the toolkit's own.
#pragma once

#include <mobula/cuda/halves.h>

#define __noinline__
#define __constant__
#define __grid_constant__
constexpr int warpSize = 32;

inline void(__syncthreads)() { __barrier_sync(0); }
inline void __threadfence_block() {}

inline int __syncthreads_count(int vote) {
  static int count;
  __barrier_sync(0), count = 0;
  __barrier_sync(0), count += vote != 0;
  __barrier_sync(0);
  return count;
}
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) > 0; }
inline int __syncthreads_and(int vote) { return __syncthreads_count(!vote) == 0; }

namespace emulator {
inline int lane() { return thread % kWarp; }
template <typename T>
T from_section(unsigned mask, T value, int place, int width, bool may_go_back = false) {
  const int start = lane() / width * width;
  const bool exists = (place >= 0 || may_go_back) && place < width;
  return __shfl_sync(mask, value, exists ? start + place : lane());
}
}  // namespace emulator

template <typename T>
T __shfl_sync(unsigned mask, T value, int source, int width) {
  return emulator::from_section(mask, value, unsigned(source) % width, width);
}
template <typename T>
T __shfl_up_sync(unsigned mask, T value, int distance, int width = 32) {
  return emulator::from_section(mask, value, emulator::lane() % width - distance, width);
}
template <typename T>
T __shfl_down_sync(unsigned mask, T value, int distance, int width = 32) {
  return emulator::from_section(mask, value, emulator::lane() % width + distance, width);
}
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  const int lane = emulator::lane();
  return emulator::from_section(mask, value, (lane ^ bits) - lane / width * width, width, true);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
template <typename T>
unsigned __match_any_sync(unsigned mask, T value) {
  unsigned lanes = 0;
  for (int k = 0; k < 32; ++k) lanes |= unsigned(__shfl_sync(mask, value, k) == value) << k;
  return lanes & __ballot_sync(mask, true);
}

#define EMULATOR_ATOMIC(name, expression)                   \
  template <typename T>                                     \
  T atomic##name(T* address, std::common_type_t<T> value) { \
    const T old = *address;                                 \
    return *address = expression, old;                      \
  }
EMULATOR_ATOMIC(Sub, old - value)
EMULATOR_ATOMIC(Min, std::min(old, value))
EMULATOR_ATOMIC(Max, std::max(old, value))
EMULATOR_ATOMIC(And, (old)&value)
EMULATOR_ATOMIC(Or, old | value)
EMULATOR_ATOMIC(Xor, old ^ value)
EMULATOR_ATOMIC(Inc, old >= value ? 0 : old + 1)
EMULATOR_ATOMIC(Dec, old == 0 || old > value ? value : old - 1)

#ifdef MOBULA_WITH_DEVICE_CODE
#include <mobula/cuda/extremes.h>
#endif
