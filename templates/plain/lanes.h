// Stands in for mobula/group/lanes.h while a kernel is read. It says what each of a group's calls
// means, in terms of a few functions that _compiler/reading/loops.py turns into statements.
#ifndef MOBULA_GROUP_LANES_H_
#define MOBULA_GROUP_LANES_H_

#include "../math.h"
#include "../parallel.h"

namespace mobula_ops::mobula_detail {

// As for_each_index, with a loop that the groups divide, or the members of one group.
template <typename Index, typename Body>
void for_each_in_groups(Index i, Body&& body) {
  body(Index{i});
}
template <typename Index, typename Body>
void for_each_in_members(Index j, Body&& body) {
  body(Index{j});
}

// Each returns its last argument. They mark where the author's operator begins and ends.
template <typename T>
T&& as_term(const T& total, T&& term) {
  return static_cast<T&&>(term);
}
template <typename T>
T&& as_prefix(T&& total) {
  return static_cast<T&&>(total);
}

template <typename T>
T add_in_any_order(T a, T b);

template <typename T>
struct Sum;
template <typename T>
struct Max;
template <typename T>
struct Min;

template <typename T>
T combine(Sum<T>, T a, T b) {
  return add_in_any_order(a, b);
}
// For std::complex, which a source need not have included.
template <template <typename> class Z, typename T, typename = decltype(Z<T>().imag())>
Z<T> combine(Sum<Z<T>>, Z<T> a, Z<T> b) {
  return {add_in_any_order(a.real(), b.real()), add_in_any_order(a.imag(), b.imag())};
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
    for_each_in_groups(as_count<Index>(n), [&](Index i) { body(i, Group({})); });
  }

  template <typename Index, typename F>
  void each(Index n, F& f) const {
    for_each_in_members(n, f);
  }

  template <typename Index, typename F, typename Op, typename T>
  T fold(Index n, F& f, Op op, T total) const {
    for_each_in_members(n, [&](Index j) { total = combine(op, total, T(f(Index{j}))); });
    return total;
  }

  template <typename Index, typename F, typename Op, typename T>
  T reduce(Index n, F& f, Op op, T total) const {
    for_each_in_members(n, [&](Index j) { op(total, as_term(total, T(f(Index{j})))); });
    return total;
  }

  template <typename Index, typename F, typename Op, typename T, typename Store>
  void scan(Index n, F& f, Op op, T total, Store& store) const {
    for_each_in_members(n, [&](Index j) {
      op(total, as_term(total, T(f(Index{j}))));
      store(Index{j}, as_prefix(T(total)));
    });
  }

  // In a derivative, whatever stands between a group's calls happens once for the group.
  template <typename F>
  auto once(F& f) const {
    return f();
  }
};

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_GROUP_LANES_H_
