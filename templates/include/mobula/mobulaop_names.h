// The small helpers that every source for MobulaOP could use. A lean build leaves them out.
#ifndef MOBULA_MOBULAOP_NAMES_H_
#define MOBULA_MOBULAOP_NAMES_H_

#include <cstdint>
#include <cstring>
#include <mutex>
#include <thread>

#include "base.h"
#include "call.h"
#include "check.h"
#include "kernel_run.h"

#ifndef HOST_NUM_THREADS
// Sources size their per-thread arrays by this, so it is the most threads that a call can have.
#define HOST_NUM_THREADS 1024
#endif
#ifndef USING_CBLAS
#define USING_CBLAS 0
#endif
#ifndef MOBULA_DLL
#define MOBULA_DLL
#endif
#define LOG_INFO MOBULA_LOG_INFO
#define LOG_WARNING MOBULA_LOG_WARNING
#define LOG_FATAL MOBULA_LOG_FATAL
#define CHECK_BINARY_OP(op, a, b) MOBULA_CHECK_THAT(a, op, b)
// Runs the code with `index_t` as the narrower of two types that can count to n.
#define INDEX_TYPE_SWITCH(n, ...)             \
  if (static_cast<int64_t>(n) <= INT32_MAX) { \
    using index_t [[maybe_unused]] = int32_t; \
    __VA_ARGS__;                              \
  } else {                                    \
    using index_t [[maybe_unused]] = int64_t; \
    __VA_ARGS__;                              \
  }

namespace mobula_ops {

// The macro keeps the name from being ambiguous after `using namespace std;`.
using mobula_byte = char;
#define byte mobula_byte
using wchar = wchar_t;
using ulonglong = unsigned long long;
using longdouble = long double;
using char_p = char*;
using wchar_p = wchar_t*;
using void_p = void*;

template <typename T>
struct CArray {
  std::size_t size;
  T* data;
  MOBULA_INLINE T& operator[](int64_t i) const { return data[i]; }
};

template <typename T>
MOBULA_DEVICE T ADD_FUNC(const T& a, const T& b) {
  return a + b;
}

template <typename T>
MOBULA_DEVICE T MAX_FUNC(const T& a, const T& b) {
  return a < b ? b : a;
}

// Applies the function at n positions that lie `stride` apart. Without `out`, it works in place.
template <typename Function, typename T>
MOBULA_DEVICE void mobula_map(Function function, const T* data, int64_t n, int64_t stride = 1,
                              std::common_type_t<T>* out = nullptr) {
  if (out == nullptr) out = const_cast<T*>(data);
  for (int64_t k = 0; k < n; ++k) out[k * stride] = function(data[k * stride]);
}

// Folds those positions from the left, into out[0] or else data[0].
template <typename Function, typename T>
MOBULA_DEVICE void mobula_reduce(Function function, const T* data, int64_t n, int64_t stride = 1,
                                 std::common_type_t<T>* out = nullptr) {
  if (n <= 0) return;
  T result = data[0];
  for (int64_t k = 1; k < n; ++k) result = function(result, data[k * stride]);
  *(out ? out : const_cast<T*>(data)) = result;
}

// The offset of the element [i / inner][0][i % inner] in an array of shape (outer, middle, inner).
template <typename Index, typename Middle, typename Inner>
MOBULA_DEVICE auto get_middle_loop_offset(Index i, Middle middle, Inner inner) {
  return i / inner * middle * inner + i % inner;
}

#if MOBULA_FOR_GPU
#define MOBULA_COPY(...) \
  mobula_detail::gpu::require(MOBULA_RUNTIME(Memcpy)(__VA_ARGS__, MOBULA_RUNTIME(MemcpyDefault)))
#else
#define MOBULA_COPY std::memmove
#endif
#define MOBULA_DEFINE_COPY(name)                                     \
  template <typename T>                                              \
  T* name(T* to, const void* from, std::size_t bytes) {              \
    if (bytes > 0) MOBULA_COPY(static_cast<void*>(to), from, bytes); \
    return to;                                                       \
  }
MOBULA_DEFINE_COPY(MemcpyHostToDev)
MOBULA_DEFINE_COPY(MemcpyDevToHost)
MOBULA_DEFINE_COPY(MemcpyDevToDev)

}  // namespace mobula_ops

#endif  // MOBULA_MOBULAOP_NAMES_H_
