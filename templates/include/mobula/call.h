// The C++ half of a call: what the generated wrappers use to unpack their arguments.
//
// A call arrives as 8-byte slots, which mobula_ops/_kernels/arguments.py packs:
//   threads, device index, stream,
//   then for each parameter, after a flag "was given" if it has a default:
//     a number    int64_t, uint64_t or double
//     a pointer   its address
//     a struct    its address and its size
//     a View      its address and its shape
//
// What a wrapper names starts with `mobula_`, because the user's macros are in force there.
#ifndef MOBULA_CALL_H_
#define MOBULA_CALL_H_

#include <cstdint>
#include <cstring>
#include <string>
#include <type_traits>

#include "failure.h"
#include "team.h"
#include "view.h"

namespace mobula_ops::mobula_detail {

// The type that a number of type T travels in.
template <typename T>
using Wire = std::conditional_t<std::is_integral_v<T>,
                                std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>, double>;

template <typename T>
constexpr auto size_if_complete(T*) -> decltype(sizeof(T)) {
  return sizeof(T);
}
constexpr size_t size_if_complete(...) { return 0; }

// The most threads that a kernel's first argument allows. An empty View still gets one, since
// the kernel's other arrays need not be empty.
template <typename Count>
int thread_limit(Count count, int threads) {
  return count <= 0 ? 0 : static_cast<uint64_t>(count) < uint64_t(threads) ? int(count) : threads;
}
template <typename T, int N>
int thread_limit(const View<T, N>& first, int threads) {
  return first.size() > 0 ? thread_limit(first.size(), threads) : 1;
}

class Call {
 public:
  Call(const char* slots, void* result) : slots_(slots), result_(result) {
    threads = mobula_number<int>();
    device = mobula_number<int>();
    stream = mobula_pointer<void>();
  }

  template <typename T>
  T mobula_number() {
    return static_cast<T>(next<Wire<T>>());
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
      throw Failure("parameter '" + std::string(name) + "' points to " + std::to_string(expected) +
                    " bytes in C++, but its ctypes structure has " + std::to_string(given) +
                    ". Make their fields agree.");
    }
    return address;
  }

  template <typename T, int N>
  View<T, N> mobula_view() {
    T* const data = mobula_pointer<T>();
    int64_t shape[N + 1];
    for (int d = 0; d < N; ++d) shape[d] = next<int64_t>();
    return View<T, N>(data, shape);
  }

  template <typename T>
  void mobula_return(T value) {
    if constexpr (std::is_pointer_v<T>) {
      put(reinterpret_cast<uint64_t>(value));
    } else {
      put(static_cast<Wire<T>>(value));
    }
  }

  template <typename First, typename Body>
  void mobula_launch(const First& first, const Body& body) const {
    const int team_size = thread_limit(first, threads);
    if (team_size > 0) run_team(team_size, body);
  }

  int threads;
  int device;
  void* stream;

 private:
  template <typename T>
  T next() {
    T value;
    std::memcpy(&value, slots_, sizeof value);
    slots_ += sizeof value;
    return value;
  }

  template <typename T>
  void put(T value) {
    std::memcpy(result_, &value, sizeof value);
  }

  const char* slots_;
  void* result_;
};

// Null on success, else what went wrong. The text lasts until this thread's next failure.
inline const char* mobula_guarded(void (*entry)(Call&), const char* slots, void* result) {
  static thread_local std::string failure;
  try {
    Call call(slots, result);
    entry(call);
    return nullptr;
  } catch (...) {
    failure = describe_exception();
    return failure.c_str();
  }
}

// Overloads that tell whether a function, perhaps one of several, has the type F.
template <typename F>
std::true_type mobula_has_type(std::enable_if_t<true, F>*);
template <typename F>
std::false_type mobula_has_type(...);

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_CALL_H_
