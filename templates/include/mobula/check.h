// CHECK and LOG.
#ifndef MOBULA_CHECK_H_
#define MOBULA_CHECK_H_

#include <cstdio>
#include <sstream>
#include <type_traits>

#include "base.h"
#include "failure.h"

// Keeps the code that words a failure out of the loop that checks for it.
#define MOBULA_COLD __attribute__((noinline, cold))

namespace mobula_ops::mobula_detail {

template <typename T>
auto show(std::ostream& out, const T& value, int) -> decltype(void(out << value)) {
  if constexpr (std::is_integral_v<T>) {
    out << +value;  // An 8-bit integer is a number here, not a character.
  } else {
    out << value;
  }
}
template <typename T>
void show(std::ostream& out, const T&, long) {
  out << "?";
}

// A number goes by value, so that the caller's variable can stay in a register.
template <typename T>
using Passed = std::conditional_t<std::is_arithmetic_v<T>, T, const T&>;

class HostMessage {
 public:
  MOBULA_COLD HostMessage(const char* file, int line, const char* heading, bool)
      : file_(file), line_(line), heading_(heading) {}
  MOBULA_COLD ~HostMessage() {}

  template <typename T>
  MOBULA_COLD void append(Passed<T> value) {
    if constexpr (sizeof(T) == 2 && std::is_class_v<T> && std::is_convertible_v<T, float>) {
      body_ << float(value);  // NVIDIA's half converts to too many types to be printed as it is.
    } else {
      body_ << value;
    }
  }

  template <typename A, typename B>
  MOBULA_COLD void compare(Passed<A> a, Passed<B> b) {
    std::ostringstream out;
    show(out << " (", a, 0);
    show(out << " vs. ", b, 0);
    heading_ += out.str() + ")";
  }

  [[noreturn]] MOBULA_COLD void raise() const { fail_on_host(file_, line_, text().c_str()); }

  MOBULA_COLD void print(bool is_warning) const {
    std::FILE* const stream = is_warning ? stderr : stdout;
    std::fprintf(stream, "%s\n", text().c_str());
    std::fflush(stream);
  }

 private:
  std::string text() const {
    const std::string body = body_.str();
    return heading_ + (heading_.empty() || body.empty() ? "" : ": ") + body;
  }

  const char* file_;
  int line_;
  std::string heading_;
  std::ostringstream body_;
};

// A type that stands for a number overloads this.
template <typename T>
MOBULA_INLINE const T& mobula_shown(const T& value) {
  return value;
}

// Code for the host and for a GPU can both name this, and each gets its own side's message.
class Message {
 public:
  MOBULA_EITHER_SIDE
  MOBULA_INLINE Message(const char* file, int line, const char* heading, bool is_failure = true)
      : side_(file, line, heading, is_failure) {}
  MOBULA_EITHER_SIDE
  MOBULA_INLINE ~Message() {}

  // By value, because a GPU cannot refer to a constant that lives on the host.
  template <typename T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  MOBULA_INLINE Message& operator<<(T value) {
    return mobula_add(value);
  }
  template <typename T, std::enable_if_t<!std::is_arithmetic_v<T>, int> = 0>
  MOBULA_INLINE Message& operator<<(const T& value) {
    return mobula_add(mobula_shown(value));
  }

  MOBULA_EITHER_SIDE
  template <typename T>
  MOBULA_INLINE Message& mobula_add(const T& value) {
    side_.template append<T>(value);
    return *this;
  }

  using Manipulator = std::ostream& (*)(std::ostream&);
  MOBULA_INLINE Message& operator<<(Manipulator manipulator) { return mobula_add(manipulator); }

  MOBULA_EITHER_SIDE
  template <typename A, typename B>
  MOBULA_INLINE Message& mobula_values(const A& a, const B& b) {
    using ShownA = std::remove_cv_t<std::remove_reference_t<decltype(mobula_shown(a))>>;
    using ShownB = std::remove_cv_t<std::remove_reference_t<decltype(mobula_shown(b))>>;
    side_.template compare<ShownA, ShownB>(mobula_shown(a), mobula_shown(b));
    return *this;
  }

  MOBULA_EITHER_SIDE
  [[noreturn]] MOBULA_INLINE void raise() const { side_.raise(); }
  MOBULA_EITHER_SIDE
  MOBULA_INLINE void print(bool is_warning) const { side_.print(is_warning); }

 private:
#if MOBULA_ON_GPU
  gpu::Message side_;
#else
  HostMessage side_;
#endif
};

// `&` binds less tightly than `<<`, so these act once the whole message is there. Acting in a
// destructor instead would end the process if a value in the message threw.
struct Raise {
  [[noreturn]] MOBULA_INLINE void operator&(const Message& message) const { message.raise(); }
};
struct Print {
  bool is_warning;
  MOBULA_INLINE void operator&(const Message& message) const { message.print(is_warning); }
};

}  // namespace mobula_ops::mobula_detail

#define MOBULA_MESSAGE(...) ::mobula_ops::mobula_detail::Message(__FILE__, __LINE__, __VA_ARGS__)
#define MOBULA_RAISE(heading) ::mobula_ops::mobula_detail::Raise{} & MOBULA_MESSAGE(heading)

// `while`, unlike `if`, cannot capture an `else` that follows the check.
#define CHECK(...) \
  while (__builtin_expect(!(__VA_ARGS__), 0)) MOBULA_RAISE("Check failed: " #__VA_ARGS__)

// Each side is evaluated once. The `switch` keeps compilers from warning of a dangling `else`.
#define MOBULA_CHECK_THAT(a, op, b)                                             \
  switch (const auto mobula_a = (a); 0)                                         \
  default:                                                                      \
    if (const auto mobula_b = (b); __builtin_expect(mobula_a op mobula_b, 1)) { \
    } else                                                                      \
      MOBULA_RAISE("Check failed: " #a " " #op " " #b).mobula_values(mobula_a, mobula_b)

#define CHECK_EQ(a, b) MOBULA_CHECK_THAT(a, ==, b)
#define CHECK_NE(a, b) MOBULA_CHECK_THAT(a, !=, b)
#define CHECK_LT(a, b) MOBULA_CHECK_THAT(a, <, b)
#define CHECK_LE(a, b) MOBULA_CHECK_THAT(a, <=, b)
#define CHECK_GT(a, b) MOBULA_CHECK_THAT(a, >, b)
#define CHECK_GE(a, b) MOBULA_CHECK_THAT(a, >=, b)

#define LOG(level) MOBULA_LOG_##level
#define MOBULA_LOG_INFO ::mobula_ops::mobula_detail::Print{false} & MOBULA_MESSAGE("", false)
#define MOBULA_LOG_WARNING \
  ::mobula_ops::mobula_detail::Print{true} & MOBULA_MESSAGE("Warning", false)
#define MOBULA_LOG_FATAL MOBULA_RAISE("")

#endif  // MOBULA_CHECK_H_
