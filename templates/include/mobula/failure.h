// The exception that becomes a KernelError.
#ifndef MOBULA_FAILURE_H_
#define MOBULA_FAILURE_H_

#include <stdexcept>
#include <string>

#include "base.h"
#if MOBULA_FOR_GPU
#include "gpu/report.h"
#endif

namespace mobula_ops::mobula_detail {

struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

[[noreturn]] __attribute__((noinline, cold)) inline void fail_on_host(const char* file, int line,
                                                                      const char* text) {
  throw Failure(std::string(file) + ":" + std::to_string(line) + ": " + text);
}

[[noreturn]] MOBULA_INLINE void fail(const char* file, int line, const char* text) {
#if MOBULA_ON_GPU
  gpu::Message(file, line, text, true).raise();
#else
  fail_on_host(file, line, text);
#endif
}

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_FAILURE_H_
