// Makes a failing assert() raise KernelError instead of aborting Python. This file shadows the
// system's header. It has no include guard, because every inclusion of <cassert> redefines the
// macro.
#pragma GCC system_header
#include_next <assert.h>

// A GPU runtime's headers are included before failure.h, and keep the standard assert.
#if defined(MOBULA_FAILURE_H_) && !defined(NDEBUG)
#undef assert
#define assert(...) \
  ((__VA_ARGS__)    \
       ? void()     \
       : ::mobula_ops::mobula_detail::fail(__FILE__, __LINE__, "Assertion failed: " #__VA_ARGS__))
#endif
