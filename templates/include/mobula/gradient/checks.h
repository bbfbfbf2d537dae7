// A derived kernel begins by making the checks of its forward kernel.
#ifndef MOBULA_GRADIENT_CHECKS_H_
#define MOBULA_GRADIENT_CHECKS_H_

#include "../base.h"
#include "../failure.h"

namespace mobula_ops::gradient {

// The file and the line are those of the forward kernel's check.
[[noreturn]] MOBULA_INLINE void fail_check(const char* file, int line) {
  mobula_detail::fail(file, line, "Check failed. Call the forward pass alone to see its message.");
}

}  // namespace mobula_ops::gradient

#endif  // MOBULA_GRADIENT_CHECKS_H_
