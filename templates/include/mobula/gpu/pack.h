// Neighbouring elements of an array, which a GPU's thread loads or stores in one instruction.
#ifndef MOBULA_GPU_PACK_H_
#define MOBULA_GPU_PACK_H_

#include <cstdint>

#include "../base.h"

namespace mobula_ops::mobula_detail::gpu {

// The most that one instruction moves.
constexpr int kPackBytes = 16;

template <typename T, int Width>
struct alignas(Width * sizeof(T) < kPackBytes ? Width * sizeof(T) : kPackBytes) Pack {
  T items[Width];
};

template <int Width, typename T>
MOBULA_INLINE bool can_start_pack(const T* address) {
  return reinterpret_cast<uintptr_t>(address) % alignof(Pack<T, Width>) == 0;
}

}  // namespace mobula_ops::mobula_detail::gpu

#endif  // MOBULA_GPU_PACK_H_
