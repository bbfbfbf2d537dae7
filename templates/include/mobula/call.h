// The C++ half of a call: what the generated wrappers use to unpack their arguments.
//
// A call arrives as 8-byte slots, which mobula_ops/_kernels/slots.py lays out:
//   threads (for a GPU, 0 if the inputs are separate from the outputs), device index, stream,
//   and for a GPU: where its Report is, and the source's number
//   (on a CPU, those are debug mode's Watch, and config.MIN_PARALLEL_WORK),
//   flags: 1 to wait for a GPU's stream, 2 if a first argument of 1 means "in order", and 4 if
//   arrays overlap such that the order of their accesses may matter. On a GPU, 8 marks an item of a
//   list, 16 the first such item, and 32 a call without arrays that follows the last,
//   then for each parameter, after a flag "was given" if it has a default:
//     a number    int64_t, uint64_t or double, or two doubles if it is complex
//     a pointer   its address
//     a struct    its address and its size
//     a View      its address and its shape
//     a Random    the address of a seed's array or null, its length, which is 2, and a seed
//   and last, for each pointer to numbers, the size of its array.
//
// What a wrapper names starts with `mobula_`, because the user's macros are in force there.
#ifndef MOBULA_CALL_H_
#define MOBULA_CALL_H_

#include <cstdint>
#include <type_traits>

#include "failure.h"
#include "narrow_floats.h"
#include "per_thread.h"
#include "runtime.h"
#include "view.h"
#ifdef MOBULA_WITH_RANDOM
#include "random/seed.h"
#endif
#if MOBULA_FOR_GPU
#include "gpu/entry.h"
#include "gpu/launch.h"
#endif
#ifdef MOBULA_WITH_LISTS
#include "gpu/lists.h"
#endif

namespace mobula_ops::mobula_detail {

// The type of the slot that carries a number of type T.
template <typename T>
using Wire = std::conditional_t<std::is_integral_v<T>,
                                std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>, double>;

// <complex> is included only where it is needed.
template <typename T>
constexpr bool kIsComplex = std::is_class_v<T> && sizeof(T) >= 8;

template <typename T>
constexpr auto size_if_complete(T*) -> decltype(sizeof(T)) {
  return sizeof(T);
}
constexpr size_t size_if_complete(...) { return 0; }

template <typename T>
constexpr bool kIsCount = std::is_integral_v<T> && !std::is_same_v<T, bool>;

// The most threads for a kernel that counts them by its first argument. An empty View still gets
// one, since the kernel's other arrays need not be empty.
template <typename First>
uint64_t mobula_thread_limit([[maybe_unused]] const First& first) {
  if constexpr (kIsCount<First>) {
    return first > 0 ? static_cast<uint64_t>(first) : 0;
  } else {
    return 1;
  }
}
template <typename T, int N>
uint64_t mobula_thread_limit(const View<T, N>& first) {
  return first.size() > 0 ? first.size() : 1;
}

// What a kernel may write to. If that is only empty arrays, the kernel does not run.
class mobula_Results {
 public:
  // An empty array arrives as a null pointer, but so does an argument that is left out.
  void mobula_add(const volatile void* address, bool is_array) {
    has_empty_ |= is_array && !address, has_other_ |= address != nullptr;
  }
  template <typename T, int N>
  void mobula_add(const View<T, N>& view, bool is_array) {
    mobula_add(view.data(), is_array);
  }
  bool mobula_are_empty() const { return has_empty_ && !has_other_; }

 private:
  bool has_empty_ = false, has_other_ = false;
};

// These serve the estimate of a call's work. It is in floating point, so that it cannot overflow.
template <typename T, int N>
double mobula_length(const View<T, N>& view, int axis) {
  return double(view.shape(axis));
}
template <typename... Rest>
double mobula_min(double first, Rest... rest) {
  return ((first = rest < first ? rest : first), ...);
}
template <typename... Rest>
double mobula_max(double first, Rest... rest) {
  return ((first = rest > first ? rest : first), ...);
}

class Call;
// The call whose host function this thread is running, for KERNEL_RUN.
inline Call*& running_host_call() { return per_thread<Call*>(); }

// Sets `running_host_call` for as long as it lives.
class HostCallScope {
 public:
  explicit HostCallScope(Call* call) : outer_(running_host_call()) { running_host_call() = call; }
  ~HostCallScope() { running_host_call() = outer_; }

 private:
  Call* outer_;
};

class Call {
 public:
  Call(const char* slots, void* result) : slots_(slots), result_(result) {
    threads_ = mobula_number<int>();
    device_ = int(next<int64_t>());
    mobula_stream = static_cast<Stream>(mobula_pointer<void>());
    report_ = mobula_pointer<void>();
    const int64_t origin_or_work = next<int64_t>();
    origin_ = int(origin_or_work), min_parallel_work_ = double(origin_or_work);
    const int64_t flags = next<int64_t>();
    waits_ = flags & 1, one_means_in_order_ = flags & 2, has_overlap_ = flags & 4;
    is_item_ = flags & 8, starts_list_ = flags & 16, ends_list_ = flags & 32;
  }

  template <typename T>
  T mobula_number() {
    if constexpr (kIsComplex<T>) {
      const auto real = mobula_number<typename T::value_type>();
      return {real, mobula_number<typename T::value_type>()};
    } else {
      return static_cast<T>(next<Wire<T>>());
    }
  }

  template <typename T>
  T* mobula_pointer() {
    return reinterpret_cast<T*>(next<uint64_t>());
  }

  template <typename T>
  T* mobula_struct(const char* name) {
    T* const address = mobula_pointer<T>();
    const size_t given = mobula_number<size_t>(), expected = size_if_complete(address);
    if (address != nullptr && expected != 0 && given != expected) {
      throw Failure((Text() << "parameter '" << name << "' points to " << expected
                            << " bytes in C++, but its ctypes structure has " << given
                            << ". Make their fields agree.")
                        .c_str());
    }
    return address;
  }

  template <typename T, int N>
  View<T, N> mobula_view(const char* name) {
    T* const data = mobula_pointer<T>();
    int64_t shape[N + 1];
    for (int d = 0; d < N; ++d) shape[d] = mobula_number<int64_t>();
    View<T, N> view(data, shape);
    view.mobula_name(name);
    return view;
  }

#ifdef MOBULA_WITH_RANDOM
  Seed mobula_seed() {
    const int32_t* const halves = mobula_pointer<const int32_t>();
    if (next<int64_t>() != 2) throw Failure("the array of a seed must have a length of 2.");
    return {halves, next<uint64_t>()};
  }
#endif

  template <typename T>
  void mobula_return(T value) {
    if constexpr (std::is_pointer_v<T>) {
      put(reinterpret_cast<uint64_t>(value));
    } else if constexpr (kIsComplex<T>) {
      const double parts[] = {value.real(), value.imag()};
      __builtin_memcpy(result_, parts, sizeof parts);
    } else {
      put(static_cast<Wire<T>>(acc_t<T>(value)));
    }
  }

  // The most threads for a kernel that can keep about so many busy. It always gets one.
  template <typename First = void*>
  uint64_t mobula_thread_limit(double busy, [[maybe_unused]] const First& first = {}) {
    if constexpr (kIsCount<First>) {
      is_in_order_ = one_means_in_order_ && first == 1;
      if (is_in_order_) return 1;
    }
    return busy > 1 ? uint64_t(mobula_min(busy, 0x1p62)) : 1;
  }

#if MOBULA_FOR_GPU
  // Whether Python has found that no const array shares memory with one that the kernel may write.
  bool mobula_has_separate_inputs() const { return threads_ == 0; }

  // `arguments` are those of the __global__ function `entry`, apart from the first.
  template <typename Entry, typename... Arguments>
  void mobula_launch(uint64_t most, gpu::Needs needs, Entry entry,
                     const Arguments&... arguments) const {
    if (most == 0) return;
    gpu::Queue queue = open_queue();
    queue.launch(most, needs, entry, arguments...);
    queue.finish(waits_);
  }

#ifdef MOBULA_WITH_LISTS
  template <typename Body>
  void mobula_start_or_end_list() const {
    if (starts_list_) gpu::Waiting<Body>::of_this_thread().clear();
    if (!ends_list_) return;
    gpu::Queue queue = open_queue();
    gpu::Waiting<Body>::of_this_thread().launch(queue);
    queue.finish(waits_);
  }

  // Returns true if the call will share a launch with other items.
  template <typename Body>
  bool mobula_joins_list(uint64_t most, gpu::Needs needs, const Body& body) const {
    if (!is_item_ || most == 0) return false;
    gpu::Queue queue = open_queue();
    return gpu::Waiting<Body>::of_this_thread().add(queue, most, needs, body);
  }
#endif

  template <typename Body>
  void mobula_on_host(const Body& body) {
    const HostCallScope scope(this);
    gpu::Queue queue = open_queue();
    queue.connect();
    body();
    queue.finish(waits_);
  }
#else
  // A small call gets one thread, and any other gets all that it may have. There is nothing in
  // between, because g++'s OpenMP ends its spare threads whenever a team is smaller than the last.
  template <typename Body>
  void mobula_launch(uint64_t most, const Body& body, double work = __builtin_inf()) const {
    if (most == 0) return;
    // Debug mode needs several threads to find a race.
    const uint64_t allowed = work < min_parallel_work_ && !MOBULA_WATCHED ? 1 : threads_;
    const auto member = [&] { run(most, body); };
    run_team(Member(&member), int(most < allowed ? most : allowed));
  }

  template <typename Body>
  void mobula_on_host(const Body& body) {
    const HostCallScope scope(this);
    run(1, body);
  }
#endif

  Stream mobula_stream;

 private:
  friend class HostLaunch;
  template <int>
  friend class mobula_Widened;

#if MOBULA_FOR_GPU
  gpu::Queue open_queue() const {
    return {device_, mobula_stream, static_cast<gpu::Report**>(report_), origin_};
  }
#endif

  template <typename Body>
  void run([[maybe_unused]] uint64_t most_threads, const Body& body) const {
#if MOBULA_WATCHED
    debug::run_watched(static_cast<debug::Watch*>(report_), worker().id, most_threads, body);
#else
    worker().has_overlap = has_overlap_, worker().is_in_order = is_in_order_;
    body();
#endif
  }

  template <typename T>
  T next() {
    T value;
    __builtin_memcpy(&value, slots_, sizeof value);
    slots_ += sizeof value;
    return value;
  }

  template <typename T>
  void put(T value) {
    __builtin_memcpy(result_, &value, sizeof value);
  }

  const char* slots_;
  void* result_;
  int threads_, device_, origin_;
  void* report_;
  bool waits_, one_means_in_order_, has_overlap_, is_in_order_ = false;
  bool is_item_, starts_list_, ends_list_;
  double min_parallel_work_;
};

// Runs an entry. Returns null on success, or else the error message.
inline const char* mobula_guarded(void (*entry)(Call&), const char* slots, void* result) {
  try {
    Call call(slots, result);
    entry(call);
    return nullptr;
  } catch (...) {
    return describe_failure();
  }
}

// These overloads test whether a function, or one of its overloads, has the type F.
template <typename F>
std::true_type mobula_has_type(std::enable_if_t<true, F>*);
template <typename F>
std::false_type mobula_has_type(...);

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_CALL_H_
