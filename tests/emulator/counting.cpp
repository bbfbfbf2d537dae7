// Counts what each launch does to global memory. tests/gpu_model.py loads this, and builds kernels
// with `counting_nvcc`, which makes each of their accesses call one of the hooks below.
//
// A request is one execution of an instruction by a warp. Threads run one after another here, so
// the nth executions by a warp's threads count as one request. A GPU would bring threads together
// again after inner loops of different lengths, so the count for those is too high.
#include <algorithm>
#include <array>
#include <bitset>
#include <cstdint>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace {

constexpr uintptr_t kSector = 32, kWarp = 32;

using Bytes = std::pair<uintptr_t, uintptr_t>;
using Request = std::vector<Bytes>;
struct Warp {
  size_t executions[kWarp] = {};
  std::vector<Request> requests;
};
struct Launch {
  uint64_t blocks, threads;
  // Those of them that have touched global memory.
  uint64_t busy_blocks, busy_threads;
  uint64_t requests, sectors, least_sectors, atomics, atomic_sectors;
};

std::vector<Bytes> global_arrays;
std::vector<Launch> launches;
std::unordered_set<const void*> atomic_instructions;
std::unordered_map<const void*, std::array<Warp, 32>> by_instruction;
// The running thread's position in its block. The host's accesses do not count.
int thread = -1;
std::bitset<1024> busy;

bool note(const void* instruction, const void* address, size_t size) {
  const uintptr_t start = uintptr_t(address);
  const auto holds = [&](Bytes array) { return start >= array.first && start < array.second; };
  if (thread < 0 || std::none_of(global_arrays.begin(), global_arrays.end(), holds)) return false;
  busy.set(thread);
  Warp& warp = by_instruction[instruction][thread / kWarp];
  const size_t number = warp.executions[thread % kWarp]++;
  if (number == warp.requests.size()) warp.requests.emplace_back();
  warp.requests[number].push_back({start, start + size});
  return true;
}

void count(Request& request, Launch& launch) {
  std::sort(request.begin(), request.end());
  uintptr_t bytes = 0, reached = 0, next_sector = 0;
  for (const auto& [start, end] : request) {
    if (end <= reached) continue;
    bytes += end - std::max(start, reached), reached = end;
    const uintptr_t beyond = (end + kSector - 1) / kSector;
    launch.sectors += beyond - std::max(start / kSector, next_sector), next_sector = beyond;
  }
  launch.requests += 1, launch.least_sectors += (bytes + kSector - 1) / kSector;
}

}  // namespace

extern "C" {

// For Python.
void forget_all() { global_arrays.clear(), launches.clear(); }
void add_array(uintptr_t start, uintptr_t size) { global_arrays.push_back({start, start + size}); }
const Launch* launch_number(size_t k) { return k < launches.size() ? &launches[k] : nullptr; }

// For cuda_runtime.h.
void count_launch(uint64_t blocks, uint64_t block) { launches.push_back({blocks, blocks * block}); }
void count_for_thread(int position) { thread = position; }
void count_atomic(const void* instruction, const void* address, size_t size) {
  if (!note(instruction, address, size)) return;
  launches.back().atomics += 1, atomic_instructions.insert(instruction);
}
void count_block() {
  for (auto& [instruction, warps] : by_instruction) {
    Launch& launch = launches.back();
    const uint64_t before = launch.sectors;
    for (Warp& warp : warps) {
      for (Request& request : warp.requests) count(request, launch);
    }
    if (atomic_instructions.count(instruction)) launch.atomic_sectors += launch.sectors - before;
  }
  launches.back().busy_blocks += busy.any(), launches.back().busy_threads += busy.count();
  busy.reset(), by_instruction.clear(), atomic_instructions.clear(), thread = -1;
}

// For the compiler.
#define ACCESS(name, size, ...) \
  void __tsan_##name(void* at, ##__VA_ARGS__) { note(__builtin_return_address(0), at, size); }
#define ACCESSES(size) ACCESS(read##size, size) ACCESS(write##size, size)
ACCESSES(1);
ACCESSES(2);
ACCESSES(4);
ACCESSES(8);
ACCESSES(16);
ACCESS(read_range, size, size_t size);
ACCESS(write_range, size, size_t size);

void __tsan_init() {}
void __tsan_func_entry() {}
void __tsan_func_exit() {}
void __tsan_vptr_update() {}

// The toolkit's host code has a few atomics. Launches come one at a time.
#define ATOMICS(bits, Word)                                                              \
  Word __tsan_atomic##bits##_load(Word* at) { return *at; }                              \
  void __tsan_atomic##bits##_store(Word* at, Word value) { *at = value; }                \
  bool __tsan_atomic##bits##_compare_exchange_strong(Word* at, Word* seen, Word value) { \
    return *at == *seen ? (*at = value, true) : (*seen = *at, false);                    \
  }
ATOMICS(8, uint8_t);
ATOMICS(32, uint32_t);
ATOMICS(64, uint64_t);
}
