// Reports a failure from a GPU thread. A trap would destroy the context, so the thread instead
// writes its message to pinned host memory and exits. Python checks that memory before each call.
#ifndef MOBULA_GPU_REPORT_H_
#define MOBULA_GPU_REPORT_H_

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <type_traits>

#include "../base.h"
#include "report_layout.h"

namespace mobula_ops::mobula_detail::gpu {

// Where this library's failures go, and the number that tells Python which source it came from.
struct Connection {
  Report* report;
  int origin, device;
};
static __device__ Connection connection;
static __device__ int is_reporting;

// Claims the Report. Returns null if another thread is writing it, or if it holds an earlier
// failure.
static __device__ __attribute__((noinline, unused)) Report* begin_report() {
  Report* const report = connection.report;
  if (report == nullptr) MOBULA_TRAP();
  if (atomicExch(&is_reporting, 1) != 0) return nullptr;
  if (*static_cast<volatile int32_t*>(&report->is_ready)) {
    atomicExch(&is_reporting, 0);
    return nullptr;
  }
  report->origin = connection.origin, report->device = connection.device;
  report->length = report->count = 0;
  return report;
}

static __device__ __attribute__((noinline, unused)) void add_text(Report* report,
                                                                  const char* text) {
  if (report == nullptr) return;
  int length = report->length;
  for (; *text && length < int(sizeof report->text); ++text) report->text[length++] = *text;
  report->length = length;
}

static __device__ __attribute__((noinline, unused)) void add_bits(Report* report, char kind,
                                                                  uint64_t bits) {
  if (report == nullptr || report->count >= 16 || report->length >= int(sizeof report->text))
    return;
  report->values[report->count++] = bits;
  report->text[report->length++] = kind;
}

// A store that the host sees only after this thread's earlier ones. A fence would do that too, but
// in a kernel that can reach one, ptxas makes every atomic addition send a reply.
static __device__ inline void release(int32_t* address, int32_t value) {
#if defined(__NVCC__) && __CUDA_ARCH__ >= 700
  asm volatile("st.release.sys.s32 [%0], %1;" ::"l"(address), "r"(value) : "memory");
#else
  __threadfence_system();
  *static_cast<volatile int32_t*>(address) = value;
#endif
}

static __device__ __attribute__((noinline, unused)) void end_report(Report* report) {
  if (report != nullptr) release(&report->is_ready, 1), release(&is_reporting, 0);
}

// This must be inlined. Round a call, even one that never returns, ptxas keeps registers occupied.
[[noreturn]] __device__ inline __attribute__((always_inline)) void end_thread() {
  MOBULA_END_THREAD();
  __builtin_unreachable();
}

// The GPU's side of CHECK and LOG. It can print text and numbers, and prints anything else as "?".
class Message {
 public:
  __device__ Message(const char* file, int line, const char* heading, bool is_failure)
      : report_(is_failure ? begin_report() : nullptr), prints_(!is_failure) {
    if (is_failure) add(file), add(":"), add(line), add(": ");
    add(heading);
    needs_colon_ = *heading != 0;
  }

  template <typename T>
  __device__ void append(const T& value) {
    if (needs_colon_) add(": ");
    needs_colon_ = false;
    if constexpr (std::is_same_v<T, char>) {
      const char text[] = {value, 0};
      add(text);
    } else {
      add(value);
    }
  }

  template <typename A, typename B>
  __device__ void compare(const A& a, const B& b) {
    add(" ("), add(a), add(" vs. "), add(b), add(")");
  }

  __device__ void deliver() const { end_report(report_); }
  [[noreturn]] __device__ void raise() const {
    deliver();
    end_thread();
  }
  __device__ void print(bool) const { printf("\n"); }

 private:
  template <typename T>
  __device__ void add(const T& value) {
    if constexpr (std::is_convertible_v<const T&, const char*>) {
      const char* const text = value;
      prints_ ? void(printf("%s", text)) : add_text(report_, text);
    } else if constexpr (std::is_integral_v<T> && std::is_unsigned_v<T>) {
      const unsigned long long number = value;
      prints_ ? void(printf("%llu", number)) : add_bits(report_, 2, number);
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      const long long number = static_cast<long long>(value);
      prints_ ? void(printf("%lld", number)) : add_bits(report_, 1, number);
    } else if constexpr (std::is_constructible_v<float, const T&>) {
      const double number = std::conditional_t<std::is_same_v<T, double>, double, float>(value);
      uint64_t bits;
      memcpy(&bits, &number, sizeof bits);
      prints_ ? void(printf("%g", number)) : add_bits(report_, 3, bits);
    } else {
      add("?");
    }
  }

  Report* report_;
  bool prints_, needs_colon_;
};

}  // namespace mobula_ops::mobula_detail::gpu

#endif  // MOBULA_GPU_REPORT_H_
