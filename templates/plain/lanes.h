// Stands in for mobula/group/lanes.h while a kernel is read to derive its gradient. A group is one
// thread, and each of its calls is a plain loop.
#ifndef MOBULA_GROUP_LANES_H_
#define MOBULA_GROUP_LANES_H_

#include "../math.h"
#include "../parallel.h"

namespace mobula_ops::mobula_detail {

template <typename T>
struct Sum;
template <typename T>
struct Max;
template <typename T>
struct Min;

template <typename T>
T add_in_any_order(T a, T b);

template <typename T>
T combine(Sum<T>, T a, T b) {
  return add_in_any_order(a, b);
}
// These share a gradient at a tie.
template <typename T>
T combine(Max<T>, T a, T b) {
  return math::max(a, b);
}
template <typename T>
T combine(Min<T>, T a, T b) {
  return math::min(a, b);
}

struct Members {
  template <typename Group, typename Index, typename Body>
  static void for_each_group(int64_t n, Body& body, const char*, int) {
    parfor(n, [&](Index i) { body(i, Group({})); });
  }

  template <typename Index, typename F>
  void each(Index n, F& f) const {
    for (Index j = 0; j < n; ++j) f(Index{j});
  }

  template <typename Index, typename F, typename Op, typename T>
  T fold(Index n, F& f, Op op, T total) const {
    for (Index j = 0; j < n; ++j) total = combine(op, total, T(f(Index{j})));
    return total;
  }

  template <typename Index, typename F, typename Op, typename T>
  T reduce(Index n, F& f, Op op, T total) const {
    for (Index j = 0; j < n; ++j) op(total, T(f(Index{j})));
    return total;
  }

  template <typename Index, typename F, typename Op, typename T, typename Store>
  void scan(Index n, F& f, Op op, T total, Store& store) const {
    for (Index j = 0; j < n; ++j) {
      op(total, T(f(Index{j})));
      store(Index{j}, T(total));
    }
  }

  template <typename F>
  auto once(F& f) const {
    return f();
  }
};

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_GROUP_LANES_H_
