// The exception that becomes a KernelError.
#ifndef MOBULA_FAILURE_H_
#define MOBULA_FAILURE_H_

#ifdef MOBULA_LEAN
#include <typeinfo>  // The lightest header that defines std::exception.
#else
#include <stdexcept>
#include <string>
#endif

#include "base.h"
#include "text.h"
#if MOBULA_FOR_GPU
#include "gpu/report.h"
#endif

namespace mobula_ops::mobula_detail {

#ifdef MOBULA_LEAN
struct Failure : std::exception {
  MOBULA_COLD explicit Failure(const char* what) { text << what; }
  const char* what() const noexcept override { return text.c_str(); }
  Text text;
};
#else
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};
#endif

[[noreturn]] MOBULA_COLD inline void fail_on_host(const char* file, int line, const char* text) {
  throw Failure((Text() << file << ":" << line << ": " << text).c_str());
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
