// parfor, thread numbers and __syncthreads(). A "team" is the set of threads that run one call.
#ifndef MOBULA_PARALLEL_H_
#define MOBULA_PARALLEL_H_

#include <cstdint>
#include <limits>

#include "base.h"
#include "failure.h"
#include "loop_index.h"
#include "team.h"
#if MOBULA_FOR_GPU
#include "gpu/threads.h"
#endif

namespace mobula_ops {

#if MOBULA_ON_GPU
MOBULA_INLINE int get_num_threads() { return mobula_detail::gpu::block().threads; }
MOBULA_INLINE int get_thread_num() { return mobula_detail::gpu::thread_id(); }
#else
MOBULA_INLINE int get_num_threads() { return mobula_detail::worker().size; }
MOBULA_INLINE int get_thread_num() {
  MOBULA_TELL_WATCH(note_thread_num_call());
  return mobula_detail::worker().id;
}
#endif

namespace mobula_detail {

#define MOBULA_MISPLACED_BARRIER                                        \
  "__syncthreads() inside parfor is not reached once by every thread. " \
  "Split the loop in two and put it between them."

// Records in `worker`, for as long as it lives, that this thread is inside a parfor.
class LoopScope {
 public:
  explicit LoopScope(int64_t count) : outer_(worker().loop_count) {
    worker().loop_count = nested() ? kNested : count;
  }
  ~LoopScope() { worker().loop_count = outer_; }
  bool nested() const { return outer_ >= 0; }

 private:
  static constexpr int64_t kNested = std::numeric_limits<int64_t>::max();
  int64_t outer_;
};

#ifdef MOBULA_SEPARATES_LOOPS
// While one of these lives, the threads meet before and after each parallel loop that is not inside
// another. That serves an opaque kernel, into whose text no barriers can be put.
class mobula_SeparateLoops {
 public:
  MOBULA_INLINE mobula_SeparateLoops() { turn(true); }
  MOBULA_INLINE ~mobula_SeparateLoops() { turn(false); }

#if MOBULA_ON_GPU
  MOBULA_INLINE static void meet() {
    if (gpu::flags() & kIsOn) MOBULA_BLOCK_BARRIER();
  }

 private:
  // A loop sets a thread's flags aside until it ends.
  static constexpr uint8_t kIsOn = 128;
  MOBULA_INLINE static void turn(bool is_on) { gpu::flags() = is_on ? kIsOn : 0; }
#else
  MOBULA_INLINE static void meet() {
    const Worker& self = worker();
    if (!per_thread<State>().is_on || self.loop_count >= 0) return;
    MOBULA_TELL_WATCH(pass_barrier());
    if (self.size > 1) self.team->wait(self.size);
  }

 private:
  struct State {
    bool is_on;
  };
  MOBULA_INLINE static void turn(bool is_on) { per_thread<State>().is_on = is_on; }
#endif
};
#define MOBULA_MEET_AT_LOOP() ::mobula_ops::mobula_detail::mobula_SeparateLoops::meet()
#else
#define MOBULA_MEET_AT_LOOP() void()
#endif

// This is separate from parfor because g++ ignores `flatten` on an always_inline function. g++
// first inlines everything that the body calls, and then inlines run_loop, which is static and has
// one caller.
template <typename Index, typename Body>
static inline __attribute__((flatten)) void run_loop(Index start, Index end, Body& body) {
  for (Index i = start; i < end; ++i) body(Index{i});
}

}  // namespace mobula_detail

// Divides the iterations 0..n-1 among the team's threads. No barrier follows. A parfor inside
// another parfor runs all its iterations on the calling thread.
//
// There is no simd pragma, because a body may validly depend on earlier iterations of its own
// thread. The compiler therefore has to check for overlap at run time.
MOBULA_NO_EXEC_CHECK
template <typename Body>
MOBULA_INLINE void parfor(int64_t n, Body&& body, const char* file = __builtin_FILE(),
                          int line = __builtin_LINE()) {
  using Index = mobula_detail::LoopIndex<Body>;
  if (n <= 0) return;
  if (static_cast<uint64_t>(n) > static_cast<uint64_t>(std::numeric_limits<Index>::max())) {
    mobula_detail::fail(file, line,
                        "parfor's count does not fit the type of its index. Use int64_t.");
  }
  MOBULA_MEET_AT_LOOP();
#if MOBULA_ON_GPU
  if (!mobula_detail::gpu::loop<Index>(n, body)) {
    mobula_detail::fail(file, line, MOBULA_MISPLACED_BARRIER);
  }
#else
  {
    const mobula_detail::LoopScope scope(n);
    Index start = 0, end = static_cast<Index>(n);
    const mobula_detail::Worker& self = mobula_detail::worker();
    if (!scope.nested()) get_parfor_range(n, self.size, self.id, &start, &end);
    if constexpr (MOBULA_WATCHED) {
      for (Index i = start; i < end; ++i) {
        if (!scope.nested()) MOBULA_TELL_WATCH(begin_iteration(i, n));
        body(Index{i});
      }
      if (!scope.nested()) MOBULA_TELL_WATCH(begin_iteration(-1, n));
    } else {
      mobula_detail::run_loop(start, end, body);
    }
  }
#endif
  MOBULA_MEET_AT_LOOP();
}

// Waits until every thread of the team has come here or has returned from the kernel.
#if MOBULA_FOR_GPU
MOBULA_INLINE void mobula_syncthreads() {
#if MOBULA_ON_GPU
  mobula_detail::gpu::barrier();
#endif
}
#define __syncthreads() mobula_syncthreads()
#else
inline void __syncthreads(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  const mobula_detail::Worker& self = mobula_detail::worker();
  // Inside a parfor, a barrier is valid only if each thread has exactly one iteration. With any
  // other count, the threads could reach it different numbers of times.
  if (self.loop_count >= 0 && self.loop_count != self.size) {
    mobula_detail::fail(file, line, MOBULA_MISPLACED_BARRIER);
  }
  MOBULA_TELL_WATCH(pass_barrier());
  if (self.size > 1) self.team->wait(self.size);
}
#endif

}  // namespace mobula_ops

#endif  // MOBULA_PARALLEL_H_
