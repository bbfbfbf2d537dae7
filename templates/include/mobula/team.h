// What the threads of one kernel call share: a barrier, and a record of the first failure.
#ifndef MOBULA_TEAM_H_
#define MOBULA_TEAM_H_

#include <cxxabi.h>

#include <cstdint>
#include <typeinfo>

#include "base.h"
#include "failure.h"
#include "per_thread.h"
#include "system.h"

namespace mobula_ops::mobula_detail {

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

  // One word for each thread. Joins use two rows in turn, so a quick thread can begin the next
  // while another still reads the last.
  uint64_t* slots(unsigned join) { return slots_[join % 2]; }

  void record_exception() {
    if (!__atomic_exchange_n(&failed_, true, __ATOMIC_RELAXED)) describe_exception(failure_);
  }

  void raise_failure() const {
    if (failed_) throw Failure(failure_.c_str());
  }

 private:
  // config.HOST_NUM_THREADS has the same limit.
  static constexpr int kMostThreads = 1024;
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

  uint64_t state_ = 0;
  bool failed_ = false;
  Text failure_;
  uint64_t slots_[2][kMostThreads];
};

// The current thread's position in its team. Outside a kernel, a thread is a team of one.
struct Worker {
  Team* team = nullptr;
  int id = 0;
  int size = 1;
  // The count of the parfor that this thread is inside, or -1.
  int64_t loop_count = -1;
  // How many joins it has taken part in.
  unsigned joins = 0;
  // Whether arrays of this call overlap such that the order of their accesses may matter.
  bool has_overlap = false;
  // Whether the caller has asked for the iterations of each parfor in order.
  bool is_in_order = false;
};
inline __attribute__((always_inline)) Worker& worker() { return per_thread<Worker>(); }

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_TEAM_H_
