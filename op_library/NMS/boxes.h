// Compares the scores of boxes, and computes their overlap. The CPU and GPU kernels share this
// code, so that they agree.
#ifndef NMS_BOXES_H_
#define NMS_BOXES_H_

#include "loops.h"

namespace library {

// Whether the score a sorts before b. Higher scores come first, and NaN before all, as in
// torch.sort.
template <typename S>
MOBULA_INLINE bool outscores(S a, S b) {
  return (a > b) | ((a != a) & (b == b));
}

// The area must not be fused with a later addition, or an IoU at the threshold could differ from
// torchvision's. On a CPU, -ffp-contract=off sees to that, since product() would keep the loops
// from vectorising.
template <typename A>
MOBULA_INLINE A area_of(A width, A height) {
  return kOnGpu ? product(width, height) : width * height;
}

template <typename A>
struct Rectangle {
  A left, top, right, bottom, area;

  template <typename T>
  MOBULA_INLINE static Rectangle read(const T* row) {
    const A left = A(row[0]), top = A(row[1]), right = A(row[2]), bottom = A(row[3]);
    return {left, top, right, bottom, area_of(right - left, bottom - top)};
  }

  // The intersection over union. If a coordinate is NaN or neither box has any area, it is NaN,
  // which suppresses nothing.
  MOBULA_INLINE A iou(const Rectangle& other) const {
    const auto shared = [](A low, A other_low, A high, A other_high) {
      const A length =
          (other_high < high ? other_high : high) - (other_low > low ? other_low : low);
      return length > 0 ? length : A(0);
    };
    const A both = area_of(shared(left, other.left, right, other.right),
                           shared(top, other.top, bottom, other.bottom));
    return both / (area + other.area - both);
  }
};

}  // namespace library

#endif  // NMS_BOXES_H_
