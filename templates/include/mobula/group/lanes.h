// A group on a CPU: one thread, whose members are its SIMD lanes. group.h describes each call.
#ifndef MOBULA_GROUP_LANES_H_
#define MOBULA_GROUP_LANES_H_

#include <cstdint>

#include "../base.h"
#include "../fold.h"
#include "../parallel.h"

namespace mobula_ops::mobula_detail {

class Lanes {
 public:
  template <typename Group, typename Index, typename Body>
  static void for_each_group(int64_t n, Body& body, const char* file, int line) {
    parfor(
        n,
        [&](Index i) {
          const LoopScope without_barriers(n);
          body(i, Group({}));
        },
        file, line);
  }

  template <typename Index, typename F>
  MOBULA_INLINE void each(Index n, F& f) const {
    run_loop(Index{0}, n, f);
  }

  template <typename Index, typename F, typename Op, typename T>
  MOBULA_INLINE T fold(Index n, F& f, Op op, T identity) const {
    return reduce(n, f, op, identity);
  }

  template <typename Index, typename F, typename Op, typename T>
  MOBULA_INLINE T reduce(Index n, F& f, Op op, T init) const {
    return mobula_detail::fold(n, f, op, init);
  }

  template <typename Index, typename F, typename Op, typename T, typename Store>
  MOBULA_INLINE void scan(Index n, F& f, Op op, T total, Store& store) const {
    for (Index j = 0; j < n; ++j) {
      op(total, T(f(Index{j})));
      store(Index{j}, T(total));
    }
  }

  template <typename F>
  MOBULA_INLINE auto once(F& f) const {
    return f();
  }
};

#if !MOBULA_WATCHED
using Members = Lanes;
#endif

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_GROUP_LANES_H_
