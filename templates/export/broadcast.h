// Lays out a formula's loop, as mobula_ops/_front_ends/declared/formula_layout.py does in Python.
// Both must cut it into the same tasks, since those decide the order of a gradient's sums.
#ifndef MOBULA_EXPORT_BROADCAST_H_
#define MOBULA_EXPORT_BROADCAST_H_

#include "call.h"

namespace exported {

class Broadcast {
 public:
  // The formula's parameters are the call's first arrays, and all its numbers.
  explicit Broadcast(const Call& call) : call_(call), count_(call.numbers.size()) {
    int rank = 0;
    for (int k = 0; k < count_; ++k) rank = std::max(rank, call.arrays[k].shape.rank());
    result = Shape::ones(rank);
    for (int axis = -rank; axis < 0; ++axis) add(axis);
  }

  // Each parameter is an array or a number, unless it has a default.
  void require_one(int k, bool has_default) const {
    const int given = bool(call_.arrays[k]) + bool(call_.numbers[k]);
    if (given == 1 || (given == 0 && has_default)) return;
    fail("'", call_.pass.arguments[k].name, given ? "' was given twice." : "' is missing.");
  }

  // Whether the parameter has the result's shape. A number counts as having it.
  bool is_whole(int k) const {
    return std::all_of(axes_, axes_ + rank_, [&](const Axis& axis) { return axis.has(k); });
  }

  // Whether a kernel of this rank can run the loop. On a GPU, one of rank 4 has indices of 32 bits.
  bool fits(int rank) const {
    return rank_ <= rank && !(rank == 4 && call_.is_on_gpu() && result.size() > INT32_MAX);
  }

  // The rest is for a kernel of some rank, and needs this call first.
  void lay_out(int rank) {
    std::copy_backward(axes_, axes_ + rank_, axes_ + rank);
    std::fill_n(axes_, rank - rank_, Axis{1, 0});
    rank_ = rank;
    int64_t counts[MOBULA_MOST_AXES], run = 1;
    const int64_t wanted = smaller(256, result.size() / 4096);
    for (int d = rank; d--;) {
      run *= length(d);
      counts[d] = larger(1, smaller(wanted, smaller(length(d) / 16, run / 256)));
    }
    const int64_t most = *std::max_element(counts, counts + rank);
    while (4 * counts[axis] <= most) ++axis;
    tasks = counts[axis];
  }

  int64_t length(int d) const { return axes_[d].length; }

  // A bit for each axis that the array has in full. A number has none.
  int64_t mask(int k) const {
    if (!call_.arrays[k]) return 0;
    int64_t mask = -1;
    for (int d = 0; d < rank_; ++d) mask &= ~(int64_t(!axes_[d].has(k)) << d);
    return mask;
  }

  int64_t copies(int k) const { return call_.is_on_gpu() || mask(k) >> axis & 1 ? 1 : tasks; }

  int64_t threads(int64_t item_bytes) const {
    if (!call_.is_on_gpu()) return tasks;
    const int64_t last = length(rank_ - 1);
    const int64_t packs = result.size() / last * ((last * item_bytes + 15) / 16);
    return (packs + 255) / 256 * 256;
  }

  Shape result;
  int axis = 0;
  int64_t tasks = 1;

 private:
  struct Axis {
    bool has(int k) const { return !(repeating >> k & 1); }

    int64_t length;
    // A bit for each array that is broadcast along it.
    uint64_t repeating;
  };

  // An axis is merged with the one before it if the same arrays are broadcast along both.
  void add(int axis) {
    int64_t& length = result.from_end(axis);
    uint64_t repeating = 0;
    for (int k = 0; k < count_; ++k) {
      const int64_t own = call_.arrays[k].shape.from_end(axis);
      if (own != 1 && length != 1 && own != length) refuse();
      if (own != 1) length = own;
      repeating |= uint64_t(own == 1 && call_.arrays[k]) << k;
    }
    if (length == 1) return;
    if (rank_ == 0 || axes_[rank_ - 1].repeating != repeating) axes_[rank_++] = {1, repeating};
    axes_[rank_ - 1].length = product(axes_[rank_ - 1].length, length);
  }

  [[noreturn]] void refuse() const {
    std::string listed;
    for (int k = 0; k < count_; ++k) {
      if (!call_.arrays[k]) continue;
      listed += std::string(listed.empty() ? "'" : " and '") + call_.pass.arguments[k].name + "' " +
                call_.arrays[k].shape.text();
    }
    fail("the shapes of ", listed, " do not broadcast.");
  }

  const Call& call_;
  const int count_;
  int rank_ = 0;
  Axis axes_[MOBULA_MOST_AXES];
};

}  // namespace exported

#endif  // MOBULA_EXPORT_BROADCAST_H_
