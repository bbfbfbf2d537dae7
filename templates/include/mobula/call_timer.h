// Predicts whether a kernel call will finish in less time than it takes to wake other threads.
// launch.h runs such a call on the calling thread.
#ifndef MOBULA_CALL_TIMER_H_
#define MOBULA_CALL_TIMER_H_

#include <cstdint>
#include <type_traits>

namespace mobula_ops::mobula_detail {

// ticks() is a cheap clock, with about three ticks to a nanosecond.
#if defined(__x86_64__)
inline uint64_t ticks() { return __builtin_ia32_rdtsc(); }
#else
extern "C" int mobula_read_clock(int, long*) __asm__("clock_gettime");
inline uint64_t ticks() {
  long time[2];
  mobula_read_clock(1, time);
  return 3 * (uint64_t(time[0]) * 1000000000 + time[1]);
}
#endif

// A hash of a call's scalar arguments and View dimensions, each reduced to its power of two. Calls
// with the same CallShape are expected to take a similar time.
struct CallShape {
  uint32_t hash = 0;

  template <typename T>
  void add(T number) {
    uint64_t bits;
    __builtin_memcpy(&bits, &number, sizeof bits);
    const uint32_t order = std::is_integral_v<T> ? __builtin_clzll(bits | 1) : bits >> 52;
    hash = (hash + order + 1) * 2654435761u;
  }
};

// Counts, for each CallShape of one kernel, how many calls in a row have been short. Threads may
// race on the counts, which is harmless because they are only a hint.
class CallTimer {
 public:
  // A call is short if the time of all its threads adds up to less than this.
  static constexpr uint64_t kShortTicks = 24000;

  bool expects_short(CallShape shape) const {
    return streak(shape) == kStreakNeeded && calls_to_distrust() == 0;
  }

  void record(CallShape shape, bool was_short) {
    const uint32_t last = streak(shape), next = was_short ? last + (last < kStreakNeeded) : 0;
    __atomic_store_n(&streaks_[shape.hash >> 26], shape.hash << 4 | next, __ATOMIC_RELAXED);
    if (const uint32_t left = calls_to_distrust()) distrust(left - 1);
  }

  // A call that the watchdog had to rescue has lost 10 ms or more. So many calls then get real
  // threads that such losses stay a small part of the kernel's time.
  void record_stall() { distrust(100000); }

 private:
  static constexpr uint32_t kStreakNeeded = 8;

  uint32_t streak(CallShape shape) const {
    const uint32_t found = __atomic_load_n(&streaks_[shape.hash >> 26], __ATOMIC_RELAXED);
    return (found ^ shape.hash << 4) < 16 ? found % 16 : 0;
  }

  uint32_t calls_to_distrust() const { return __atomic_load_n(&distrusted_, __ATOMIC_RELAXED); }
  void distrust(uint32_t calls) { __atomic_store_n(&distrusted_, calls, __ATOMIC_RELAXED); }

  uint32_t distrusted_ = 0;
  // A hash table. Each element holds the low 28 bits of a hash, and then a 4-bit count.
  uint32_t streaks_[64] = {};
};

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_CALL_TIMER_H_
