// For a GPU's kernel that has been cut at its barriers into numbered phases. A launch runs either
// one of them on the whole GPU, or all of them on one block.
#ifndef MOBULA_GRADIENT_LAUNCHES_H_
#define MOBULA_GRADIENT_LAUNCHES_H_

#include <cstdint>

#include "../gpu/threads.h"

namespace mobula_ops::gradient {

// This launch runs the phases from the first up to, but not including, the limit.
static __device__ inline int64_t first_phase() { return mobula_detail::gpu::block().phases.first; }
static __device__ inline int64_t phase_limit() { return mobula_detail::gpu::block().phases.limit; }

// `distance` is how far the running phase's number is past that of the text that asks.
static __device__ inline bool is_phase(int64_t distance) { return distance == 0; }

static __device__ inline void end_phase() { MOBULA_BLOCK_BARRIER(); }

}  // namespace mobula_ops::gradient

#endif  // MOBULA_GRADIENT_LAUNCHES_H_
