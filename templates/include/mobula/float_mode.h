// A thread's floating-point mode: how it rounds, and whether it flushes subnormals to zero.
#ifndef MOBULA_FLOAT_MODE_H_
#define MOBULA_FLOAT_MODE_H_

#include <cstdint>

namespace mobula_ops::mobula_detail {

#if defined(__x86_64__)
inline uint64_t float_mode() { return __builtin_ia32_stmxcsr(); }
inline void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(unsigned(mode)); }
#elif defined(__aarch64__)
inline uint64_t float_mode() {
  uint64_t mode;
  __asm__ __volatile__("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(uint64_t mode) { __asm__ __volatile__("msr fpcr, %0" : : "r"(mode)); }
#else
inline uint64_t float_mode() { return 0; }
inline void set_float_mode(uint64_t) {}
#endif

// Puts this thread in another thread's mode for as long as it lives. JAX and PyTorch change the
// mode of the calling thread alone, and results would otherwise depend on the number of threads.
class FloatModeScope {
 public:
  explicit FloatModeScope(uint64_t mode) : own_(float_mode()) { set_float_mode(mode); }
  ~FloatModeScope() { set_float_mode(own_); }

 private:
  uint64_t own_;
};

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_FLOAT_MODE_H_
