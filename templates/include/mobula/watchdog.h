// A thread that notices when a call which was expected to be short does not return.
//
// launch.h runs the members of a short call one after another on the calling thread. If one member
// then waits for a later one, in whatever way, nothing on that thread can end the wait. The
// watchdog can: it gives the remaining members threads of their own.
#ifndef MOBULA_WATCHDOG_H_
#define MOBULA_WATCHDOG_H_

#include <cstdint>

#include "system.h"

namespace mobula_ops::mobula_detail {

// Watches one call at a time. If that call stalls, the watchdog's thread calls its `rescue()`. The
// thread starts when it is needed, and ends after a second without calls.
template <typename Watched>
class Watchdog {
 public:
  // Returns false if the call cannot be watched, as when another one is being watched.
  bool watch(Watched* call) {
    if (!replace(nullptr, call)) return false;
    __atomic_store_n(&calls_, calls() + 1, __ATOMIC_RELAXED);
    if (__atomic_load_n(&is_running_, __ATOMIC_SEQ_CST) || set_running(true)) return true;
    if (start_thread(patrol, this)) return true;
    set_running(false);
    return !release(call);
  }

  // Stops watching the call. Returns false if its rescue has begun.
  bool release(Watched* call) { return replace(call, nullptr); }

 private:
  static constexpr unsigned kPeriodMicroseconds = 10000;
  static constexpr int kMostIdlePeriods = 100;

  static void* patrol(void* argument) {
    Watchdog& self = *static_cast<Watchdog*>(argument);
    for (int idle_periods = 0; idle_periods < kMostIdlePeriods || !self.retire();) {
      const uint64_t before = self.calls();
      mobula_sleep_microseconds(kPeriodMicroseconds);
      idle_periods = self.calls() == before ? idle_periods + 1 : 0;
      if (idle_periods == 0) continue;
      if (Watched* const stalled = __atomic_exchange_n(&self.call_, nullptr, __ATOMIC_SEQ_CST)) {
        stalled->rescue();
      }
    }
    return nullptr;
  }

  // Whether the thread may end. It may not if a call has just come, and counts on this thread.
  bool retire() {
    set_running(false);
    return __atomic_load_n(&call_, __ATOMIC_SEQ_CST) == nullptr || set_running(true);
  }

  bool replace(Watched* expected, Watched* call) {
    return __atomic_compare_exchange_n(&call_, &expected, call, false, __ATOMIC_SEQ_CST,
                                       __ATOMIC_SEQ_CST);
  }
  // Returns the earlier value.
  bool set_running(bool value) {
    return __atomic_exchange_n(&is_running_, value, __ATOMIC_SEQ_CST);
  }
  uint64_t calls() const { return __atomic_load_n(&calls_, __ATOMIC_RELAXED); }

  Watched* call_ = nullptr;
  uint64_t calls_ = 0;
  bool is_running_ = false;
};

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_WATCHDOG_H_
