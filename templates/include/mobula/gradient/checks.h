// How a printed kernel checks its indices and its arithmetic, and how it fails.
#ifndef MOBULA_GRADIENT_CHECKS_H_
#define MOBULA_GRADIENT_CHECKS_H_

#include <cstdint>
#include <limits>
#include <type_traits>

#include "../base.h"
#include "../check.h"
#include "../failure.h"
#include "reports.h"

namespace mobula_ops::gradient {

// No process can address more bytes than this. analysis/integers.py relies on the same number.
constexpr int64_t kLongestArray = int64_t(1) << 47;

// The file and the line are those of the author's check. The parts are strings and numbers. On a
// CPU, building the message in the caller's loop would keep that from being vectorised.
template <typename... Parts>
#if MOBULA_FOR_GPU
[[noreturn]] MOBULA_INLINE
#else
[[noreturn]] MOBULA_COLD
#endif
    void fail_check(const char* file, int line, const char* first, Parts... parts) {
  mobula_detail::Message message(file, line, "");
  ((message << first) << ... << parts).raise();
}

// This is for a check whose message a derived kernel cannot repeat.
[[noreturn]] MOBULA_INLINE void fail_check(const char* file, int line) {
  mobula_detail::fail(file, line, "Check failed. Call the forward pass alone to see its message.");
}

// Each function below takes the place of the author's line. `subject` names the array.
MOBULA_INLINE int64_t checked_index(int64_t index, int64_t length, const char* subject,
                                    const char* file, int line) {
  if (uint64_t(index) >= uint64_t(length)) report_index(index, length, subject, file, line), stop();
  return index;
}

MOBULA_INLINE void checked_pointer(bool exists, const char* subject, const char* file, int line) {
  if (!exists) report(subject, " is used, but it is null.", file, line), stop();
}

// A GPU has no built-in test for overflow, so it does the arithmetic in a wider type.
#if MOBULA_FOR_GPU
__extension__ template <typename T>
using Wider = std::conditional_t<(sizeof(T) < 8), int64_t, __int128>;
#define MOBULA_OVERFLOWS(name, symbol) (Wider<T>(a) symbol b != T(Wider<T>(a) symbol b))
#else
#define MOBULA_OVERFLOWS(name, symbol) __builtin_##name##_overflow(a, b, &unused)
#endif

// The result is plain arithmetic, which the C++ compiler can still reason about.
#define MOBULA_CHECKED(function, name, symbol)                               \
  template <typename T>                                                      \
  MOBULA_INLINE T function(T a, T b, const char* file, int line) {           \
    [[maybe_unused]] T unused;                                               \
    if (MOBULA_OVERFLOWS(name, symbol))                                      \
      report_overflow(a, " " #symbol " ", b, sizeof(T), file, line), stop(); \
    return a symbol b;                                                       \
  }
MOBULA_CHECKED(checked_sum, add, +)
MOBULA_CHECKED(checked_difference, sub, -)
MOBULA_CHECKED(checked_product, mul, *)
#undef MOBULA_CHECKED
#undef MOBULA_OVERFLOWS

template <typename T>
MOBULA_INLINE T checked_negative(T a, const char* file, int line) {
  return checked_difference(T(0), a, file, line);
}

// Dividing the lowest integer by -1 overflows, and a processor may treat that as it does zero.
template <typename T>
MOBULA_INLINE T checked_quotient(T a, T b, const char* file, int line) {
  if (b == 0) report("an integer", " is divided by zero.", file, line), stop();
  return std::is_signed_v<T> && b == T(-1) ? checked_product(a, b, file, line) : a / b;
}
template <typename T>
MOBULA_INLINE T checked_remainder(T a, T b, const char* file, int line) {
  return a - checked_quotient(a, b, file, line) * b;
}

// This is for the end of a loop, which is not negative.
template <typename Counter, typename T>
MOBULA_INLINE Counter checked_cast(T end, const char* file, int line) {
  if (uint64_t(end) > uint64_t(std::numeric_limits<Counter>::max())) {
    report("this loop's end", " does not fit the type of its counter. Use int64_t.", file, line),
        stop();
  }
  return Counter(end);
}

// Chooses between the two versions of a loop.
MOBULA_INLINE bool needs_no_checks(bool condition) { return __builtin_expect(condition, 1); }

// This is for a loop inside a parallel one. A GPU's thread runs few of its iterations, and has no
// registers to spare for the test.
MOBULA_INLINE bool inner_needs_no_checks(bool condition) {
  return !MOBULA_ON_GPU && needs_no_checks(condition);
}

// A whole number, or NaN if it is so large that a sum of such numbers might be rounded.
MOBULA_INLINE double exact(double x) {
  return -kLongestArray <= x && x <= kLongestArray ? x : __builtin_nan("");
}

// The same for any number, which is first rounded towards zero.
MOBULA_INLINE double whole(double x) { return exact(x) == x ? double(int64_t(x)) : exact(x); }

}  // namespace mobula_ops::gradient

#endif  // MOBULA_GRADIENT_CHECKS_H_
