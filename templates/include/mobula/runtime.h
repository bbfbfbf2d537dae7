// The part of a call that is the same for every kernel.
//
// Compiling it takes longer than compiling a small kernel. So _build/precompiled.py may compile
// this file once by itself, and a library that links that object file sees only the declarations.
#ifndef MOBULA_RUNTIME_H_
#define MOBULA_RUNTIME_H_

#include "call_timer.h"
#include "launch.h"
#include "per_thread.h"

#ifdef MOBULA_COMPILES_RUNTIME
#define MOBULA_RUNTIME_LINKAGE
#else
#define MOBULA_RUNTIME_LINKAGE inline
#endif

namespace mobula_ops::mobula_detail {

#ifdef MOBULA_LINKS_RUNTIME
void run_team(Member member, int size, CallTimer& timer, CallShape shape);
const char* describe_failure();
#else
// Runs `member` once for each member of a team of at most `size`, and throws the first failure.
MOBULA_RUNTIME_LINKAGE void run_team(Member member, int size, CallTimer& timer, CallShape shape) {
  Launch(member, size).run(timer, shape);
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
