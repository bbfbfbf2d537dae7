// Sums is an array, such as a gradient, to whose elements several threads add.
//
// Every thread of the team constructs it, and calls finish() after its last add(). `total` may be
// null, and then nothing may be added.
#ifndef MOBULA_GRADIENT_SUMS_H_
#define MOBULA_GRADIENT_SUMS_H_

#include <cstdint>
#include <type_traits>

#include "../atomic.h"
#include "../base.h"
#include "../failure.h"
#include "../parallel.h"
#include "team.h"

namespace mobula_ops::gradient {

#if MOBULA_ON_GPU

template <typename T>
class Sums : public mobula_detail::gpu::BlockSums<T> {
 public:
  __device__ Sums(const Team& team, T* total, int64_t size, bool /* is_atomic */ = true)
      : mobula_detail::gpu::BlockSums<T>(total, total ? size : 0, team.size(), team.room) {}
};

#else

// Each thread but the first adds to a copy of its own. The copies are then added in a fixed order.
// With `is_atomic` there are no copies, and the order is not fixed.
template <typename T>
class Sums {
 public:
  MOBULA_INLINE Sums(const Team& team, T* total, int64_t size, bool is_atomic = false)
      : team_(team),
        total_(total),
        own_(total),
        size_(total && !is_atomic ? size : 0),
        is_atomic_(is_atomic) {
    if (team.id() == 0 || team.is_idle() || size_ == 0) return;
    own_ = static_cast<T*>(__builtin_calloc(size_, sizeof(T)));
    if (!own_) mobula_detail::fail(__FILE__, __LINE__, "Out of memory for a thread's sums.");
  }
  Sums(const Sums&) = delete;
  MOBULA_INLINE ~Sums() {
    if (own_ != total_) __builtin_free(own_);
  }

  MOBULA_INLINE void add(int64_t index, T value) const {
    if (__builtin_expect(is_atomic_, 0)) {
      T* const address = own_ + index;
      mobula_detail::out_of_line([=] { mobula_detail::add_atomically(value, address); });
    } else {
      own_[index] += value;
    }
  }

  // What this thread adds to, unless its additions are atomic.
  MOBULA_INLINE T* own() const { return own_; }

  // In each round, each thread adds another stretch of its copy.
  MOBULA_INLINE void finish() const {
    for (int round = 0; team_.size() > 1 && size_ > 0 && round < team_.size(); ++round) {
      __syncthreads();
      int64_t start, end;
      get_parfor_range(size_, team_.size(), (team_.id() + round) % team_.size(), &start, &end);
      for (int64_t k = own_ == total_ ? end : start; k < end; ++k) {
        // Subtracting keeps the sign of a zero to which nothing was added.
        total_[k] = std::is_integral_v<T> ? total_[k] + own_[k] : total_[k] - (0 - own_[k]);
      }
    }
  }

 private:
  const Team& team_;
  T *total_, *own_;
  int64_t size_;
  bool is_atomic_;
};

#endif

}  // namespace mobula_ops::gradient

#endif  // MOBULA_GRADIENT_SUMS_H_
