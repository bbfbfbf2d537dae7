// How the threads of a printed kernel join one value of each, as at the end of a reduction.
#ifndef MOBULA_JOIN_H_
#define MOBULA_JOIN_H_

#include <cstdint>

#include "base.h"
#include "parallel.h"

namespace mobula_ops::mobula_detail {

template <typename T>
MOBULA_INLINE void put_in_slot(uint64_t& slot, const T& value) {
  static_assert(sizeof value <= sizeof slot);
  __builtin_memcpy(&slot, &value, sizeof value);
}

template <typename T>
MOBULA_INLINE T in_slot(const uint64_t& slot) {
  T value;
  __builtin_memcpy(static_cast<void*>(&value), &slot, sizeof value);
  return value;
}

#if MOBULA_ON_GPU
static __device__ inline uint64_t* block_slots() {
  __shared__ uint64_t slots[gpu::kOnlyBlock];
  return slots;
}
#endif

// The first `size` threads call this together, and any others must have ended. All get the same
// result, whose order of operations depends only on `size`.
MOBULA_NO_EXEC_CHECK
template <typename T, typename Op>
MOBULA_INLINE T join(T own, int id, int size, Op op) {
#if MOBULA_ON_GPU
  // The barrier also makes the kernel run as one block.
  uint64_t* const slots = block_slots();
  for (int count = size; count > 1; count = (count + 1) / 2) {
    if (id < count) put_in_slot(slots[id], own);
    gpu::barrier();
    const int other = id + (count + 1) / 2;
    if (other < count) own = T(op(own, in_slot<T>(slots[other])));
    gpu::barrier();
  }
  if (id == 0) put_in_slot(slots[0], own);
  gpu::barrier();
  own = in_slot<T>(slots[0]);
  gpu::barrier();
#else
  MOBULA_TELL_WATCH(pass_barrier());
  if (size == 1) return own;
  Worker& self = worker();
  uint64_t* const slots = self.team->slots(self.joins++);
  put_in_slot(slots[id], own);
  self.team->wait(self.size);
  own = in_slot<T>(slots[0]);
  for (int k = 1; k < size; ++k) own = T(op(own, in_slot<T>(slots[k])));
#endif
  return own;
}

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_JOIN_H_
