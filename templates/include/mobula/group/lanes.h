// A group on a CPU: one thread, whose members are its SIMD lanes. group.h describes each call.
#ifndef MOBULA_GROUP_LANES_H_
#define MOBULA_GROUP_LANES_H_

#include <cstdint>
#include <type_traits>

#include "../base.h"
#include "../parallel.h"

#if MOBULA_FOR_GPU
#define MOBULA_KEEP_LOOP
#else
// A short loop that the compiler has unrolled is often no longer vectorised.
#define MOBULA_KEEP_LOOP _Pragma("GCC unroll 1")
#endif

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

  // A compiler may not reorder a sum of floats, so the terms go into a fixed number of separate
  // sums, which it can keep in vectors. The order thus depends on n alone.
  template <typename Index, typename F, typename Op, typename T>
  MOBULA_INLINE T fold(Index n, F& f, Op op, T identity) const {
    if (n < kFewestForLanes) return fold_in_order(n, f, op, identity);
    T lanes[kLanes];
    for (int k = 0; k < kLanes; ++k) lanes[k] = identity;
    fold_into_lanes(Index{0}, n, f, op, lanes);
    return join<kLanes>(lanes, op);
  }

  // Without an identity, the lanes have to start from the first terms.
  template <typename Index, typename F, typename Op, typename T>
  MOBULA_INLINE T reduce(Index n, F& f, Op op, T init) const {
    if constexpr (std::is_arithmetic_v<T>) {
      if (n >= kLanes) {
        T lanes[kLanes];
        for (Index k = 0; k < kLanes; ++k) lanes[k] = T(f(Index{k}));
        fold_into_lanes(Index{kLanes}, n, f, op, lanes);
        op(init, join<kLanes>(lanes, op));
        return init;
      }
    }
    return fold_in_order(n, f, op, init);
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

 private:
  // This is several vectors, so that one addition need not wait for the one before.
  static constexpr int kLanes = 64;
  static constexpr int kFewestForLanes = 16;

  template <typename Index, typename F, typename Op, typename T>
  MOBULA_INLINE static T fold_in_order(Index n, F& f, Op& op, T total) {
    for (Index j = 0; j < n; ++j) op(total, T(f(Index{j})));
    return total;
  }

  template <typename Index, typename F, typename Op, typename T>
  MOBULA_INLINE static void fold_into_lanes(Index j, Index n, F& f, Op& op, T* lanes) {
    for (; n - j >= kLanes; j += kLanes) {
      MOBULA_KEEP_LOOP
      for (Index k = 0; k < kLanes; ++k) op(lanes[k], T(f(Index(j + k))));
    }
    for (Index k = 0; k < n - j; ++k) op(lanes[k], T(f(Index(j + k))));
  }

  template <int Count, typename T, typename Op>
  MOBULA_INLINE static T join(T* lanes, Op& op) {
    if constexpr (Count == 1) {
      return lanes[0];
    } else {
      MOBULA_KEEP_LOOP
      for (int k = 0; k < Count / 2; ++k) op(lanes[k], lanes[k + Count / 2]);
      return join<Count / 2>(lanes, op);
    }
  }
};

#if !MOBULA_WATCHED
using Members = Lanes;
#endif

}  // namespace mobula_ops::mobula_detail

#undef MOBULA_KEEP_LOOP

#endif  // MOBULA_GROUP_LANES_H_
