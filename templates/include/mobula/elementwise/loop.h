// Runs a formula over arrays that broadcast, and sums the gradients of those that repeat.
//
// Each array is a port. On a CPU, a task works through blocks of elements: a port that repeats
// copies its part to a buffer first, so that the formula's loop is the same for every shape.
#ifndef MOBULA_ELEMENTWISE_LOOP_H_
#define MOBULA_ELEMENTWISE_LOOP_H_

#include <cstdint>
#include <exception>

#include "../atomic.h"
#include "../parallel.h"

namespace mobula_ops::mobula_detail::elementwise {

// The result's shape, with neighbouring axes joined where every array treats them alike.
template <int Rank>
struct Layout {
  int64_t lengths[Rank];
  // The axis that a CPU's tasks cut.
  int axis;
  // How many tasks that makes, or on a GPU, how many copies of each sum there are.
  int64_t parts;

  // Of an array that has the axes in `mask`, and length 1 along the others.
  MOBULA_INLINE int64_t size(uint64_t mask = ~uint64_t{0}) const {
    int64_t count = 1;
    for (int d = 0; d < Rank; ++d) count *= mask >> d & 1 ? lengths[d] : 1;
    return count;
  }

  // Fills in the indices of the result's element i.
  MOBULA_INLINE void locate(int64_t i, int64_t* index) const {
    for (int d = Rank - 1; d > 0; --d) {
      index[d] = i % lengths[d];
      i /= lengths[d];
    }
    index[0] = i;
  }

  MOBULA_INLINE int64_t offset(const int64_t* index, uint64_t mask) const {
    int64_t at = 0;
    for (int d = 0; d < Rank; ++d) at = mask >> d & 1 ? at * lengths[d] + index[d] : at;
    return at;
  }

  // Calls body(elements done, offset in that array, count, whether the array moves along the run)
  // for each run of the last axis among the result's elements [first, first + count).
  template <typename Body>
  MOBULA_INLINE void for_each_run(int64_t first, int count, uint64_t mask, Body body) const {
    int64_t index[Rank];
    locate(first, index);
    for (int done = 0; done < count;) {
      const int64_t left = lengths[Rank - 1] - index[Rank - 1];
      const int run = left < count - done ? int(left) : count - done;
      body(done, offset(index, mask), run, bool(mask >> (Rank - 1) & 1));
      done += run;
      index[Rank - 1] = 0;
      for (int d = Rank - 2; d >= 0 && ++index[d] == lengths[d]; --d) index[d] = 0;
    }
  }
};

#if MOBULA_FOR_GPU

// An array of the result's shape.
template <typename S>
struct Whole {
  S* data;

  template <typename L>
  MOBULA_INLINE S& at(const L&, int64_t i, const int64_t*) const {
    return data[i];
  }
};

// An input that repeats.
template <typename S>
struct Repeated {
  const S* data;
  uint64_t mask;

  template <typename L>
  MOBULA_INLINE const S& at(const L& layout, int64_t, const int64_t* index) const {
    return data[layout.offset(index, mask)];
  }
};

// The gradient of one. Threads add to different copies, so that few wait for each other.
template <typename V>
struct Summed {
  double* sums;
  uint64_t mask;
  int64_t copies;

  struct Term {
    double* sum;
    MOBULA_INLINE void operator=(V value) const { atomic_add(value, sum); }
  };

  template <typename L>
  MOBULA_INLINE Term at(const L& layout, int64_t i, const int64_t* index) const {
    return {sums + i % copies * layout.size(mask) + layout.offset(index, mask)};
  }
};

template <typename V, int Rank, typename Element, typename... Accessors>
MOBULA_INLINE void for_each_element(const Layout<Rank>& layout, Element element,
                                    Accessors... accessors) {
  parfor(layout.size(), [&](int64_t i) {
    int64_t index[Rank];
    layout.locate(i, index);
    element(accessors.at(layout, i, index)...);
  });
}

#else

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

template <typename S>
struct Repeated {
  Repeated(const S* data, uint64_t mask) : data(data), mask(mask) {}

  template <typename L>
  const acc_t<S>* open(const L& layout, int64_t first, int count) {
    layout.for_each_run(first, count, mask, [&](int done, int64_t at, int run, bool moves) {
      if (moves) {
        for (int k = 0; k < run; ++k) buffer[done + k] = acc_t<S>(data[at + k]);
      } else {
        const acc_t<S> value = data[at];
        for (int k = 0; k < run; ++k) buffer[done + k] = value;
      }
    });
    return buffer;
  }
  template <typename L>
  void close(const L&, int64_t, int64_t, int) {}

  const S* data;
  uint64_t mask;
  acc_t<S> buffer[kBlock];
};

// If the array lacks the axis that is cut, each task has a copy of the sums. So no two tasks add to
// one place, and the order of the additions does not depend on the number of threads.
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
        own[at] += total(buffer + done, run);
      }
    });
  }

  static double total(const V* terms, int count) {
    constexpr int kLanes = 16;
    double sum = 0;
    int k = 0;
    if (count >= kLanes) {
      double lanes[kLanes] = {};
      for (; k + kLanes <= count; k += kLanes) {
#pragma GCC unroll 1
        for (int lane = 0; lane < kLanes; ++lane) lanes[lane] += terms[k + lane];
      }
      for (const double lane : lanes) sum += lane;
    }
    for (; k < count; ++k) sum += terms[k];
    return sum;
  }

  double* sums;
  uint64_t mask;
  int64_t copies;
  V buffer[kBlock];
};

// The pragma also lets g++ vectorise a formula with many branches. No exception may leave its loop.
//
// A formula is one long chain of dependent steps. With `marks`, of a type a quarter as wide as V,
// g++ works on four vectors at a time, which keeps the processor busy and saves a quarter of the
// time.
template <typename V, typename Element, typename... S>
__attribute__((noinline, flatten)) void run_block(int count, const Element element,
                                                  S* __restrict__... arrays) {
#if defined(__clang__) || !USING_OPENMP
  for (int i = 0; i < count; ++i) element(arrays[i]...);
#else
  std::exception_ptr failure;
  std::conditional_t<sizeof(V) == 4, int8_t, int16_t> marks[kBlock];
#pragma omp simd
  for (int i = 0; i < count; ++i) {
    marks[i] = i;
    try {
      element(arrays[i]...);
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  }
  __asm__ volatile("" : : "m"(marks));
  if (failure) std::rethrow_exception(failure);
#endif
}

template <typename V, int Rank, typename Element, typename... Accessors>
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
        run_block<V>(count, element, accessors.open(layout, first, count)...);
        (accessors.close(layout, task, first, count), ...);
      }
    }
  });
}

#endif

}  // namespace mobula_ops::mobula_detail::elementwise

#endif  // MOBULA_ELEMENTWISE_LOOP_H_
