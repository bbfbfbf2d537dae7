// Where a call runs. gpu.h has the other kind of device.
#ifndef MOBULA_EXPORT_DEVICE_H_
#define MOBULA_EXPORT_DEVICE_H_

#include <pthread.h>
#include <sched.h>

#include <cstdlib>
#include <cstring>
#include <memory>

#include "lengths.h"

namespace exported {

constexpr int kMostGpus = 64;

// A GPU's functions take their turn in its stream.
class Device {
 public:
  virtual ~Device() = default;

  // 0 for the CPU, and from 1 on for the GPUs.
  virtual int position() const = 0;
  // The target is a name from mobula_ops/_prebuilt/targets.py.
  virtual bool can_run(const std::string& target) const = 0;
  // Sets the slots that mobula/call.h expects before the parameters.
  virtual void fill_header(int64_t* slots, int kernel_number) const = 0;

  virtual void* allocate(int64_t bytes) const = 0;
  virtual void release(void* memory) const = 0;
  virtual void clear(void* memory, int64_t bytes) const = 0;
  virtual void copy(void* to, const void* from, int64_t bytes) const = 0;
  // Copies to the host's memory, and waits for that.
  virtual void read(void* to, const void* from, int64_t bytes) const { copy(to, from, bytes); }

  // Whether the work is only being recorded, in a CUDA graph.
  virtual bool is_capturing() const { return false; }
  // Throws the failure of a kernel whose launch has returned, if there is one.
  virtual void raise_pending() const {}
};

// OpenMP hangs in a forked child if the parent has ever used it.
inline bool is_forked = pthread_atfork(nullptr, nullptr, [] { is_forked = true; }) != 0;

class Cpu : public Device {
 public:
  // 0 stands for a thread on each CPU that the process may use.
  explicit Cpu(int threads) : threads_(is_forked ? 1 : threads ? std::min(threads, kMost) : all()) {
    if (threads < 0) fail("the count of threads cannot be negative.");
  }

  static int all() {
    static const int count = [] {
      cpu_set_t cpus;
      return sched_getaffinity(0, sizeof cpus, &cpus) ? kMost : CPU_COUNT(&cpus);
    }();
    return count;
  }

  int position() const override { return 0; }

  bool can_run([[maybe_unused]] const std::string& target) const override {
#ifdef __x86_64__
#define HAS __builtin_cpu_supports
    const bool v3 = HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2");
    const bool v4 =
        HAS("avx512f") && HAS("avx512bw") && HAS("avx512cd") && HAS("avx512dq") && HAS("avx512vl");
#undef HAS
    if (target == "x86-64-v3") return v3;
    if (target == "x86-64-v4") return v3 && v4;
#endif
    return true;
  }

  void fill_header(int64_t* slots, int) const override {
    slots[0] = threads_, slots[4] = MOBULA_MIN_PARALLEL_WORK;
  }

  void* allocate(int64_t bytes) const override {
    void* memory = nullptr;
    if (posix_memalign(&memory, 64, larger(bytes, 1))) {
      fail("there is no memory for ", std::to_string(bytes), " bytes.");
    }
    return memory;
  }
  void release(void* memory) const override { std::free(memory); }
  void clear(void* memory, int64_t bytes) const override {
    std::fill_n(static_cast<char*>(memory), bytes, 0);
  }
  void copy(void* to, const void* from, int64_t bytes) const override {
    std::copy_n(static_cast<const char*>(from), bytes, static_cast<char*>(to));
  }

 private:
  static constexpr int kMost = 1024;
  const int threads_;
};

// gpu.h defines this. In a library without code for a GPU, it fails.
std::unique_ptr<Device> open_gpu(const mobula_options& options);
extern const bool kHasGpuCode;

}  // namespace exported

#endif  // MOBULA_EXPORT_DEVICE_H_
