// DeferredSums is an array to whose elements several threads add, and which they read again after
// their next barrier.
//
// Every thread of the team constructs it, and calls meet() in place of each barrier.
#ifndef MOBULA_GRADIENT_PHASES_H_
#define MOBULA_GRADIENT_PHASES_H_

#include <cstdint>

#include "../atomic.h"
#include "../base.h"
#include "../failure.h"
#include "../parallel.h"
#include "team.h"

namespace mobula_ops::gradient {

#if defined(__linux__) && !MOBULA_ON_GPU
// <sys/mman.h> would bring in many names that a source may use for itself.
int advise_system(uintptr_t start, uintptr_t bytes, int advice) noexcept __asm__("madvise");

// In small pages, the first use of a large array takes several times as long as the work on it.
inline void prefer_huge_pages(void* start, uintptr_t bytes) {
  constexpr uintptr_t kHugePage = 2 << 20, kAdvice = 14;
  const uintptr_t first = (uintptr_t(start) + kHugePage - 1) & -kHugePage;
  if (bytes >= 2 * kHugePage) advise_system(first, bytes - kHugePage, kAdvice);
}
#else
inline void prefer_huge_pages(void*, uintptr_t) {}
#endif

// On a CPU, each thread but the first adds to a copy of its own. It lists the blocks that it has
// touched, so that a step which uses a slice of the array costs no more than that slice.
template <typename T>
class DeferredSums {
 public:
  MOBULA_INLINE DeferredSums(const Team& team, T* total, int64_t size)
      : total_(total), own_(total), size_(size) {
#if !MOBULA_ON_GPU
    if (team.id() == 0) return;
    blocks_ = size / kBlock + 1;
    const int64_t bytes = (blocks_ + 1) * sizeof(int64_t) + size * sizeof(T) + blocks_;
    touched_ = static_cast<int64_t*>(__builtin_calloc(bytes, 1));
    if (!touched_) mobula_detail::fail(__FILE__, __LINE__, "Out of memory for a thread's sums.");
    prefer_huge_pages(touched_, bytes);
    own_ = reinterpret_cast<T*>(touched_ + blocks_ + 1);
    is_touched_ = reinterpret_cast<bool*>(own_ + size);
#endif
  }
  DeferredSums(const DeferredSums&) = delete;
  MOBULA_INLINE ~DeferredSums() {
#if !MOBULA_ON_GPU
    __builtin_free(touched_);
#endif
  }

  MOBULA_INLINE bool is_copy() const { return !MOBULA_ON_GPU && touched_; }
  MOBULA_INLINE T* own() const { return own_; }

  MOBULA_INLINE void add(int64_t index, T value) {
    if constexpr (MOBULA_ON_GPU) {
      atomic_add(value, own_ + index);
    } else {
      own_[index] += value;
      touch(index);
    }
  }

  // Whoever adds through own() calls this, for some close elements. Either end may be outside.
  MOBULA_INLINE void touch(int64_t first, int64_t distance) {
    if (is_copy()) touch(first), touch(first + distance);
  }

  // Moves to the array each touched block whose number leaves this remainder.
  MOBULA_INLINE void move(int remainder, int parts) {
    int64_t kept = 0;
    for (int64_t k = 0; k < count_; ++k) {
      const int64_t block = touched_[k], start = block * kBlock;
      if (block % parts != remainder) {
        touched_[kept++] = block;
        continue;
      }
      T* __restrict__ const to = total_ + start;
      T* __restrict__ const from = own_ + start;
      const int64_t count = size_ - start < kBlock ? size_ - start : kBlock;
      for (int64_t j = 0; j < count; ++j) to[j] += take(from[j]);
      is_touched_[block] = false;
    }
    count_ = kept;
  }

 private:
  static constexpr int64_t kBlock = 256;

  MOBULA_INLINE void touch(int64_t index) {
    if (const uint64_t block = uint64_t(index) / kBlock; block < blocks_ && !is_touched_[block]) {
      is_touched_[block] = true;
      touched_[count_++] = block;
    }
  }

  T *total_, *own_;
  int64_t size_, count_ = 0;
  uint64_t blocks_ = 0;
  int64_t* touched_ = nullptr;
  bool* is_touched_ = nullptr;
};

// A barrier, after which the arrays have all threads' additions, in a fixed order.
template <typename... T>
MOBULA_INLINE void meet(const Team& team, DeferredSums<T>&... arrays) {
  __syncthreads();
  for (int round = 0, copies = MOBULA_ON_GPU ? 0 : team.size() - 1; round < copies; ++round) {
    (arrays.move((team.id() + round) % copies, copies), ...);
    __syncthreads();
  }
}

}  // namespace mobula_ops::gradient

#endif  // MOBULA_GRADIENT_PHASES_H_
