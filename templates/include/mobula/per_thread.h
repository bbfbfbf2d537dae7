// per_thread<T>() is the calling thread's own T. Our headers use it in place of thread_local.
#ifndef MOBULA_PER_THREAD_H_
#define MOBULA_PER_THREAD_H_

namespace mobula_ops::mobula_detail {

// clang++ keeps values in AVX-512's extra registers while it looks up a thread_local variable, but
// the C library's lookup may overwrite them. Across an ordinary call, it saves them.
template <typename T>
#ifdef __clang__
__attribute__((noinline, const, no_sanitize("thread")))
#else
__attribute__((always_inline))
#endif
inline T& per_thread() {
  static thread_local T value{};
  return value;
}

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_PER_THREAD_H_
