// What a printed kernel needs to run a loop's iterations in SIMD lanes. Its functions of <cmath>
// and its random draws have headers of their own in lanes/.
#ifndef MOBULA_LANES_H_
#define MOBULA_LANES_H_

#include <cstdint>

#include "lanes/across.h"
#include "lanes/integers.h"
#include "lanes/memory.h"
#include "lanes/narrow_floats.h"
#include "lanes/values.h"
#include "loop_index.h"
#include "team.h"

namespace mobula_ops::lanes {

// Whether the call's arrays overlap only in ways that the kernel allows.
MOBULA_INLINE bool arrays_are_apart() { return !mobula_detail::worker().has_overlap; }
// Whether, besides, the caller has not asked for the iterations in order.
MOBULA_INLINE bool may_reorder() {
  return arrays_are_apart() && !mobula_detail::worker().is_in_order;
}

// The first of n iterations that part k gets. The part after the last starts at the end.
MOBULA_INLINE int64_t share_start(int64_t n, int64_t parts, int64_t k) {
  int64_t start, end;
  get_parfor_range(n, int(parts), int(k), &start, &end);
  return start;
}

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_H_
