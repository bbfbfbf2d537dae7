// Cuts a loop's iterations into segments, each of which begins with a checkpoint.
//
// The segment that holds iteration t has about sqrt(t) iterations, and at least `shortest`. That
// takes no knowledge of the loop's end. Each length is a power of two that divides the segment's
// start.
#ifndef MOBULA_GRADIENT_SEGMENTS_H_
#define MOBULA_GRADIENT_SEGMENTS_H_

#include <cstdint>

#include "../base.h"
#include "arithmetic.h"

namespace mobula_ops::gradient {

// An iteration puts `width` elements on a tape, and a checkpoint holds `state` elements of arrays.
// A segment should fill a thread's cache before it is run twice, and outweigh its checkpoint.
template <bool IsForGpu = MOBULA_FOR_GPU>
MOBULA_INLINE int64_t shortest_segment(int64_t width, int64_t state) {
  constexpr int64_t kCached = IsForGpu ? 16 : 2048;
  const int64_t least = (state > kCached ? state : kCached) / (width > 1 ? width : 1);
  return int64_t(1) << (digits_of(least | 4) - 1);
}

MOBULA_INLINE int64_t segment_length(int64_t t, int64_t shortest) {
  const int64_t root = int64_t(1) << ((digits_of(t | 1) + 1) / 2);
  return root > shortest ? root : shortest;
}

// Later segments have higher numbers, all below twice their length. Some numbers are left out.
MOBULA_INLINE int64_t segment_number(int64_t t, int64_t shortest) {
  const int64_t length = segment_length(t, shortest);
  return (t >> (digits_of(length) - 1)) + length - shortest;
}

}  // namespace mobula_ops::gradient

#endif  // MOBULA_GRADIENT_SEGMENTS_H_
