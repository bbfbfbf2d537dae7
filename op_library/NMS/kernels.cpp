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
  // Notes a box that reaches from `low` to `high`.
  void include(double low, double high) {
    if (count_++ % 8 == 0) sample_.push_back(low);
    longest_ = std::max(longest_, high - low);
  }

  // The cells cover most of the boxes, and the two at the ends also take all those beyond them. So
  // a few distant boxes do not crowd the others into one cell.
  void divide(int64_t cells) {
    if (sample_.empty()) return;
    std::sort(sample_.begin(), sample_.end());
    const size_t margin = sample_.size() / 64;
    const double last = sample_[sample_.size() - 1 - margin];
    first_ = sample_[margin], cells_ = cells, scale_ = last > first_ ? cells / (last - first_) : 0;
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
  // Where some of the boxes start.
  std::vector<double> sample_;
  double first_ = 0, longest_ = 0, scale_ = 0;
  int64_t count_ = 0, cells_ = 1;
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

// The numbers below n, by falling key. Those with equal keys stay in order.
template <typename Key>
std::vector<int64_t> sorted(int64_t n, Key key) {
  std::vector<std::pair<decltype(key(0)), int64_t>> pairs(n);
  for (int64_t i = 0; i < n; ++i) pairs[i] = {key(i), i};
  const auto precedes = [](const auto& a, const auto& b) { return outscores(a.first, b.first); };
  if (!std::is_sorted(pairs.begin(), pairs.end(), precedes)) {
    std::stable_sort(pairs.begin(), pairs.end(), precedes);
  }
  std::vector<int64_t> order(n);
  for (int64_t k = 0; k < n; ++k) order[k] = pairs[k].second;
  return order;
}

}  // namespace library

// On return, the first `*count` elements of `kept` are the indices of the kept boxes. If there are
// `categories`, a box suppresses only those of its own.
template <typename T, typename S, typename I = int64_t>
MOBULA_FUNC void suppress(View<const T, 2> boxes, const S* scores, acc_t<T> threshold,
                          View<int64_t, 1> kept, int64_t* count, const I* categories = nullptr) {
  using namespace library;
  const int64_t n = boxes.shape(0);
  const std::vector<int64_t> by_score = sorted(n, [&](int64_t i) { return acc_t<S>(scores[i]); });
  const auto category = [&](int64_t rank) {
    return categories ? acc_t<I>(categories[by_score[rank]]) : acc_t<I>(0);
  };
  // Each category is one run of these ranks, by falling score.
  const std::vector<int64_t> ranks = sorted(n, category);
  std::vector<bool> is_kept(n);
  for (int64_t start = 0, end = 1; start < n; start = end++) {
    while (end < n && category(ranks[end]) == category(ranks[start])) ++end;
    const auto box = [&](int64_t k) {
      return Rectangle<acc_t<T>>::read(&boxes(by_score[ranks[start + k]], 0));
    };
    Grid<acc_t<T>> grid(end - start, box);
    for (int64_t k = 0, found = 0; k < end - start && found < kept.size(); ++k) {
      if (grid.is_out(k)) continue;
      is_kept[ranks[start + k]] = true, ++found;
      grid.strike_out_around(box(k), threshold);
    }
  }
  *count = 0;
  for (int64_t rank = 0; rank < n && *count < kept.size(); ++rank) {
    if (is_kept[rank]) kept((*count)++) = by_score[rank];
  }
}
