// Runs a formula over arrays that broadcast, and sums the gradients of the broadcast inputs.
//
// Each array is reached through an accessor: Whole if it has the result's shape, Repeated if it is
// a broadcast input, and Summed if it is the gradient of a broadcast input. On a CPU, the work is
// split into tasks, and each task goes through blocks of elements. Repeated and Summed keep the
// current block in a buffer, so that the formula's loop sees contiguous arrays whatever the shapes.
#ifndef MOBULA_ELEMENTWISE_LOOP_H_
#define MOBULA_ELEMENTWISE_LOOP_H_

#include <cstdint>
#include <exception>

#include "../atomic.h"
#include "../parallel.h"

namespace mobula_ops::mobula_detail::elementwise {

// The result's shape. Adjacent axes are merged if each array is broadcast along both or along
// neither.
template <int Rank>
struct Layout {
  int64_t lengths[Rank];
  // On a CPU, the axis that is split among the tasks.
  int axis;
  // The number of those tasks. The GPU's loop does not use it.
  int64_t parts;

  // The number of elements in an array that has the axes in `mask`, and length 1 along the others.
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

  // Splits the result's elements [first, first + count) into runs along the last axis, and calls
  // body(done, offset, length, moves) for each run. `done` counts the elements before the run.
  // `offset` is the run's start in the array that `mask` describes, and `moves` is false if that
  // array is broadcast along the last axis.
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

// An input that is broadcast.
template <typename S>
struct Repeated {
  const S* data;
  uint64_t mask;

  template <typename L>
  MOBULA_INLINE const S& at(const L& layout, int64_t, const int64_t* index) const {
    return data[layout.offset(index, mask)];
  }
};

// The gradient of a broadcast input. Threads add to different copies of the sums, to reduce
// contention on the atomics.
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

// Runs the formula on one block. The simd pragma lets g++ vectorise even a formula with many
// branches. No exception may leave a simd loop, so the first is caught and rethrown afterwards.
//
// `marks` exists only to steer g++. A formula is one long chain of dependent steps, which leaves
// the processor waiting. Storing to a type a quarter as wide as V makes g++ work on four vectors
// per iteration, which saves a quarter of the time.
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
