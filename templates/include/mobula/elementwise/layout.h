// The shapes in a formula's call. loop.h and gpu_loop.h run the formula over them.
//
// Both reach each array through an accessor: Whole if it has the result's shape, Repeated if it is
// a broadcast input, and Summed if it is the gradient of a broadcast input. An export also has
// Either, for an input that may be a number or an array of any shape.
#ifndef MOBULA_ELEMENTWISE_LAYOUT_H_
#define MOBULA_ELEMENTWISE_LAYOUT_H_

#include <cstdint>

#include "../base.h"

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

  template <typename Index>
  MOBULA_INLINE Index offset(const Index* index, uint64_t mask) const {
    Index at = 0;
    for (int d = 0; d < Rank; ++d) at = mask >> d & 1 ? at * Index(lengths[d]) + index[d] : at;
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

}  // namespace mobula_ops::mobula_detail::elementwise

#endif  // MOBULA_ELEMENTWISE_LAYOUT_H_
