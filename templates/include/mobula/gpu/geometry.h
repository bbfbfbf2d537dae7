// Chooses a launch's grid and block sizes. These are plain functions, so they can be tested without
// a GPU.
#ifndef MOBULA_GPU_GEOMETRY_H_
#define MOBULA_GPU_GEOMETRY_H_

#include <cstdint>

#include "../base.h"

namespace mobula_ops::mobula_detail::gpu {

constexpr int kBlock = 256;
// The threads in one group of parfor_group. Every block size is a multiple of this.
constexpr int kGroup = 32;
// The largest block for a kernel with a barrier. A barrier must cover all the kernel's threads, so
// such a kernel runs as a single block.
constexpr int kOnlyBlock = 512;
// This is several times what a multiprocessor runs at once. More blocks would only add scheduling
// overhead.
constexpr int kBlocksPerProcessor = 32;
// A block with BlockSums or ColumnSums ends by adding them to global memory, so there are only as
// many of those as can run at once.
constexpr int kBlocksWithSums = 8, kBlocksWithColumns = 4;

// The dynamic shared memory that a block gets, if its kernel uses BlockSums or ColumnSums.
constexpr int kRoomBytes = 16 << 10, kRoomForColumns = 40 << 10;
// The shared memory that any GPU lets a block have.
constexpr int kMostSharedBytes = 48 << 10;

struct Geometry {
  int blocks, block;
  // The number of threads that do work. The surplus threads of the last block return at once.
  int threads;
};

constexpr uint64_t threads_of_groups(uint64_t groups) {
  return (groups < UINT32_MAX ? groups : UINT32_MAX) * kGroup;
}

// For a kernel whose rows may each take a block.
constexpr Geometry whole_blocks(uint64_t most, int processors, int blocks_each) {
  const uint64_t limit = uint64_t(processors) * blocks_each;
  const uint64_t wanted = (most - 1) / kBlock + 1;
  const int blocks = int(wanted < limit ? wanted : limit);
  return {blocks, kBlock, blocks * kBlock};
}

// `most` is how many threads the kernel can use, and is positive.
constexpr Geometry geometry(uint64_t most, int processors, bool has_barrier,
                            int blocks_each = kBlocksPerProcessor) {
  if (has_barrier) {
    const int threads = most < kOnlyBlock ? int(most) : kOnlyBlock;
    return {1, threads, threads};
  }
  const uint64_t limit = uint64_t(processors) * blocks_each * kBlock;
  const int threads = int(most < limit ? most : limit);
  // Small blocks spread a few heavy iterations over more multiprocessors.
  int block = kBlock;
  while (block > kGroup && threads < processors * block) block /= 2;
  return {(threads + block - 1) / block, block, threads};
}

// Neighbouring threads take neighbouring iterations, so that their accesses coalesce. A thread
// counts its iterations first, since only then does nvcc unroll a short body. That lets the loads
// of several iterations be in flight at once, which a GPU needs to reach its memory's bandwidth.
template <typename Index, typename Body>
MOBULA_INLINE void grid_stride(int64_t n, int threads, int id, Body& body) {
  const int64_t count = id < n ? uint64_t(n - 1 - id) / unsigned(threads) + 1 : 0;
  for (int64_t k = 0; k < count; ++k) body(static_cast<Index>(id + k * threads));
}

}  // namespace mobula_ops::mobula_detail::gpu

#endif  // MOBULA_GPU_GEOMETRY_H_
