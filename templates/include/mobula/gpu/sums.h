// Sums to which many of a GPU's threads add, such as the gradient of a bias.
//
// Atomic additions to one address wait for each other. So terms are added up within a warp first,
// then within the block, and only each block's totals go to global memory.
#ifndef MOBULA_GPU_SUMS_H_
#define MOBULA_GPU_SUMS_H_

#include <cstdint>

#include "../base.h"
#include "threads.h"

namespace mobula_ops::mobula_detail::gpu {

// Hands out the block's dynamic shared memory. Each thread has a Room of its own, and since all ask
// for the same sizes in the same order, all get the same addresses.
class Room {
 public:
  // Returns null if there is not enough left.
  template <typename T>
  __device__ T* take(int64_t count) {
    MOBULA_DYNAMIC_SHARED(words);
    if (count > block().room_bytes) return nullptr;
    const int64_t wanted = (count * sizeof(T) + 7) / 8;
    if (8 * (used_ + wanted) > block().room_bytes) return nullptr;
    used_ += wanted;
    return reinterpret_cast<T*>(words + used_ - wanted);
  }

 private:
  int used_ = 0;
};

// Adds to the `size` elements of `total`. The grid's first `threads` threads must all construct it
// and call finish(), and any others must have ended.
template <typename T>
class BlockSums {
 public:
  __device__ BlockSums(T* total, int64_t size, int threads, Room& room)
      : total_(total), table_(size > 0 ? room.take<T>(size) : nullptr), size_(int(size)) {
    if (!table_) return;
    const int rest = threads - int(blockIdx.x * blockDim.x);
    members_ = rest < int(blockDim.x) ? rest : int(blockDim.x);
    for (int k = threadIdx.x; k < size_; k += members_) table_[k] = 0;
    MOBULA_BLOCK_BARRIER();
  }

  __device__ __attribute__((always_inline)) void add(int64_t index, T term) const {
    const auto address = reinterpret_cast<unsigned long long>(total_ + index);
    if (MOBULA_LANES_HERE() == ~0u &&
        MOBULA_BALLOT(~0u, address == MOBULA_SHUFFLE(address, 0)) == ~0u) {
      const int rank = threadIdx.x % kGroup;
      for (int distance = kGroup / 2; distance > 0; distance /= 2) {
        term += MOBULA_SHUFFLE(term, rank ^ distance);
      }
      if (rank != 0) return;
    }
    add_alone(index, term);
  }

  // This is quicker where the threads of a warp are known to add to different elements.
  __device__ __attribute__((always_inline)) void add_alone(int64_t index, T term) const {
    if (table_) {
      gpu::atomic_add(term, table_ + index);
    } else {
      gpu::atomic_add(term, total_ + index);
    }
  }

  __device__ void finish() const {
    if (!table_) return;
    MOBULA_BLOCK_BARRIER();
    for (int k = threadIdx.x; k < size_; k += members_) {
      if (table_[k] != 0) gpu::atomic_add(table_[k], total_ + k);
    }
  }

 private:
  T* total_;
  // The block's own sums, or null if they do not fit in shared memory.
  T* table_;
  // The table's length, and the number of the block's threads that work.
  int size_, members_ = 1;
};

}  // namespace mobula_ops::mobula_detail::gpu

#endif  // MOBULA_GPU_SUMS_H_
