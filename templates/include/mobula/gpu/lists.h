// Gathers the calls for the small items of a list, so that one launch serves many of them.
#ifndef MOBULA_GPU_LISTS_H_
#define MOBULA_GPU_LISTS_H_

#include <algorithm>
#include <cstring>
#include <utility>

#include "launch.h"

namespace mobula_ops::mobula_detail::gpu {

// What any GPU allows a __global__ function's parameters, less some padding.
constexpr int kParameterBytes = 4000;

template <typename Body>
struct Items {
  static constexpr int kMost =
      std::max<int>(1, (kParameterBytes - sizeof(Setup)) / (sizeof(Body) + sizeof(int)));
  // A Body has no default constructor.
  struct alignas(Body) Bytes {
    char bytes[sizeof(Body)];
  } bodies[kMost];
  int threads[kMost];
};

// Each row of the grid serves one item.
template <typename Body>
__global__ void __launch_bounds__(kBlock, 1) for_each_item(Setup setup, const Items<Body> items) {
  setup.threads = items.threads[blockIdx.y];
  if (int(blockIdx.x * blockDim.x) >= setup.threads) return;
  Body body = *reinterpret_cast<const Body*>(&items.bodies[blockIdx.y]);
  enter(setup, body);
}

// The items that wait for a launch. Each thread of the host has its own.
template <typename Body>
class Waiting {
 public:
  static Waiting& of_this_thread() {
    static thread_local Waiting waiting;
    return waiting;
  }

  void clear() { count_ = 0; }

  // Returns false for a call that needs a launch of its own, or that would fill the GPU anyway.
  bool add(Queue& queue, uint64_t most, const Needs& needs, const Body& body) {
    static const bool has_barrier = Queue::shared_bytes(for_each_item<Body>) >= kBarrierBytes;
    const uint64_t full = uint64_t(queue.processors()) * kBlocksPerProcessor * kBlock;
    if (has_barrier || !needs.are_none() || most >= full) return false;
    std::memcpy(&items_.bodies[count_], &body, sizeof body);
    items_.threads[count_] = int(most);
    if (++count_ == Items<Body>::kMost) launch(queue);
    return true;
  }

  void launch(Queue& queue) {
    const int rows = std::exchange(count_, 0);
    if (rows == 0) return;
    const int threads = *std::max_element(items_.threads, items_.threads + rows);
    queue.launch_grid(dim3((threads + kBlock - 1) / kBlock, rows), for_each_item<Body>, items_);
  }

 private:
  Items<Body> items_;
  int count_ = 0;
};

}  // namespace mobula_ops::mobula_detail::gpu

#endif  // MOBULA_GPU_LISTS_H_
