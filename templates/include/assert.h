// Makes a failing assert() raise KernelError instead of aborting Python. It shadows the system's
// header, and has no guard, because every inclusion of <cassert> defines the macro afresh.
#pragma GCC system_header
#include_next <assert.h>

// A GPU runtime's own headers come before ours, and keep the usual assert.
#if defined(MOBULA_FAILURE_H_) && !defined(NDEBUG)
#undef assert
#define assert(...) \
  ((__VA_ARGS__)    \
       ? void()     \
       : ::mobula_ops::mobula_detail::fail(__FILE__, __LINE__, "Assertion failed: " #__VA_ARGS__))
#endif
