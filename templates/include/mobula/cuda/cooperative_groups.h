// The blocks and tiles of CUDA's cooperative groups. This is a part of threads.h.
#ifndef MOBULA_CUDA_COOPERATIVE_GROUPS_H_
#define MOBULA_CUDA_COOPERATIVE_GROUPS_H_

namespace cooperative_groups {

struct thread_block {
  static void sync() { __syncthreads(); }
  static unsigned thread_rank() { return mobula_cuda::thread_in_block(); }
  static unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
  static unsigned num_threads() { return size(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 group_dim() { return blockDim; }
  static dim3 dim_threads() { return blockDim; }
};

// Its blocks cannot wait for each other.
struct grid_group {
  using Count = unsigned long long;
  static Count num_blocks() { return Count(gridDim.x) * gridDim.y * gridDim.z; }
  static Count block_rank() {
    return (Count(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  }
  static Count thread_rank() {
    return block_rank() * thread_block::size() + thread_block::thread_rank();
  }
  static Count size() { return num_blocks() * thread_block::size(); }
  static Count num_threads() { return size(); }
  static dim3 block_index() { return blockIdx; }
  static dim3 dim_blocks() { return gridDim; }
};

template <unsigned N, typename Parent = void>
struct thread_block_tile {
  static_assert(N <= 32 && (N & (N - 1)) == 0, "A tile must be a warp, or an even part of one.");
  // How many threads the group has that it is a part of.
  unsigned parent_size;

  static constexpr unsigned size() { return N; }
  static constexpr unsigned num_threads() { return N; }
  static unsigned thread_rank() { return thread_block::thread_rank() % N; }
  unsigned meta_group_rank() const {
    const unsigned rank = thread_block::thread_rank();
    return (parent_size < thread_block::size() ? rank % parent_size : rank) / N;
  }
  unsigned meta_group_size() const { return (parent_size + N - 1) / N; }

  static void sync() { __syncwarp(lanes()); }
  template <typename T>
  static T shfl(T value, int source) {
    return __shfl_sync(lanes(), value, source, N);
  }
  template <typename T>
  static T shfl_up(T value, unsigned distance) {
    return __shfl_up_sync(lanes(), value, distance, N);
  }
  template <typename T>
  static T shfl_down(T value, unsigned distance) {
    return __shfl_down_sync(lanes(), value, distance, N);
  }
  template <typename T>
  static T shfl_xor(T value, unsigned bits) {
    return __shfl_xor_sync(lanes(), value, bits, N);
  }
  static unsigned ballot(int vote) { return __ballot_sync(lanes(), vote) >> first_lane(); }
  static int any(int vote) { return __any_sync(lanes(), vote); }
  static int all(int vote) { return __all_sync(lanes(), vote); }
  template <typename T>
  static unsigned match_any(T value) {
    return __match_any_sync(lanes(), value) >> first_lane();
  }

 private:
  static unsigned first_lane() { return N == 32 ? 0 : mobula_cuda::lane() & -N; }
  static unsigned lanes() { return ~0u >> (32 - N) << first_lane(); }
};

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }

template <unsigned N, typename Parent>
thread_block_tile<N> tiled_partition(const Parent& parent) {
  return {parent.size()};
}

template <typename Group>
void sync(const Group& group) {
  group.sync();
}

#define MOBULA_CUDA_JOIN(name, expression)              \
  template <typename T>                                 \
  struct name {                                         \
    T operator()(T a, T b) const { return expression; } \
  };
MOBULA_CUDA_JOIN(plus, a + b)
MOBULA_CUDA_JOIN(less, b < a ? b : a)
MOBULA_CUDA_JOIN(greater, a < b ? b : a)
MOBULA_CUDA_JOIN(bit_and, (a)&b)
MOBULA_CUDA_JOIN(bit_or, a | b)
MOBULA_CUDA_JOIN(bit_xor, a ^ b)
#undef MOBULA_CUDA_JOIN

template <unsigned N, typename T, typename Join>
T reduce(const thread_block_tile<N>& tile, T value, Join join) {
  for (unsigned bit = N / 2; bit > 0; bit /= 2) value = join(value, tile.shfl_xor(value, bit));
  return value;
}

template <unsigned N, typename T, typename Join = plus<T>>
T inclusive_scan(const thread_block_tile<N>& tile, T value, Join join = Join()) {
  for (unsigned distance = 1; distance < N; distance *= 2) {
    const T earlier = tile.shfl_up(value, distance);
    if (tile.thread_rank() >= distance) value = join(earlier, value);
  }
  return value;
}

template <unsigned N, typename T, typename Join = plus<T>>
T exclusive_scan(const thread_block_tile<N>& tile, T value, Join join = Join()) {
  const T earlier = tile.shfl_up(inclusive_scan(tile, value, join), 1);
  return tile.thread_rank() == 0 ? T() : earlier;
}

}  // namespace cooperative_groups

#endif  // MOBULA_CUDA_COOPERATIVE_GROUPS_H_
