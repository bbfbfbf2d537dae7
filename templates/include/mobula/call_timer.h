// Predicts whether a kernel call will finish in less time than it takes to wake other threads.
// team.h runs such a call on the calling thread.
#ifndef MOBULA_CALL_TIMER_H_
#define MOBULA_CALL_TIMER_H_

#include <cstdint>
#include <type_traits>

namespace mobula_ops::mobula_detail {

// ticks() is a cheap clock, with about three ticks to a nanosecond.
#if defined(__x86_64__)
inline uint64_t ticks() { return __builtin_ia32_rdtsc(); }
// False if this thread flushes subnormals or has another rounding mode. Other threads may not share
// that mode, so running their work on this thread could change the results.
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

  // A hash table. Each element holds the low 28 bits of a hash, and then a 4-bit count.
  uint32_t streaks_[64] = {};
};

// Whether any code in this library can reach __syncthreads(). A use of __syncthreads() instantiates
// kNotesBarrier, whose initialiser sets the flag when the library is loaded.
inline bool library_has_barrier = false;
template <int>
inline const bool kNotesBarrier = (library_has_barrier = true);

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_CALL_TIMER_H_
