// parfor_group and Group, with which one source shares out a row on a CPU and on a GPU.
//
// A group is the set of members that run one iteration together. On a CPU it is one thread with its
// SIMD lanes, and on a GPU it is a warp. The files in group/ hold what differs between the two.
#ifndef MOBULA_GROUP_H_
#define MOBULA_GROUP_H_

#include <cstdint>
#include <limits>
#include <type_traits>

#include "base.h"
#include "narrow_floats.h"
#include "parallel.h"
#if MOBULA_ON_GPU
#include "group/warp.h"
#elif MOBULA_WATCHED
#include "group/watched.h"
#else
#include "group/lanes.h"
#endif

namespace mobula_ops {

namespace mobula_detail {

// The type in which the values of f(j) are accumulated.
template <typename F>
using Term = acc_t<std::decay_t<std::invoke_result_t<F&, LoopIndex<F>>>>;

template <typename Op, typename T>
constexpr bool kFolds = std::is_invocable_v<Op&, T&, const T&>;

// The type that `op` folds in. If it takes several, this is one that holds the terms and `init`.
template <typename Op, typename Term, typename Init, typename = void>
struct Folded {
  using type = std::conditional_t<kFolds<Op, Term>, Term, Init>;
};
template <typename Op, typename Term, typename Init>
struct Folded<Op, Term, Init, std::enable_if_t<kFolds<Op, std::common_type_t<Term, Init>>>> {
  using type = std::common_type_t<Term, Init>;
};

// Each of these is an operation with an identity.
template <typename T>
struct Sum {
  static constexpr T kIdentity = 0;
  MOBULA_INLINE void operator()(T& acc, const T& x) const { acc += x; }
};
template <typename T>
struct Max {
  using Limits = std::numeric_limits<T>;
  static constexpr T kIdentity = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  MOBULA_INLINE void operator()(T& acc, const T& x) const {
    acc = ((x > acc) | (x != x)) ? x : acc;
  }
};
template <typename T>
struct Min {
  using Limits = std::numeric_limits<T>;
  static constexpr T kIdentity = Limits::has_infinity ? Limits::infinity() : Limits::max();
  MOBULA_INLINE void operator()(T& acc, const T& x) const {
    acc = ((x < acc) | (x != x)) ? x : acc;
  }
};

template <typename Index>
constexpr uint64_t kMostIterations = std::numeric_limits<Index>::max();

// The count of a loop over `f`, in the type of the index that f takes.
template <typename F>
MOBULA_INLINE LoopIndex<F> count_for(int64_t n, const char* file, int line) {
  if (n > 0 && uint64_t(n) > kMostIterations<LoopIndex<F>>) {
    fail(file, line, "A group call's count does not fit the type of its index. Use int64_t.");
  }
  return n > 0 ? LoopIndex<F>(n) : 0;
}

}  // namespace mobula_detail

// The last two parameters of each call tell an error where the call stands.
#define MOBULA_CALLER const char *file = __builtin_FILE(), int line = __builtin_LINE()

// Every member of a group makes each of these calls, with the same arguments.
class Group {
 public:
  MOBULA_INLINE explicit Group(mobula_detail::Members members) : members_(members) {}

  // Calls f(j) once for each j in 0..n-1, in any order.
  template <typename F>
  MOBULA_INLINE void each(int64_t n, F&& f, MOBULA_CALLER) const {
    members_.each(mobula_detail::count_for<F>(n, file, line), f);
  }

  // The sum of f(j). Integers that are narrower than an int are summed as ints.
  template <typename F>
  MOBULA_INLINE auto sum(int64_t n, F&& f, MOBULA_CALLER) const {
    using T = decltype(+mobula_detail::Term<F>());
    return fold<mobula_detail::Sum, T>(mobula_detail::count_for<F>(n, file, line), f);
  }

  // The largest and the smallest f(j), or NaN if any is NaN.
  template <typename F>
  MOBULA_INLINE auto max(int64_t n, F&& f, MOBULA_CALLER) const {
    using T = mobula_detail::Term<F>;
    return fold<mobula_detail::Max, T>(mobula_detail::count_for<F>(n, file, line), f);
  }
  template <typename F>
  MOBULA_INLINE auto min(int64_t n, F&& f, MOBULA_CALLER) const {
    using T = mobula_detail::Term<F>;
    return fold<mobula_detail::Min, T>(mobula_detail::count_for<F>(n, file, line), f);
  }

  // Folds `init` and each f(j) with op(T& acc, const T& x), which is associative and commutative.
  template <typename F, typename Op, typename Init = mobula_detail::Term<F>>
  MOBULA_INLINE auto reduce(int64_t n, F&& f, Op op, Init init, MOBULA_CALLER) const {
    using T = typename mobula_detail::Folded<Op, mobula_detail::Term<F>, acc_t<Init>>::type;
    return members_.reduce(mobula_detail::count_for<F>(n, file, line), f, op, T(init));
  }

  // Calls store(j, init op f(0) op ... op f(j)) for each j. `op` need only be associative.
  template <typename F, typename Op, typename Store, typename Init = mobula_detail::Term<F>>
  MOBULA_INLINE void scan(int64_t n, F&& f, Op op, Init init, Store&& store, MOBULA_CALLER) const {
    using T = typename mobula_detail::Folded<Op, mobula_detail::Term<F>, acc_t<Init>>::type;
    members_.scan(mobula_detail::count_for<F>(n, file, line), f, op, T(init), store);
  }

  // One member calls f(), and every member gets what it returns.
  template <typename F>
  MOBULA_INLINE auto once(F&& f) const {
    return members_.once(f);
  }

 private:
  template <template <typename> class Op, typename T, typename Index, typename F>
  MOBULA_INLINE T fold(Index n, F& f) const {
    return members_.fold(n, f, Op<T>(), T(Op<T>::kIdentity));
  }

  mobula_detail::Members members_;
};

// Calls body(i, group) for each i in 0..n-1, and divides those iterations among the groups. No
// barrier follows. Inside another parallel loop, the calling thread is a group by itself.
MOBULA_NO_EXEC_CHECK
template <typename Body>
MOBULA_INLINE void parfor_group(int64_t n, Body&& body, MOBULA_CALLER) {
  using namespace mobula_detail;
  using Index = LoopIndex<Body>;
  if constexpr (sizeof(Index) < sizeof(n)) {
    if (n > int64_t(kMostIterations<Index>)) {
      fail(file, line, "parfor_group's count does not fit the type of its index. Use int64_t.");
    }
  }
#if MOBULA_ON_GPU
  MOBULA_MEET_AT_LOOP();
  Members::for_each_group<Group, Index>(n, body, file, line);
  MOBULA_MEET_AT_LOOP();
#else
  Members::for_each_group<Group, Index>(n, body, file, line);  // This is a parfor.
#endif
}

#undef MOBULA_CALLER

}  // namespace mobula_ops

#endif  // MOBULA_GROUP_H_
