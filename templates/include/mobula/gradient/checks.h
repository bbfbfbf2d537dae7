// How a printed kernel fails. A derived kernel begins by making the checks of its forward kernel.
#ifndef MOBULA_GRADIENT_CHECKS_H_
#define MOBULA_GRADIENT_CHECKS_H_

#include "../base.h"
#include "../check.h"
#include "../failure.h"

namespace mobula_ops::gradient {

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

}  // namespace mobula_ops::gradient

#endif  // MOBULA_GRADIENT_CHECKS_H_
