// CHECK and LOG.
#ifndef MOBULA_CHECK_H_
#define MOBULA_CHECK_H_

#include <type_traits>
#ifndef MOBULA_LEAN
#include <cstdio>
#include <sstream>
#endif

#include "base.h"
#include "failure.h"

namespace mobula_ops::mobula_detail {

#ifdef MOBULA_LEAN
// A lean build can print only text and numbers. Any other value fails to compile, and the build is
// then repeated with all the standard headers.
using Output = Text;
inline const char* text_of(const Output& out, Text&) { return out.c_str(); }
#else
using Output = std::ostringstream;
inline const char* text_of(const Output& out, Text& holder) {
  return (holder << out.str().c_str()).c_str();
}

template <typename T>
void show(Output& out, const T&, long) {
  out << "?";
}
#endif

template <typename T>
constexpr bool kShowsAsFloat =
    sizeof(std::conditional_t<std::is_class_v<T>, T, char>) == 2 && std::is_convertible_v<T, float>;

template <typename T>
auto show(Output& out, const T& value, int)
    -> decltype(void(out << std::conditional_t<kShowsAsFloat<T>, float, const T&>(value))) {
  if constexpr (std::is_integral_v<T>) {
    out << +value;  // An 8-bit integer is a number here, not a character.
  } else {
    out << std::conditional_t<kShowsAsFloat<T>, float, const T&>(value);
  }
}

// Numbers are passed by value, so that the caller's variable can stay in a register.
template <typename T>
using Passed = std::conditional_t<std::is_arithmetic_v<T>, T, const T&>;

class HostMessage {
 public:
  MOBULA_COLD HostMessage(const char* file, int line, const char* heading, bool)
      : file_(file), line_(line) {
    heading_ << heading;
  }
  MOBULA_COLD ~HostMessage() {}

  template <typename T>
  MOBULA_COLD void append(Passed<T> value) {
    if constexpr (kShowsAsFloat<T>) {
      body_ << float(value);  // NVIDIA's half converts to too many types to be printed as it is.
    } else {
      body_ << value;
    }
  }

  template <typename A, typename B>
  MOBULA_COLD void compare(Passed<A> a, Passed<B> b) {
    Output out;
    Text holder;
    out << " (", show(out, a, 0), out << " vs. ", show(out, b, 0);
    heading_ << text_of(out, holder) << ")";
  }

  [[noreturn]] MOBULA_COLD void raise() const { fail_on_host(file_, line_, text().c_str()); }

#ifndef MOBULA_LEAN
  MOBULA_COLD void print(bool is_warning) const {
    std::FILE* const stream = is_warning ? stderr : stdout;
    std::fprintf(stream, "%s\n", text().c_str());
    std::fflush(stream);
  }
#endif

 private:
  MOBULA_COLD Text text() const {
    Text holder;
    const char* const body = text_of(body_, holder);
    return Text() << heading_.c_str() << (heading_.empty() || !*body ? "" : ": ") << body;
  }

  const char* file_;
  int line_;
  Text heading_;
  Output body_;
};

// The value that a message prints for `value`. A formula's T overloads this.
template <typename T>
MOBULA_INLINE const T& mobula_shown(const T& value) {
  return value;
}

// The message of a CHECK or LOG. It forwards to HostMessage or gpu::Message, so that the same macro
// compiles on both sides.
class Message {
 public:
  MOBULA_NO_EXEC_CHECK
  MOBULA_INLINE Message(const char* file, int line, const char* heading, bool is_failure = true)
      : side_(file, line, heading, is_failure) {}
  MOBULA_NO_EXEC_CHECK
  MOBULA_INLINE ~Message() {}

  // Numbers are taken by value, because GPU code cannot refer to a constant in host memory.
  template <typename T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  MOBULA_INLINE Message& operator<<(T value) {
    return mobula_add(value);
  }
  template <typename T, std::enable_if_t<!std::is_arithmetic_v<T>, int> = 0>
  MOBULA_INLINE Message& operator<<(const T& value) {
    return mobula_add(mobula_shown(value));
  }

  MOBULA_NO_EXEC_CHECK
  template <typename T>
  MOBULA_INLINE Message& mobula_add(const T& value) {
    side_.template append<T>(value);
    return *this;
  }

#ifndef MOBULA_LEAN
  using Manipulator = std::ostream& (*)(std::ostream&);
  MOBULA_INLINE Message& operator<<(Manipulator manipulator) { return mobula_add(manipulator); }
  MOBULA_NO_EXEC_CHECK
  MOBULA_INLINE void print(bool is_warning) const { side_.print(is_warning); }
#endif

  MOBULA_NO_EXEC_CHECK
  template <typename A, typename B>
  MOBULA_INLINE Message& mobula_values(const A& a, const B& b) {
    using ShownA = std::remove_cv_t<std::remove_reference_t<decltype(mobula_shown(a))>>;
    using ShownB = std::remove_cv_t<std::remove_reference_t<decltype(mobula_shown(b))>>;
    side_.template compare<ShownA, ShownB>(mobula_shown(a), mobula_shown(b));
    return *this;
  }

  MOBULA_NO_EXEC_CHECK
  [[noreturn]] MOBULA_INLINE void raise() const { side_.raise(); }

 private:
#if MOBULA_ON_GPU
  gpu::Message side_;
#else
  HostMessage side_;
#endif
};

// `&` binds less tightly than `<<`, so Raise and Print act once the message is complete. Acting in
// a destructor instead would end the process if evaluating a part of the message threw.
struct Raise {
  [[noreturn]] MOBULA_INLINE void operator&(const Message& message) const { message.raise(); }
};
#ifndef MOBULA_LEAN
struct Print {
  bool is_warning;
  MOBULA_INLINE void operator&(const Message& message) const { message.print(is_warning); }
};
#endif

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
