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

class Message {
 public:
  MOBULA_COLD Message(const char* file, int line, const char* heading = "", const char* values = "")
      : file_(file), line_(line), heading_(std::string(heading) + values) {}
  MOBULA_COLD ~Message() {}

  template <typename T>
  MOBULA_INLINE Message& operator<<(const T& value) {
    // A number goes by value, so that the caller's variable can stay in a register.
    return append<std::conditional_t<std::is_arithmetic_v<T>, T, const T&>>(value);
  }
  Message& operator<<(std::ostream& (*manipulator)(std::ostream&)) { return append(manipulator); }

  [[noreturn]] MOBULA_COLD void raise() const { fail(file_, line_, text().c_str()); }

  MOBULA_COLD void print(std::FILE* stream) const {
    std::fprintf(stream, "%s\n", text().c_str());
    std::fflush(stream);
  }

 private:
  template <typename T>
  MOBULA_COLD Message& append(T value) {
    body_ << value;
    return *this;
  }

  std::string text() const {
    const std::string body = body_.str();
    return heading_ + (heading_.empty() || body.empty() ? "" : ": ") + body;
  }

  const char* file_;
  int line_;
  std::string heading_;
  std::ostringstream body_;
};

// `&` binds less tightly than `<<`, so these act once the whole message is there. Acting in a
// destructor instead would end the process if a value in the message threw.
struct Raise {
  [[noreturn]] void operator&(const Message& message) const { message.raise(); }
};
struct Print {
  std::FILE* stream;
  void operator&(const Message& message) const { message.print(stream); }
};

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

template <typename A, typename B>
MOBULA_COLD __attribute__((returns_nonnull)) const char* show_both(A a, B b) {
  static thread_local std::string text;
  std::ostringstream out;
  out << " (";
  show(out, a, 0);
  out << " vs. ";
  show(out, b, 0);
  out << ")";
  text = out.str();
  return text.c_str();
}

// Null if `holds(a, b)`, else the two values in words.
template <typename A, typename B, typename Holds>
MOBULA_INLINE const char* violation(const A& a, const B& b, Holds holds) {
  if (__builtin_expect(holds(a, b), 1)) return nullptr;
  return show_both<std::conditional_t<std::is_arithmetic_v<A>, A, const A&>,
                   std::conditional_t<std::is_arithmetic_v<B>, B, const B&>>(a, b);
}

}  // namespace mobula_ops::mobula_detail

#define MOBULA_MESSAGE(...) ::mobula_ops::mobula_detail::Message(__FILE__, __LINE__, __VA_ARGS__)

// `while`, unlike `if`, cannot capture an `else` that follows the check.
#define CHECK(...)                            \
  while (__builtin_expect(!(__VA_ARGS__), 0)) \
  ::mobula_ops::mobula_detail::Raise{} & MOBULA_MESSAGE("Check failed: " #__VA_ARGS__)

#define MOBULA_CHECK_THAT(a, op, b)                                                            \
  while (const char* mobula_values = ::mobula_ops::mobula_detail::violation(                   \
             (a), (b),                                                                         \
             [](const auto& mobula_a, const auto& mobula_b) { return mobula_a op mobula_b; })) \
  ::mobula_ops::mobula_detail::Raise{} &                                                       \
      MOBULA_MESSAGE("Check failed: " #a " " #op " " #b, mobula_values)

#define CHECK_EQ(a, b) MOBULA_CHECK_THAT(a, ==, b)
#define CHECK_NE(a, b) MOBULA_CHECK_THAT(a, !=, b)
#define CHECK_LT(a, b) MOBULA_CHECK_THAT(a, <, b)
#define CHECK_LE(a, b) MOBULA_CHECK_THAT(a, <=, b)
#define CHECK_GT(a, b) MOBULA_CHECK_THAT(a, >, b)
#define CHECK_GE(a, b) MOBULA_CHECK_THAT(a, >=, b)

#define LOG(level) MOBULA_LOG_##level
#define MOBULA_LOG_INFO ::mobula_ops::mobula_detail::Print{stdout} & MOBULA_MESSAGE("")
#define MOBULA_LOG_WARNING ::mobula_ops::mobula_detail::Print{stderr} & MOBULA_MESSAGE("Warning")
#define MOBULA_LOG_FATAL ::mobula_ops::mobula_detail::Raise{} & MOBULA_MESSAGE("")

#endif  // MOBULA_CHECK_H_
