// An NVIDIA GPU. The driver is loaded on first use, so the library also works where there is none.
#ifndef MOBULA_EXPORT_GPU_H_
#define MOBULA_EXPORT_GPU_H_

#include <mobula/gpu/report_layout.h>
#include <mobula/gradient/segments.h>

#include "arguments.h"
#include "kernels.h"

namespace exported {

// The further functions by which a GPU's plan sizes its tapes.
using mobula_ops::gradient::segment_length;
using mobula_ops::gradient::segment_number;
constexpr auto shortest_segment = mobula_ops::gradient::shortest_segment<true>;

class Gpu : public Device {
 public:
  explicit Gpu(const mobula_options& options) : options_(options) {
    if (options.gpu < 0 || options.gpu >= kMostGpus) fail("the GPU's number is out of range.");
    const std::lock_guard<std::mutex> lock(lock_);
    void*& context = contexts_[options.gpu];
    if (!driver_ && !(driver_ = dlopen("libcuda.so.1", RTLD_NOW))) fail(dlerror(), ".");
    if (!context) {
      require("cuInit", 0u);
      require("cuDevicePrimaryCtxRetain", &context, handle());
    }
    require("cuCtxPushCurrent_v2", context);
  }

  ~Gpu() override {
    void* context;
    status_of("cuCtxPopCurrent_v2", &context);
  }

  int position() const override { return 1 + options_.gpu; }

  // A build holds PTX beside its machine code, so it serves a newer GPU too. One such as sm_90a
  // does not.
  bool can_run(const std::string& target) const override {
    int major, minor;
    require("cuDeviceGetAttribute", &major, kMajor, handle());
    require("cuDeviceGetAttribute", &minor, kMinor, handle());
    const int needed = std::atoi(target.c_str() + std::strlen("sm_")), own = 10 * major + minor;
    return std::isdigit(target.back()) ? needed <= own : needed == own;
  }

  void fill_header(int64_t* slots, int kernel_number) const override {
    slots[1] = options_.gpu, slots[2] = reinterpret_cast<int64_t>(options_.stream);
    slots[3] = reinterpret_cast<int64_t>(&report_), slots[4] = 1 + kernel_number;
    slots[5] = options_.waits != 0;
  }

  void* allocate(int64_t bytes) const override {
    void* memory;
    require("cuMemAllocAsync", &memory, larger(bytes, 1), options_.stream);
    return memory;
  }
  void release(void* memory) const override {
    status_of("cuMemFreeAsync", memory, options_.stream);
  }
  void clear(void* memory, int64_t bytes) const override {
    if (bytes) require("cuMemsetD8Async", memory, uint8_t(0), bytes, options_.stream);
  }
  void copy(void* to, const void* from, int64_t bytes) const override {
    if (bytes) require("cuMemcpyAsync", to, from, bytes, options_.stream);
  }
  void read(void* to, const void* from, int64_t bytes) const override {
    if (bytes) require("cuMemcpyDtoHAsync_v2", to, from, bytes, options_.stream);
    require("cuStreamSynchronize", options_.stream);
  }

  bool is_capturing() const override {
    int status;
    require("cuStreamIsCapturing", options_.stream, &status);
    return status != 0;
  }

  void raise_pending() const override {
    Report* const shared = __atomic_load_n(&report_, __ATOMIC_ACQUIRE);
    if (!shared || !__atomic_load_n(&shared->is_ready, __ATOMIC_ACQUIRE)) return;
    const std::lock_guard<std::mutex> lock(lock_);
    shared->drain(shared->device);
    const Report report = *shared;
    shared->is_ready = 0;
    if (!report.is_ready) return;  // Another thread has taken it.
    fail("a GPU kernel failed, in this call or an earlier one: ",
         kernels[report.origin - 1].relabelled(text_of(report)));
  }

 private:
  using Report = mobula_ops::mobula_detail::gpu::Report;
  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_...
  static constexpr int kMajor = 75, kMinor = 76;

  template <typename... Arguments>
  static int status_of(const char* name, Arguments... arguments) {
    void* const function = dlsym(driver_, name);
    return function ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) : -1;
  }

  template <typename... Arguments>
  static void require(const char* name, Arguments... arguments) {
    const char* reason = "the driver is too old";
    const int status = status_of(name, arguments...);
    if (status > 0) status_of("cuGetErrorString", status, &reason);
    if (status) fail(name, " has failed: ", reason ? reason : "unknown error", ".");
  }

  int handle() const {
    int device;
    require("cuDeviceGet", &device, options_.gpu);
    return device;
  }

  static std::string text_of(const Report& report) {
    std::string text;
    const uint64_t* value = report.values;
    for (const char c : std::string(report.text, report.length)) {
      if (c == 1) {
        text += std::to_string(int64_t(*value++));
      } else if (c == 2) {
        text += std::to_string(*value++);
      } else if (c == 3) {
        double real;
        std::memcpy(&real, value++, sizeof real);
        text += Number(real).text();
      } else {
        text += c;
      }
    }
    return text;
  }

  static inline std::mutex lock_;
  static inline void *driver_, *contexts_[kMostGpus];
  // The first launch sets this.
  static inline Report* report_;
  const mobula_options options_;
};

std::unique_ptr<Device> open_gpu(const mobula_options& options) {
  return std::make_unique<Gpu>(options);
}

}  // namespace exported

#endif  // MOBULA_EXPORT_GPU_H_
