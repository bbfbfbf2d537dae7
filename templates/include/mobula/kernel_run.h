// KERNEL_RUN, with which a host function runs a kernel and waits for it.
#ifndef MOBULA_KERNEL_RUN_H_
#define MOBULA_KERNEL_RUN_H_

#include <type_traits>

#include "call.h"

namespace mobula_ops::mobula_detail {

// Launches with the settings of the call that Python made to the host function: its number of
// threads, and for a GPU its device and its stream.
class HostLaunch {
 public:
  HostLaunch() : call_(host_call()) { call_.waits_ = true; }
  explicit HostLaunch(void* stream) : HostLaunch() {
    call_.mobula_stream = static_cast<Stream>(stream);
  }

  // Makes KERNEL_RUN use another GPU, for as long as it lives.
  class OnDevice;

 protected:
  template <typename First, typename Body>
  void launch(const First& first, const Body& body) {
    const HostCallScope inside_kernel(nullptr);
#if MOBULA_WATCHED
    const debug::Interruption interruption;
#endif
#if MOBULA_FOR_GPU
    call_.mobula_launch(mobula_thread_limit(first), gpu::Needs{}, gpu::kernel_run<Body>, body);
#else
    call_.mobula_launch(mobula_thread_limit(first), body);
#endif
  }

 private:
  static Call& host_call() {
    if (running_host_call() != nullptr) return *running_host_call();
    throw Failure("KERNEL_RUN works only on the thread of a MOBULA_FUNC, and not inside a kernel.");
  }

  Call call_;
};

class HostLaunch::OnDevice {
 public:
  // A negative device stands for the CPU, or for the call's own GPU.
  explicit OnDevice(int device) : call_(host_call()), scope_(&call_) {
    if (device >= 0 && device != call_.device_) call_.device_ = device, call_.mobula_stream = {};
  }

 private:
  Call call_;
  HostCallScope scope_;
};

#if MOBULA_FOR_GPU
// A kernel with copies of its arguments. By default, nvcc does not let a lambda serve for this.
template <auto Kernel, typename... Arguments>
struct BoundKernel {
  template <typename... Earlier>
  __device__ void operator()(Earlier&... earlier) {
    Kernel(earlier...);
  }
};
template <auto Kernel, typename Next, typename... Rest>
struct BoundKernel<Kernel, Next, Rest...> {
  BoundKernel(const Next& next, const Rest&... rest) : next_(next), rest_{rest...} {}

  template <typename... Earlier>
  __device__ void operator()(Earlier&... earlier) {
    rest_(earlier..., next_);
  }

  Next next_;
  BoundKernel<Kernel, Rest...> rest_;
};
#endif

template <auto Kernel, typename Pointer = decltype(Kernel)>
struct KernelRun;

template <auto Kernel, typename First, typename... Rest, bool Noexcept>
struct KernelRun<Kernel, void (*)(First, Rest...) noexcept(Noexcept)> : HostLaunch {
  using HostLaunch::HostLaunch;

  void operator()(First first, Rest... rest) {
#if MOBULA_FOR_GPU
    launch(first, BoundKernel<Kernel, std::decay_t<First>, std::decay_t<Rest>...>(first, rest...));
#else
    launch(first, [&] { Kernel(first, rest...); });
#endif
  }
};

}  // namespace mobula_ops::mobula_detail

// KERNEL_RUN(name_kernel<float>)(n, ...) runs the kernel on at most n threads.
#define KERNEL_RUN(...) ::mobula_ops::mobula_detail::KernelRun<(&__VA_ARGS__)>()
// The stream is a void*, which a CPU ignores.
#define KERNEL_RUN_STREAM(kernel, stream) \
  ::mobula_ops::mobula_detail::KernelRun<(&kernel)> { stream }
// These open and close a block in which KERNEL_RUN uses the given GPU.
#define KERNEL_RUN_BEGIN(device) \
  {                              \
    const ::mobula_ops::mobula_detail::HostLaunch::OnDevice mobula_device(device)
#define KERNEL_RUN_END(...) }

#endif  // MOBULA_KERNEL_RUN_H_
