// The messages of failed bounds checks. A kernel may have many checks, which share these functions.
//
// Each throws on a CPU. On a GPU it returns, and stop() must follow.
#ifndef MOBULA_GRADIENT_REPORTS_H_
#define MOBULA_GRADIENT_REPORTS_H_

#include <cstdint>

#include "../base.h"
#include "../failure.h"

#if MOBULA_FOR_GPU
#define MOBULA_SHARED_REPORT static __host__ __device__ __attribute__((noinline, unused)) void
#elif defined(MOBULA_COMPILES_RUNTIME) || defined(MOBULA_LINKS_RUNTIME)
#define MOBULA_SHARED_REPORT MOBULA_COLD void
#else
#define MOBULA_SHARED_REPORT MOBULA_COLD inline void
#endif

namespace mobula_ops::gradient {

[[noreturn]] MOBULA_INLINE void stop() {
#if MOBULA_ON_GPU
  mobula_detail::gpu::end_thread();
#endif
  __builtin_unreachable();
}

// These are part of the runtime (mobula/runtime.h), which may have been compiled beforehand.
#ifdef MOBULA_LINKS_RUNTIME
MOBULA_SHARED_REPORT report_index(int64_t index, int64_t length, const char* subject,
                                  const char* file, int line);
MOBULA_SHARED_REPORT report_overflow(int64_t a, const char* symbol, int64_t b, int bytes,
                                     const char* file, int line);
MOBULA_SHARED_REPORT report(const char* subject, const char* text, const char* file, int line);
#else
template <typename... Parts>
MOBULA_INLINE void report_parts(const char* file, int line, Parts... parts) {
#if MOBULA_ON_GPU
  mobula_detail::gpu::Message message(file, line, "", true);
  (message.append(parts), ...);
  message.deliver();
#else
  mobula_detail::Text text;
  mobula_detail::fail_on_host(file, line, (text << ... << parts).c_str());
#endif
}

MOBULA_SHARED_REPORT report_index(int64_t index, int64_t length, const char* subject,
                                  const char* file, int line) {
  report_parts(file, line, "index ", index, " is out of bounds for ", subject, ", whose length is ",
               length, ".");
}

MOBULA_SHARED_REPORT report_overflow(int64_t a, const char* symbol, int64_t b, int bytes,
                                     const char* file, int line) {
  report_parts(file, line, a, symbol, b, " overflows ",
               bytes < 8 ? "int. Use int64_t, or an unsigned type to wrap round." : "int64_t.");
}

MOBULA_SHARED_REPORT report(const char* subject, const char* text, const char* file, int line) {
  report_parts(file, line, subject, text);
}
#endif

}  // namespace mobula_ops::gradient

#endif  // MOBULA_GRADIENT_REPORTS_H_
