// The few functions of the C library that a team needs. They are declared here under names of our
// own, because <unistd.h> would take names such as `read` and `sync` from every source.
#ifndef MOBULA_SYSTEM_H_
#define MOBULA_SYSTEM_H_

#include <cstdint>

namespace mobula_ops::mobula_detail {

extern "C" int mobula_sleep_microseconds(unsigned) __asm__("usleep");
extern "C" int mobula_yield() __asm__("sched_yield");

// Pauses a thread that is waiting for another, for longer the more often it has tried.
inline void back_off(int64_t tries) {
  if (tries > 4000) {
    mobula_sleep_microseconds(50);
  } else if (tries > 200) {
    mobula_yield();
  } else {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }
}

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_SYSTEM_H_
