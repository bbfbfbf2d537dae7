// Remembers which calls of a kernel are over sooner than other threads could be woken.
#ifndef MOBULA_CALL_TIMER_H_
#define MOBULA_CALL_TIMER_H_

#include <cstdint>
#include <type_traits>

namespace mobula_ops::mobula_detail {

// There are about three ticks to a nanosecond.
#if defined(__x86_64__)
inline uint64_t ticks() { return __builtin_ia32_rdtsc(); }
// Not if this thread alone has been told to flush subnormals, or to round another way.
inline bool has_default_fp_mode() { return (__builtin_ia32_stmxcsr() & 0xE040) == 0; }
#else
inline bool has_default_fp_mode() { return true; }
extern "C" int mobula_read_clock(int, long*) __asm__("clock_gettime");
inline uint64_t ticks() {
  long time[2];
  mobula_read_clock(1, time);
  return 3 * (uint64_t(time[0]) * 1000000000 + time[1]);
}
#endif

// A call's numbers and lengths, each to within a factor of two. Like calls take a like time.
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

// How many like calls in a row have been brief. Threads may race on it, since it is only a hint.
class CallTimer {
 public:
  // The work of all threads together, in ticks.
  static constexpr uint64_t kShortTicks = 24000;

  bool expects_short(CallShape shape) const { return streak(shape) == kStreakNeeded; }

  void record(CallShape shape, bool was_short) {
    const uint32_t next = was_short ? streak(shape) + !expects_short(shape) : 0;
    __atomic_store_n(&streaks_[shape.hash >> 26], shape.hash << 4 | next, __ATOMIC_RELAXED);
  }

 private:
  static constexpr uint32_t kStreakNeeded = 8;

  uint32_t streak(CallShape shape) const {
    const uint32_t found = __atomic_load_n(&streaks_[shape.hash >> 26], __ATOMIC_RELAXED);
    return (found ^ shape.hash << 4) < 16 ? found % 16 : 0;
  }

  uint32_t streaks_[64] = {};
};

// Whether anything in this library can reach __syncthreads(). Using it instantiates the second.
inline bool library_has_barrier = false;
template <int>
inline const bool kNotesBarrier = (library_has_barrier = true);

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_CALL_TIMER_H_
