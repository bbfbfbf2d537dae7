// Makes a failing assert() raise KernelError instead of aborting Python. It shadows the system's
// header, and has no guard, because every inclusion of <cassert> defines the macro afresh.
#pragma GCC system_header
#include_next <assert.h>

#if defined(__cplusplus) && !defined(NDEBUG)
extern "C++" {
#include "mobula/failure.h"
}
#undef assert
#define assert(...) \
  ((__VA_ARGS__)    \
       ? void()     \
       : ::mobula_ops::mobula_detail::fail(__FILE__, __LINE__, "Assertion failed: " #__VA_ARGS__))
#endif
