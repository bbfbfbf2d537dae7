// The host's side of a GPU call: the device guard, the launch and its errors.
#ifndef MOBULA_GPU_LAUNCH_H_
#define MOBULA_GPU_LAUNCH_H_

#include <cstring>

#include "../base.h"
#include "../failure.h"
#include "geometry.h"
#include "report.h"
#include "threads.h"

namespace mobula_ops::mobula_detail::gpu {

inline void require(MOBULA_RUNTIME(Error_t) status) {
  if (status == MOBULA_RUNTIME(Success)) return;
  static_cast<void>(MOBULA_RUNTIME(GetLastError)());  // Clears the error for the next call.
  Text text;
  text << (USING_HIP ? "HIP" : "CUDA") << " error " << int(status) << ": "
       << MOBULA_RUNTIME(GetErrorString)(status) << ".";
  if (status == MOBULA_RUNTIME(ErrorInsufficientDriver)) {
    text << " Install or update the driver, or name an older nvcc in NVCC.";
  }
  throw Failure(text.c_str());
}

// The first parameter of every __global__ function.
struct Setup {
  Connection link;
  int threads, room_bytes;
  Phases phases;
};

// The whole work of a __global__ function, which is to run a kernel's body.
template <typename Body>
__device__ inline __attribute__((always_inline)) void enter(const Setup& setup, Body& body) {
  if (threadIdx.x == 0) {
    connection = setup.link;
    block().threads = setup.threads, block().room_bytes = setup.room_bytes;
    block().phases = setup.phases, block().is_abandoned = false;
  }
  flags() = 0;
  MOBULA_BLOCK_BARRIER();
  if (thread_id() < setup.threads) body();
}

// This serves KERNEL_RUN. A kernel that Python calls has __global__ functions of its own name.
// Without the second launch bound, ptxas spills registers to fit more blocks on a multiprocessor.
template <typename Body>
__global__ void __launch_bounds__(kOnlyBlock, 1) kernel_run(Setup setup, Body body) {
  enter(setup, body);
}

// What a launch must know of the kernel's source.
struct Needs {
  // Whether the kernel's limit counts groups and not threads, and whether it uses BlockSums.
  bool counts_groups = false, wants_room = false;
  // Whether the kernel's loops have barriers that its shared memory does not show.
  bool separates_loops = false;
  // Whether it has a RowTeam, and whether it has ColumnSums.
  bool shares_rows = false, sums_columns = false;
  // These are 0 unless the kernel has been cut at its barriers. Each thread keeps so many words.
  int64_t phases = 0, kept_words = 0;

  bool are_none() const {
    return !(counts_groups || wants_room || separates_loops || shares_rows || sums_columns ||
             phases || kept_words);
  }
};

// `declared` is the size of the kernel's own shared memory.
inline Geometry geometry_for(uint64_t most, const Needs& needs, size_t declared, int processors) {
  if (needs.counts_groups) most = threads_of_groups(most);
  const bool has_barrier = !needs.phases && (declared >= kBarrierBytes || needs.separates_loops);
  // One block passes a barrier far sooner than a launch follows another.
  const bool is_small = needs.phases > 1 && most <= kOnlyBlock;
  const bool joins = needs.phases > 1 && needs.kept_words;
  const int blocks_each = needs.sums_columns          ? kBlocksWithColumns
                          : needs.wants_room || joins ? kBlocksWithSums
                                                      : kBlocksPerProcessor;
  // A call that allows only one thread may rely on the order of its iterations.
  if ((needs.shares_rows || needs.kept_words) && most > 1 && !has_barrier) {
    return whole_blocks(is_small ? kBlock : most, processors, blocks_each);
  }
  return geometry(most, processors, has_barrier || is_small, blocks_each);
}

struct Nothing {
  __device__ void operator()() const {}
};

class DeviceGuard {
 public:
  explicit DeviceGuard(int device) : device_(device) {
    require(MOBULA_RUNTIME(GetDevice)(&previous_));
    if (previous_ != device) require(MOBULA_RUNTIME(SetDevice)(device));
  }
  ~DeviceGuard() {
    if (previous_ != device_) static_cast<void>(MOBULA_RUNTIME(SetDevice)(previous_));
  }

 private:
  int device_, previous_ = 0;
};

// Memory that takes its turn in a stream, so that nothing waits for it, and a CUDA graph can hold
// it.
class StreamMemory {
 public:
  StreamMemory(int device, Stream stream) : device_(device), stream_(stream) {}
  StreamMemory(const StreamMemory&) = delete;
  ~StreamMemory() {
    if (!address_) return;
    // The default stream is that of the current device. A destructor must not throw.
    try {
      const DeviceGuard guard(device_);
      require(MOBULA_RUNTIME(FreeAsync)(address_, stream_));
    } catch (const Failure&) {
    }
  }

  // Call this at most once.
  void* allocate(size_t bytes) {
    const DeviceGuard guard(device_);
    require(MOBULA_RUNTIME(MallocAsync)(&address_, bytes, stream_));
    return address_;
  }

 private:
  int device_;
  Stream stream_;
  void* address_ = nullptr;
};

inline void drain(int device) {
  try {
    const DeviceGuard guard(device);
    require(MOBULA_RUNTIME(DeviceSynchronize)());
  } catch (const Failure&) {  // Python is about to raise the first failure.
  }
}

// Launches one call's work on a device and stream. `report` is the address of the process's single
// pointer to its Report.
class Queue {
 public:
  Queue(int device, Stream stream, Report** report, int origin)
      : guard_(device),
        device_(device),
        stream_(stream),
        link_{shared_report(report), origin, device} {}

  template <typename Body, typename... Inputs>
  void launch(uint64_t most, Needs needs, void (*entry)(Setup, Body, Inputs*...), Body body,
              Inputs*... inputs) {
    static const size_t declared = shared_bytes(entry);
    const Geometry shape = geometry_for(most, needs, declared, processors());
    const int room = needs.sums_columns ? kRoomForColumns : needs.wants_room ? kRoomBytes : 0;
    const int64_t step = shape.blocks == 1 ? needs.phases : 1;
    Setup setup{link_, shape.threads, declared + room <= kMostSharedBytes ? room : 0, {}};
    StreamMemory memory(device_, stream_);
    const int64_t kept_bytes =
        shape.blocks > 1 && needs.phases > 1 ? 8 * needs.kept_words * shape.threads : 0;
    void* const kept = kept_bytes ? memory.allocate(kept_bytes) : nullptr;
    void* arguments[] = {&setup, &body, &inputs...};
    do {
      setup.phases = {setup.phases.limit, setup.phases.limit + step, kept};
      require(MOBULA_RUNTIME(LaunchKernel)(MOBULA_KERNEL_HANDLE(entry), dim3(shape.blocks),
                                           dim3(shape.block), arguments, setup.room_bytes,
                                           stream_));
    } while (setup.phases.limit < needs.phases);
  }

  // For a function that works out each block's count of threads for itself.
  template <typename Work>
  void launch_grid(dim3 grid, void (*entry)(Setup, Work), Work& work) {
    Setup setup{link_, 0, 0, {}};
    void* arguments[] = {&setup, &work};
    require(MOBULA_RUNTIME(LaunchKernel)(MOBULA_KERNEL_HANDLE(entry), grid, dim3(kBlock), arguments,
                                         0, stream_));
  }

  // Launches an empty kernel on the first call for each device. That sets `connection`, which CHECK
  // needs in a source's own __global__ kernels.
  template <typename Body = Nothing>
  void connect() {
    static bool is_connected[256];
    bool& done = is_connected[device_ % 256];
    if (__atomic_load_n(&done, __ATOMIC_RELAXED)) return;
    launch(1, Needs{}, kernel_run<Body>, Body{});
    finish(true);  // Wait, because a later call may be on another stream.
    __atomic_store_n(&done, !is_capturing(), __ATOMIC_RELAXED);
  }

  void finish(bool waits) const {
    require(MOBULA_RUNTIME(GetLastError)());
    if (waits && !is_capturing()) require(MOBULA_RUNTIME(StreamSynchronize)(stream_));
  }

  int processors() const {
    int count = 1;
    require(MOBULA_RUNTIME(DeviceGetAttribute)(&count, MOBULA_PROCESSOR_COUNT, device_));
    return count;
  }

  template <typename Entry>
  static size_t shared_bytes(Entry entry) {
    MOBULA_RUNTIME(FuncAttributes) attributes;
    require(MOBULA_RUNTIME(FuncGetAttributes)(&attributes, MOBULA_KERNEL_HANDLE(entry)));
    return attributes.sharedSizeBytes;
  }

 private:
  bool is_capturing() const {
    MOBULA_RUNTIME(StreamCaptureStatus) status;
    require(MOBULA_RUNTIME(StreamIsCapturing)(stream_, &status));
    return status != MOBULA_RUNTIME(StreamCaptureStatusNone);
  }

  // Returns the process's Report, allocating it on first use. This is our only allocation, and the
  // relaxed capture mode allows it during a graph capture.
  static Report* shared_report(Report** cell) {
    if (Report* const report = __atomic_load_n(cell, __ATOMIC_ACQUIRE)) return report;
    auto mode = MOBULA_RUNTIME(StreamCaptureModeRelaxed);
    void* memory = nullptr;
    require(MOBULA_RUNTIME(ThreadExchangeStreamCaptureMode)(&mode));
    const auto status = MOBULA_ALLOCATE_PINNED(&memory, sizeof(Report));
    require(MOBULA_RUNTIME(ThreadExchangeStreamCaptureMode)(&mode));
    require(status);
    std::memset(memory, 0, sizeof(Report));
    static_cast<Report*>(memory)->drain = drain;
    Report* earlier = nullptr;
    const bool is_first = __atomic_compare_exchange_n(cell, &earlier, static_cast<Report*>(memory),
                                                      false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
    return is_first ? static_cast<Report*>(memory) : earlier;
  }

  DeviceGuard guard_;
  int device_;
  Stream stream_;
  Connection link_;
};

}  // namespace mobula_ops::mobula_detail::gpu

#endif  // MOBULA_GPU_LAUNCH_H_
