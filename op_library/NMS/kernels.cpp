// NMS for a CPU. The boxes are sorted by falling score and then taken in rounds. All threads test a
// round's boxes against those kept in earlier rounds, and one thread then tests the survivors
// against each other.
#include <algorithm>

#include "boxes.h"

namespace library {

constexpr int64_t kRound = 256;

// The boxes kept so far, as five rows that lie `stride` apart: left, top, right, bottom and area.
template <typename A>
struct Kept {
  A* rows;
  int64_t stride;

  void set(int64_t k, const Rectangle<A>& box) const {
    rows[k] = box.left, rows[stride + k] = box.top, rows[2 * stride + k] = box.right;
    rows[3 * stride + k] = box.bottom, rows[4 * stride + k] = box.area;
  }

  // Whether any of the kept boxes [first, last) suppresses `box`.
  bool suppress(const Rectangle<A> box, int64_t first, int64_t last, A threshold) const {
    const A *const left = rows, *const top = left + stride, *const right = top + stride;
    const A *const bottom = right + stride, *const area = bottom + stride;
    for (; first < last; first += 256) {
      std::conditional_t<sizeof(A) == 4, int32_t, int64_t> hits = 0;
      for (int64_t k = first; k < math::min(first + 256, last); ++k) {
        hits += box.iou({left[k], top[k], right[k], bottom[k], area[k]}) > threshold;
      }
      if (hits) return true;
    }
    return false;
  }
};

}  // namespace library

// On return, the first `*count` elements of `order` are the indices of the kept boxes. `rows` and
// `is_out` are scratch memory. `rows` has a column for each box that may be kept.
template <typename T, typename S>
MOBULA_KERNEL suppress_kernel(int64_t threads, View<const T, 2> boxes, const S* scores,
                              acc_t<T> threshold, int64_t most, View<acc_t<T>, 2> rows,
                              int64_t* order, uint8_t* is_out, int64_t* count) {
  using namespace library;
  using Box = Rectangle<acc_t<T>>;
  const int64_t n = boxes.shape(0);
  const Kept<acc_t<T>> kept{rows.data(), rows.shape(1)};
  parfor(1, [&](int64_t) {
    for (int64_t i = 0; i < n; ++i) order[i] = i;
    std::stable_sort(order, order + n, [&](int64_t i, int64_t j) {
      return outscores<acc_t<S>>(scores[i], scores[j]);
    });
    *count = 0;
  });
  for (int64_t start = 0; start < n; start += kRound) {
    __syncthreads();
    const int64_t before = *count, size = math::min(n - start, kRound);
    if (before == most) return;
    parfor(size, [&](int64_t k) {
      is_out[start + k] =
          kept.suppress(Box::read(&boxes(order[start + k], 0)), 0, before, threshold);
    });
    __syncthreads();
    parfor(1, [&](int64_t) {
      int64_t total = before;
      for (int64_t k = start; k < start + size && total < most; ++k) {
        const Box box = Box::read(&boxes(order[k], 0));
        if (is_out[k] || kept.suppress(box, before, total, threshold)) continue;
        kept.set(total, box);
        order[total++] = order[k];
      }
      *count = total;
    });
  }
}
