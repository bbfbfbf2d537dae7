// The part of a call that is the same for every kernel: starting its threads, and reporting
// failure.
//
// Compiling it takes longer than compiling a small kernel. So _build/precompiled.py may compile
// this file once by itself, and a library that links that object file sees only the declarations.
#ifndef MOBULA_RUNTIME_H_
#define MOBULA_RUNTIME_H_

#include <cstdint>

#include "base.h"
#include "float_mode.h"
#include "gradient/reports.h"
#include "per_thread.h"
#include "team.h"

#if USING_OPENMP
#include <omp.h>
#endif

#ifdef MOBULA_COMPILES_RUNTIME
#define MOBULA_RUNTIME_LINKAGE
#else
#define MOBULA_RUNTIME_LINKAGE inline
#endif

namespace mobula_ops::mobula_detail {

// The work of one member of the team: a reference to a function object of any type.
class Member {
 public:
  template <typename Body>
  explicit Member(const Body* body)
      : body_(body), invoke_([](const void* own) { (*static_cast<const Body*>(own))(); }) {}

  __attribute__((noinline)) void run(Team& team, int id, int size) const {
    Worker& self = worker();
    const Worker outer = self;
    self = Worker{&team, id, size};
    try {
      invoke_(body_);
    } catch (...) {
      team.record_exception();
    }
    self = outer;
    if (size > 1) team.leave(size);
  }

 private:
  const void* body_;
  void (*invoke_)(const void*);
};

#ifdef MOBULA_LINKS_RUNTIME
void run_team(Member member, int size);
const char* describe_failure();
#else
// Runs `member` on each of at most `size` threads, and throws the first failure among them.
MOBULA_RUNTIME_LINKAGE void run_team(Member member, int size) {
  Team team;
  // With one thread, stay out of the OpenMP runtime, which hangs in a forked child.
  if (!USING_OPENMP || size == 1) {
    member.run(team, 0, 1);
  } else {
#if USING_OPENMP
    const uint64_t mode = float_mode();
#pragma omp parallel num_threads(size)
    {
      const FloatModeScope scope(mode);
      // OpenMP may grant fewer threads than requested, and the team then shrinks.
      member.run(team, omp_get_thread_num(), omp_get_num_threads());
    }
#endif
  }
  team.raise_failure();
}

// Describes the exception that is being handled. The text lasts until this thread's next failure.
MOBULA_RUNTIME_LINKAGE const char* describe_failure() {
  Text& failure = per_thread<Text>();
  failure.clear();
  describe_exception(failure);
  return failure.c_str();
}
#endif

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_RUNTIME_H_
