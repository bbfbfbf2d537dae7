// The few functions of the C library that a team needs. They are declared here under names of our
// own, because <unistd.h> would take names such as `read` and `sync` from every source.
#ifndef MOBULA_SYSTEM_H_
#define MOBULA_SYSTEM_H_

#include <cstdint>

namespace mobula_ops::mobula_detail {

extern "C" int mobula_sleep_microseconds(unsigned) __asm__("usleep");
extern "C" int mobula_yield() __asm__("sched_yield");
extern "C" int mobula_create_thread(uintptr_t*, const void*, void* (*)(void*),
                                    void*) __asm__("pthread_create");
extern "C" int mobula_detach_thread(uintptr_t) __asm__("pthread_detach");

// Runs function(argument) on a new thread. Returns false if the system refuses to start one.
inline bool start_thread(void* (*function)(void*), void* argument) {
  uintptr_t thread;
  if (mobula_create_thread(&thread, nullptr, function, argument) != 0) return false;
  mobula_detach_thread(thread);
  return true;
}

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
