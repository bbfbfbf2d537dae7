// NMS for a CPU. The boxes are taken by falling score, and each one that is kept strikes out those
// that it suppresses. A grid finds the few that are near enough, so one thread is enough.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "boxes.h"

namespace library {

// One axis of the grid. A box belongs to the cell in which it starts.
class Axis {
 public:
  // Widens the axis to hold a box that reaches from `low` to `high`.
  void include(double low, double high) {
    first_ = std::min(first_, low), last_ = std::max(last_, low);
    longest_ = std::max(longest_, high - low);
  }

  void divide(int64_t cells) {
    cells_ = cells, scale_ = last_ > first_ ? cells / (last_ - first_) : 0;
  }

  int64_t cell(double at) const {
    const double place = (at - first_) * scale_;
    return place > 0 ? int64_t(std::min(place, cells_ - 1.0)) : 0;
  }

  // The first and the last cell of the boxes that overlap this one by more than `share` of its own
  // length and of theirs. An IoU above `share` needs that along both axes.
  std::pair<int64_t, int64_t> reach(double low, double high, double share) const {
    const double slack = (1 - share) * (high - low);
    const double behind = share > 0 ? std::min(longest_, slack / share) : longest_;
    return {cell(low - behind * 1.001), cell(share > 0 ? low + slack : high)};
  }

 private:
  double first_ = INFINITY, last_ = -INFINITY, longest_ = 0, scale_ = 0;
  int64_t cells_ = 1;
};

// The boxes, sorted by cell, row after row. Neighbours in a row are thus tested in one vector loop.
template <typename A>
class Grid {
 public:
  // `box(i)` reads a box.
  template <typename Read>
  Grid(int64_t n, Read box)
      : columns_(std::sqrt(n) + 1),
        rows_(columns_ / 4 + 1),
        starts_(rows_ * columns_ + 1),
        places_(n),
        is_out_(n),
        left_(n),
        top_(n),
        right_(n),
        bottom_(n),
        area_(n) {
    for (int64_t i = 0; i < n; ++i) {
      const Rectangle<A> b = box(i);
      if (takes_part(b)) across_.include(b.left, b.right), down_.include(b.top, b.bottom);
    }
    across_.divide(columns_), down_.divide(rows_);
    for (int64_t i = 0; i < n; ++i) ++starts_[cell_of(box(i))];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (int64_t i = 0; i < n; ++i) {
      const Rectangle<A> b = box(i);
      const int64_t k = places_[i] = --starts_[cell_of(b)];
      left_[k] = b.left, top_[k] = b.top, right_[k] = b.right, bottom_[k] = b.bottom;
      area_[k] = b.area;
    }
  }

  bool is_out(int64_t i) const { return is_out_[places_[i]]; }

  void strike_out_around(const Rectangle<A> box, A threshold) {
    if (!takes_part(box)) return;
    // The margin covers the rounding of an IoU, unless its areas are near underflow.
    const double share = double(threshold) * box.area > 1e-30 ? 0.999 * threshold : 0;
    const auto [first_row, last_row] = down_.reach(box.top, box.bottom, share);
    const auto [first, last] = across_.reach(box.left, box.right, share);
    for (int64_t row = first_row; row <= last_row; ++row) {
      const int64_t begin = starts_[row * columns_ + first],
                    end = starts_[row * columns_ + last + 1];
      for (int64_t k = begin; k < end; ++k) {
        is_out_[k] |= box.iou({left_[k], top_[k], right_[k], bottom_[k], area_[k]}) > threshold;
      }
    }
  }

 private:
  // Any other box has an IoU of 0 or NaN with every box.
  static bool takes_part(const Rectangle<A>& box) {
    return box.right > box.left && box.bottom > box.top && is_finite(box.area);
  }

  int64_t cell_of(const Rectangle<A>& box) const {
    return down_.cell(box.top) * columns_ + across_.cell(box.left);
  }

  const int64_t columns_, rows_;
  Axis across_, down_;
  // Where each cell's boxes start, and where each box has gone.
  std::vector<int64_t> starts_, places_;
  std::vector<std::conditional_t<sizeof(A) == 4, int32_t, uint64_t>> is_out_;
  std::vector<A> left_, top_, right_, bottom_, area_;
};

}  // namespace library

// On return, the first `*count` elements of `kept` are the indices of the kept boxes.
template <typename T, typename S>
MOBULA_FUNC void suppress(View<const T, 2> boxes, const S* scores, acc_t<T> threshold,
                          View<int64_t, 1> kept, int64_t* count) {
  using namespace library;
  const int64_t n = boxes.shape(0);
  const auto box = [&](int64_t i) { return Rectangle<acc_t<T>>::read(&boxes(i, 0)); };
  std::vector<std::pair<acc_t<S>, int64_t>> order(n);
  for (int64_t i = 0; i < n; ++i) order[i] = {scores[i], i};
  std::stable_sort(order.begin(), order.end(),
                   [](const auto& a, const auto& b) { return outscores(a.first, b.first); });

  Grid<acc_t<T>> grid(n, box);
  int64_t total = 0;
  for (int64_t k = 0; k < n && total < kept.size(); ++k) {
    if (grid.is_out(order[k].second)) continue;
    kept(total++) = order[k].second;
    grid.strike_out_around(box(order[k].second), threshold);
  }
  *count = total;
}
