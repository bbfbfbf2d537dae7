// Sums is a gradient to whose elements several threads add.
//
// Every thread of the team constructs it, and calls finish() after its last add(). `total` may be
// null, and then nothing may be added.
#ifndef MOBULA_GRADIENT_SUMS_H_
#define MOBULA_GRADIENT_SUMS_H_

#include <cstdint>

#include "../base.h"
#include "../failure.h"
#include "../parallel.h"
#include "team.h"

namespace mobula_ops::gradient {

#if MOBULA_ON_GPU

template <typename T>
class Sums : public mobula_detail::gpu::BlockSums<T> {
 public:
  __device__ Sums(const Team& team, T* total, int64_t size)
      : mobula_detail::gpu::BlockSums<T>(total, total ? size : 0, team.size(), team.room) {}
};

#else

// Each thread but the first adds to a copy of its own. The copies are then added in a fixed order.
template <typename T>
class Sums {
 public:
  MOBULA_INLINE Sums(const Team& team, T* total, int64_t size)
      : team_(team), total_(total), own_(total), size_(total ? size : 0) {
    if (team.id() == 0 || size_ == 0) return;
    own_ = static_cast<T*>(__builtin_calloc(size_, sizeof(T)));
    if (!own_) mobula_detail::fail(__FILE__, __LINE__, "Out of memory for a gradient's sums.");
  }
  Sums(const Sums&) = delete;
  MOBULA_INLINE ~Sums() {
    if (own_ != total_) __builtin_free(own_);
  }

  MOBULA_INLINE void add(int64_t index, T value) const { own_[index] += value; }

  // In each round, each thread adds another stretch of its copy.
  MOBULA_INLINE void finish() const {
    for (int round = 0; team_.size() > 1 && size_ > 0 && round < team_.size(); ++round) {
      __syncthreads();
      int64_t start, end;
      get_parfor_range(size_, team_.size(), (team_.id() + round) % team_.size(), &start, &end);
      for (int64_t k = own_ == total_ ? end : start; k < end; ++k) total_[k] += own_[k];
    }
  }

 private:
  const Team& team_;
  T *total_, *own_;
  int64_t size_;
};

#endif

}  // namespace mobula_ops::gradient

#endif  // MOBULA_GRADIENT_SUMS_H_
