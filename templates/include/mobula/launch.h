// Runs a kernel's body on a CPU, once for each member of a team.
#ifndef MOBULA_LAUNCH_H_
#define MOBULA_LAUNCH_H_

#include <cstdint>

#include "base.h"
#include "call_timer.h"
#include "float_mode.h"
#include "team.h"
#include "watchdog.h"

#if USING_OPENMP
#include <omp.h>
#endif

// Allows a short call to run the team's members one after another on the calling thread.
// _build/compiler.py sets it if the source cannot tell which thread of the system it is on.
#ifndef MOBULA_MAY_TAKE_TURNS
#define MOBULA_MAY_TAKE_TURNS 0
#endif

namespace mobula_ops::mobula_detail {

// The work of one member: a reference to a function object of any type.
class Member {
 public:
  template <typename Body>
  explicit Member(const Body* body)
      : body_(body), invoke_([](const void* own) { (*static_cast<const Body*>(own))(); }) {}

  void operator()() const { invoke_(body_); }

 private:
  const void* body_;
  void (*invoke_)(const void*);
};

class Launch {
 public:
  // The team has at most `size` members.
  Launch(Member member, int size) : member_(member), size_(size) {}

  // Runs the call, and throws the first failure among the members.
  void run(CallTimer& timer, CallShape shape) {
    static Watchdog<Launch> watchdog;
    // With one thread, stay out of the OpenMP runtime, which hangs in a forked child.
    if (!USING_OPENMP || size_ == 1) {
      run_member(0, 1);
    } else if (MOBULA_MAY_TAKE_TURNS && !library_has_barrier && timer.expects_short(shape) &&
               watchdog.watch(this)) {
      if (!take_turns()) timer.record(shape, false);
      if (!watchdog.release(this)) wait_for_rescuers(), timer.record_stall();
    } else {
      timer.record(shape, run_in_parallel() < CallTimer::kShortTicks);
    }
    team_.raise_failure();
  }

  // Gives a new thread to each member that has not started. The watchdog calls this.
  MOBULA_COLD void rescue() {
    for (int id = __atomic_load_n(&started_, __ATOMIC_RELAXED); id < size_; ++id) {
      __atomic_add_fetch(&rescuers_, 1, __ATOMIC_RELAXED);
      while (!start_thread(run_rescuer, this)) mobula_sleep_microseconds(1000);
    }
    __atomic_sub_fetch(&rescuers_, 1, __ATOMIC_RELEASE);
  }

 private:
  // Runs each member on its own thread, and returns the sum of their times.
  uint64_t run_in_parallel() {
    uint64_t total = 0;
#if USING_OPENMP
#pragma omp parallel num_threads(size_)
    {
      const FloatModeScope scope(mode_);
      const uint64_t start = ticks();
      // OpenMP may grant fewer threads than requested, and the team then shrinks.
      run_member(omp_get_thread_num(), omp_get_num_threads());
      __atomic_add_fetch(&total, ticks() - start, __ATOMIC_RELAXED);
    }
#endif
    return total;
  }

  // Runs the members one after another on the calling thread. Real threads could have run in that
  // same order, so no result changes. If the call turns out to be slow, OpenMP's threads share the
  // remaining members and this returns false.
  bool take_turns() {
    const uint64_t start = ticks();
    for (int done = 1; run_next_member(); ++done) {
      // Read the clock after 1, 2, 4, ... members, and at the end for a team of more than two.
      const bool checks_time = done < size_ ? (done & (done - 1)) == 0 : size_ > 2;
      if (checks_time && ticks() - start > 2 * CallTimer::kShortTicks) {
#if USING_OPENMP
#pragma omp parallel num_threads(done < size_ ? size_ - done : 1)
#endif
        run_remaining_members();
        return false;
      }
    }
    return true;
  }

  void run_remaining_members() {
    const FloatModeScope scope(mode_);
    while (run_next_member()) {
    }
  }

  // Returns false if every member has started.
  bool run_next_member() {
    if (__atomic_load_n(&started_, __ATOMIC_RELAXED) >= size_) return false;
    const int id = __atomic_fetch_add(&started_, 1, __ATOMIC_RELAXED);
    if (id < size_) run_member(id, size_);
    return id < size_;
  }

  static void* run_rescuer(void* argument) {
    Launch& launch = *static_cast<Launch*>(argument);
    launch.run_remaining_members();
    __atomic_sub_fetch(&launch.rescuers_, 1, __ATOMIC_RELEASE);
    return nullptr;
  }

  MOBULA_COLD void wait_for_rescuers() const {
    for (int64_t tries = 0; __atomic_load_n(&rescuers_, __ATOMIC_ACQUIRE) > 0;) back_off(++tries);
  }

  __attribute__((noinline)) void run_member(int id, int size) {
    Worker& self = worker();
    const Worker outer = self;
    self = Worker{&team_, id, size};
    try {
      member_();
    } catch (...) {
      team_.record_exception();
    }
    self = outer;
    if (library_has_barrier) team_.leave(size);
  }

  const Member member_;
  const int size_;
  const uint64_t mode_ = float_mode();
  Team team_;
  // How many members have started, in a call that takes turns.
  int started_ = 0;
  // The threads that are still at work on a rescue, counting the watchdog's own.
  int rescuers_ = 1;
};

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_LAUNCH_H_
