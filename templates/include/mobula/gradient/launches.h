// For a GPU's kernel that has been cut at its barriers into numbered phases. A launch runs either
// one of them on the whole GPU, or all of them on one block.
#ifndef MOBULA_GRADIENT_LAUNCHES_H_
#define MOBULA_GRADIENT_LAUNCHES_H_

#include <cstdint>
#include <type_traits>

#include "../gpu/threads.h"
#include "rows.h"

namespace mobula_ops::gradient {

// This launch runs the phases from the first up to, but not including, the limit.
static __device__ inline int64_t first_phase() { return mobula_detail::gpu::block().phases.first; }
static __device__ inline int64_t phase_limit() { return mobula_detail::gpu::block().phases.limit; }

// `distance` is how far the running phase's number is past that of the text that asks.
static __device__ inline bool is_phase(int64_t distance) { return distance == 0; }

static __device__ inline void end_phase() { MOBULA_BLOCK_BARRIER(); }

// An array of a thread's own that lasts from one phase to the next.
template <typename T, int N>
class Kept {
 public:
  // `position` is the total length of the kernel's earlier such arrays.
  __device__ explicit Kept(int64_t position) {
    const mobula_detail::gpu::Block& block = mobula_detail::gpu::block();
    if (!block.phases.kept) return;
    stride_ = block.threads;
    words_ = static_cast<Word*>(block.phases.kept) + position * stride_;
    words_ += mobula_detail::gpu::thread_id();
  }
  Kept(const Kept&) = delete;

  __device__ T& operator[](int64_t k) const { return words_[k * stride_].value; }

  // The first element of another thread's.
  __device__ T of_thread(int id) const {
    return words_[id - mobula_detail::gpu::thread_id()].value;
  }

 private:
  struct alignas(8) Word {
    T value;
  };

  // One launch that runs all the phases needs no other memory.
  mutable Word own_[N];
  Word* words_ = own_;
  int stride_ = 1;
};

// All of a block's threads get the same result of joining their values with op(a, b).
template <typename T, typename Op>
__device__ inline T join_block(const Team& team, T own, Op op) {
  return RowTeam(team, INT32_MAX).join(own, op);
}

// The same for the results of that which neighbouring blocks have kept, with so many threads in
// all. `neutral` must change no join.
template <typename T, typename Op>
__device__ inline T join_grid(const Team& team, const Kept<T, 1>& parts,
                              std::common_type_t<T> neutral, int threads, Op op) {
  const int blocks = threads / blockDim.x;
  if (blocks <= 1) return parts[0];
  T own = neutral;
  for (int k = threadIdx.x; k < blocks; k += blockDim.x) {
    own = T(op(own, parts.of_thread(team.id() / threads * threads + k * blockDim.x)));
  }
  return join_block(team, own, op);
}

}  // namespace mobula_ops::gradient

#endif  // MOBULA_GRADIENT_LAUNCHES_H_
