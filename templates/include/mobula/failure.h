// The exception that becomes a KernelError.
#ifndef MOBULA_FAILURE_H_
#define MOBULA_FAILURE_H_

#include <stdexcept>
#include <string>

namespace mobula_ops::mobula_detail {

struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

[[noreturn]] __attribute__((noinline, cold)) inline void fail(const char* file, int line,
                                                              const char* text) {
  throw Failure(std::string(file) + ":" + std::to_string(line) + ": " + text);
}

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_FAILURE_H_
