// Runs a formula on a CPU, over arrays that broadcast, and sums the broadcast inputs' gradients.
//
// The work is split into tasks, and each task goes through blocks of elements. Of the accessors
// that layout.h describes, Repeated and Summed keep the current block in a buffer, so that the
// formula's loop sees contiguous arrays whatever the shapes.
#ifndef MOBULA_ELEMENTWISE_LOOP_H_
#define MOBULA_ELEMENTWISE_LOOP_H_

#include <cstdint>
#include <type_traits>

#include "../fold.h"
#include "../narrow_floats.h"
#include "../parallel.h"
#include "layout.h"

namespace mobula_ops::mobula_detail::elementwise {

constexpr int kBlock = 1024;

template <typename S>
struct Whole {
  S* data;

  template <typename L>
  S* open(const L&, int64_t first, int) {
    return data + first;
  }
  template <typename L>
  void close(const L&, int64_t, int64_t, int) {}
};

template <typename S, typename V = S>
struct Repeated {
  Repeated(const S* data, uint64_t mask) : data(data), mask(mask) {}

  template <typename L>
  const V* open(const L& layout, int64_t first, int count) {
    layout.for_each_run(first, count, mask, [&](int done, int64_t at, int run, bool moves) {
      if (moves) {
        for (int k = 0; k < run; ++k) buffer[done + k] = data[at + k];
      } else {
        const V value = data[at];
        for (int k = 0; k < run; ++k) buffer[done + k] = value;
      }
    });
    return buffer;
  }
  template <typename L>
  void close(const L&, int64_t, int64_t, int) {}

  const S* data;
  uint64_t mask;
  V buffer[kBlock];
};

// The number stands in for an array that is null. It is not rounded to 16 bits, so V may be wider.
template <typename S, typename V>
struct Either : Repeated<S, V> {
  Either(const S* data, uint64_t mask, V number) : Repeated<S, V>(data, mask) {
    for (int k = 0; !data && k < kBlock; ++k) this->buffer[k] = number;
  }

  template <typename L>
  const V* open(const L& layout, int64_t first, int count) {
    if (!this->data) return this->buffer;
    if constexpr (std::is_same_v<S, V>) {
      if (this->mask == ~uint64_t{0}) return this->data + first;
    }
    return Repeated<S, V>::open(layout, first, count);
  }
};

// The gradient of a broadcast input. If the input is broadcast along the axis that is split, each
// task has its own copy of the sums. So no two tasks add to the same element, and the order of the
// additions does not depend on the number of threads.
template <typename V>
struct Summed {
  Summed(double* sums, uint64_t mask, int64_t copies) : sums(sums), mask(mask), copies(copies) {}

  template <typename L>
  V* open(const L&, int64_t, int) {
    return buffer;
  }

  template <typename L>
  void close(const L& layout, int64_t task, int64_t first, int count) {
    double* const own = sums + task % copies * layout.size(mask);
    layout.for_each_run(first, count, mask, [&](int done, int64_t at, int run, bool moves) {
      if (moves) {
        for (int k = 0; k < run; ++k) own[at + k] += buffer[done + k];
      } else {
        const auto term = [&](int k) { return buffer[done + k]; };
        own[at] += mobula_detail::fold(run, term, [](double& sum, double x) { sum += x; }, 0.0);
      }
    });
  }

  double* sums;
  uint64_t mask;
  int64_t copies;
  V buffer[kBlock];
};

// S is the type of the result's elements.
template <typename S, int Rank, typename Element, typename... Accessors>
void for_each_element(const Layout<Rank>& layout, const Element& element, Accessors... accessors) {
  const uint64_t after = ~uint64_t{1} << layout.axis;
  const int64_t inner = layout.size(after), outer = layout.size(~after >> 1);
  const int64_t length = layout.lengths[layout.axis];
  parfor(layout.parts, [&](int64_t task) {
    int64_t from, to;
    get_parfor_range(length, layout.parts, task, &from, &to);
    for (int64_t row = 0; row < outer; ++row) {
      const int64_t end = (row * length + to) * inner;
      for (int64_t first = (row * length + from) * inner; first < end; first += kBlock) {
        const int count = end - first < kBlock ? int(end - first) : kBlock;
        element(count, accessors.open(layout, first, count)...);
        (accessors.close(layout, task, first, count), ...);
      }
    }
  });
}

}  // namespace mobula_ops::mobula_detail::elementwise

#endif  // MOBULA_ELEMENTWISE_LOOP_H_
