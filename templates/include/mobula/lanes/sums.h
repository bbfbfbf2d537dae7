// Sums is one thread's part of a gradient, to whose elements all lanes add at once.
#ifndef MOBULA_LANES_SUMS_H_
#define MOBULA_LANES_SUMS_H_

#include "../gradient/phases.h"
#include "../gradient/storage.h"
#include "memory.h"

namespace mobula_ops::lanes {

// Each lane has its own sum for each element, and finish() adds those up. But if they would not fit
// in the cache, it is quicker to add up each vector of terms as it comes.
template <typename T>
class Sums {
 public:
  // `total` may be null, and then nothing may be added.
  MOBULA_INLINE Sums(const gradient::Arena& arena, T* total, int64_t size) : total_(total) {
    if (!total || size * sizeof(Lanes<T>) > kMostBytes) return;
    size_ = size;
    wide_ = gradient::Storage<Lanes<T>>(arena).zeros(size);
  }

  MOBULA_INLINE void add(int64_t index, Lanes<T> terms) const {
    if (wide_) {
      wide_[index] += terms;
    } else {
      total_[index] += sum_of(terms);
    }
  }

  MOBULA_INLINE void finish() const {
    for (int64_t k = 0; k < size_; ++k) total_[k] += sum_of(wide_[k]);
  }

 private:
  static constexpr uint64_t kMostBytes = 1 << 20;

  T* total_;
  Lanes<T>* wide_ = nullptr;
  int64_t size_ = 0;
};

// Call this after add_near().
template <typename T>
MOBULA_INLINE void touch(gradient::DeferredSums<T>& sums, Lanes<int32_t> indices, Mask mask) {
  if (!sums.is_copy()) return;
  if (are_consecutive(indices, mask)) return sums.touch(indices[0], kCount - 1);
  for (const int lane : Upwards(bits(mask))) sums.touch(at(indices, lane), 0);
}

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_SUMS_H_
