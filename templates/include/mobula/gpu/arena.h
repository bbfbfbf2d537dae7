// A GPU's memory for the arrays of a thread whose lengths depend on the data, such as the tape of a
// `while` loop. A GPU's heap is too small, so all threads take from one array of the caller's.
#ifndef MOBULA_GPU_ARENA_H_
#define MOBULA_GPU_ARENA_H_

#include <cstdint>

#include "../base.h"
#include "../failure.h"
#include "threads.h"

namespace mobula_ops::mobula_detail::gpu {

// One thread's array, whose elements lie among those of other threads.
template <typename T>
struct Interleaved {
  T* first;
  // This is 0 if the arena has run out. All stores then go to one spare word.
  int stride;

  MOBULA_INLINE T& operator[](int64_t k) const { return first[k * stride]; }

  // Every load goes through this. So a thread that lacks memory goes on to the end of the loops
  // that fill its tapes, and asks for all that they need, but never computes with rubbish.
  MOBULA_INLINE Interleaved filled() const {
#if MOBULA_ON_GPU
    if (stride == 0) {
      block().is_abandoned = true;
      MOBULA_END_THREAD();
    }
#endif
    return *this;
  }
};

// If it runs out, `*used` ends above `size`, and the caller runs the kernel again with more. A CUDA
// graph cannot, so its run is the last try, and fails.
class Arena {
 public:
  MOBULA_INLINE Arena(int64_t* words = nullptr, int64_t size = 0, int64_t* used = nullptr,
                      int is_last_try = 0)
      : words_(words), size_(size), used_(used), is_last_try_(is_last_try) {}
  Arena(const Arena&) = delete;

  // Copies the first `kept` items of `old` to new memory for `count` items. A kernel may have
  // hundreds of these calls, and inlining them all would take most of its build.
  template <typename T>
  __host__ __device__ __attribute__((noinline)) Interleaved<T> moved(Interleaved<T> old,
                                                                     int64_t kept,
                                                                     int64_t count) const {
    const Interleaved<T> items = taken<T>(count);
    for (int64_t k = 0; items.stride && k < kept; ++k) items[k] = old[k];
    return items;
  }

 private:
  // Those of a warp's threads that ask for the same as its first take their memory together.
  template <typename T>
  MOBULA_INLINE Interleaved<T> taken([[maybe_unused]] int64_t count) const {
#if MOBULA_ON_GPU
    if (!used_) fail(__FILE__, __LINE__, "On a GPU, this kernel needs an arena.");
    const int lane = threadIdx.x % kGroup;
    const unsigned here = MOBULA_LANES_HERE(), own = 1u << lane;
    const long long bytes = count * sizeof(T), asked = bytes * 16 + sizeof(T);
    const bool agrees = asked == MOBULA_SHUFFLE_AMONG(here, asked, __ffs(here) - 1);
    const unsigned agreeing = MOBULA_BALLOT(here, agrees), lanes = agrees ? agreeing : own;
    const int rank = __popc(lanes & (own - 1)), stride = __popc(lanes);
    // Whole sectors.
    const int64_t wanted = (bytes * stride + 31) / 32 * 4;
    long long start = rank == 0 ? atomic_add(wanted, used_) : 0;
    start = MOBULA_SHUFFLE_AMONG(here, start, __ffs(lanes) - 1);
    if (start + wanted <= size_) return {reinterpret_cast<T*>(words_ + start) + rank, stride};
    if (is_last_try_) {
      fail(__FILE__, __LINE__,
           "a derived gradient needs more scratch memory than its CUDA graph has. Run the "
           "backward pass on such inputs before you capture it.");
    }
#endif
    return {reinterpret_cast<T*>(&spare_), 0};
  }

  [[maybe_unused]] int64_t *words_, size_, *used_;
  [[maybe_unused]] bool is_last_try_;
  mutable int64_t spare_ = 0;
};

}  // namespace mobula_ops::mobula_detail::gpu

#endif  // MOBULA_GPU_ARENA_H_
