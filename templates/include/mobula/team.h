// Runs one kernel call on a team of threads, with a barrier and a record of the first failure.
#ifndef MOBULA_TEAM_H_
#define MOBULA_TEAM_H_

#include <cxxabi.h>

#include <cstdint>
#include <typeinfo>

#include "base.h"
#include "call_timer.h"
#include "failure.h"

#if USING_OPENMP
#include <omp.h>
#endif

// Allows a short call to run the team's members one after another on the calling thread.
// _build/prelude.py sets it if the source has no locks, atomics or other means of its own to make
// one thread wait for another.
#ifndef MOBULA_MAY_TAKE_TURNS
#define MOBULA_MAY_TAKE_TURNS 0
#endif

namespace mobula_ops::mobula_detail {

// Declared here because <unistd.h> would take names such as `read` and `sync` from every source.
extern "C" int mobula_sleep_microseconds(unsigned) __asm__("usleep");
extern "C" int mobula_yield() __asm__("sched_yield");

// Appends to `text` a description of the exception that is being handled.
MOBULA_COLD inline void describe_exception(Text& text) {
  Text what;
  try {
    throw;
  } catch (const Failure& failure) {
    text << failure.what();
    return;
  } catch (const std::exception& error) {
    what << ": " << error.what();
#ifndef MOBULA_LEAN
  } catch (const std::string& thrown) {
    what << ": " << thrown.c_str();
#endif
  } catch (const char* thrown) {
    what << ": " << thrown;
  } catch (...) {
  }
  const std::type_info* type = abi::__cxa_current_exception_type();
  char* name = type ? abi::__cxa_demangle(type->name(), nullptr, nullptr, nullptr) : nullptr;
  text << "C++ exception " << name << what.c_str();
  __builtin_free(name);
}

// The state that a call's threads share. It has its own barrier, because OpenMP's would wait for
// ever for a thread that has failed or returned.
class Team {
 public:
  // Thrown at a barrier to unwind this thread after another thread has failed.
  struct Cancelled {};

  void wait(int size) {
    const uint64_t round = arrive(size, kOneWaiting) / kOneRound;
    for (int64_t tries = 0; __atomic_load_n(&state_, __ATOMIC_ACQUIRE) / kOneRound == round;) {
      back_off(++tries);
    }
    if (__atomic_load_n(&failed_, __ATOMIC_RELAXED)) throw Cancelled{};
  }

  // A thread that has left counts as present at every later barrier.
  void leave(int size) { arrive(size, kOneLeft); }

  void record_exception() {
    if (!__atomic_exchange_n(&failed_, true, __ATOMIC_RELAXED)) describe_exception(failure_);
  }

  void raise_failure() const {
    if (failed_) throw Failure(failure_.c_str());
  }

 private:
  // Three counters share one word: the threads that are waiting, the threads that have left, and
  // the barriers completed. One atomic addition can then both arrive and see who else has arrived.
  static constexpr uint64_t kOneWaiting = 1, kOneLeft = 1 << 16, kOneRound = uint64_t{1} << 32;

  uint64_t arrive(int size, uint64_t step) {
    const uint64_t state = __atomic_add_fetch(&state_, step, __ATOMIC_ACQ_REL);
    const uint64_t waiting = state % kOneLeft, left = state % kOneRound / kOneLeft;
    if (waiting > 0 && waiting + left == uint64_t(size)) {
      __atomic_add_fetch(&state_, kOneRound - waiting, __ATOMIC_RELEASE);
    }
    return state;
  }

  static void back_off(int64_t tries) {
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

  uint64_t state_ = 0;
  bool failed_ = false;
  Text failure_;
};

// The current thread's position in its team. Outside a kernel, a thread is a team of one.
struct Worker {
  Team* team = nullptr;
  int id = 0;
  int size = 1;
  // The count of the parfor that this thread is inside, or -1.
  int64_t loop_count = -1;
};
inline thread_local Worker worker;

// Runs a kernel's body once for each member of a team.
class Launch {
 public:
  template <typename Body>
  explicit Launch(const Body& body)
      : body_(&body), invoke_([](const void* own) { (*static_cast<const Body*>(own))(); }) {}

  // Runs the call on a team of at most `size` members, and throws the first failure among them.
  void run(int size, CallTimer& timer, CallShape shape) {
    // With one thread, stay out of the OpenMP runtime, which hangs in a forked child.
    if (!USING_OPENMP || size == 1) {
      run_member(0, 1);
    } else if (MOBULA_MAY_TAKE_TURNS && !library_has_barrier && timer.expects_short(shape) &&
               has_default_fp_mode()) {
      if (!take_turns(size)) timer.record(shape, false);
    } else {
      timer.record(shape, run_in_parallel(0, size) < CallTimer::kShortTicks);
    }
    team_.raise_failure();
  }

 private:
  // Runs the members one after another on the calling thread. Real threads could have run in that
  // same order, so no result changes. If the call turns out to be slow, the remaining members get
  // real threads and this returns false.
  bool take_turns(int size) {
    const uint64_t start = ticks();
    for (int done = 1; done <= size; ++done) {
      run_member(done - 1, size);
      // Read the clock after 1, 2, 4, ... members, and at the end for a team of more than two.
      const bool checks_time = done < size ? (done & (done - 1)) == 0 : size > 2;
      if (checks_time && ticks() - start > 2 * CallTimer::kShortTicks) {
        if (done < size) run_in_parallel(done, size);
        return false;
      }
    }
    return true;
  }

  // Runs the members from `first` on, each on its own thread, and returns the sum of their times.
  uint64_t run_in_parallel([[maybe_unused]] int first, [[maybe_unused]] int size) {
    uint64_t total = 0;
#if USING_OPENMP
#pragma omp parallel num_threads(size - first)
    {
      // OpenMP may grant fewer threads than requested. If no member has run yet, the team shrinks.
      // Otherwise its size is already fixed, and some threads run several members.
      const int granted = omp_get_num_threads(), members = first ? size : granted;
      const uint64_t start = ticks();
      for (int id = first + omp_get_thread_num(); id < members; id += granted)
        run_member(id, members);
      __atomic_add_fetch(&total, ticks() - start, __ATOMIC_RELAXED);
    }
#endif
    return total;
  }

  __attribute__((noinline)) void run_member(int id, int size) {
    Worker& self = worker;
    self = Worker{&team_, id, size};
    try {
      invoke_(body_);
    } catch (...) {
      team_.record_exception();
    }
    self = Worker{};
    if (library_has_barrier) team_.leave(size);
  }

  const void* body_;
  void (*invoke_)(const void*);
  Team team_;
};

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_TEAM_H_
