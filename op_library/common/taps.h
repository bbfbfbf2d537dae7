// Works out which pixels the CPU kernels of ROIAlign and PSROIAlign read. Bilinear sampling and
// averaging are both separable, so a bin's value is the sum of data(y, x) * row weight * column
// weight over a few rows and columns. Such a row or column, with its weight, is called a tap.
#ifndef LIBRARY_TAPS_H_
#define LIBRARY_TAPS_H_

#include <vector>

#include "box.h"
#include "tile.h"

namespace library {

template <typename A>
struct Tap {
  int64_t index;
  A weight;
};

template <typename A>
struct Taps {
  const Tap<A>*first, *last;
  const Tap<A>* begin() const { return first; }
  const Tap<A>* end() const { return last; }
};

// The taps of every bin of every box, and the boxes grouped by image. `padding` lists the rows of
// rois that belong to no image.
template <typename A>
class Plan {
 public:
  std::vector<Image> images;
  std::vector<int64_t> padding;

  template <typename R>
  Plan(View<const R, 2> rois, int64_t batch, int64_t height, int64_t width, int64_t pooled_height,
       int64_t pooled_width, const Sampling& sampling)
      : images(batch), pooled_height_(pooled_height), bins_(pooled_height + pooled_width) {
    starts_.reserve(rois.shape(0) * bins_ + 1);
    taps_.reserve(rois.shape(0) * bins_ * 4);
    for (int64_t row = 0; row < rois.shape(0); ++row) {
      const Box<Measure<A, R>> box(rois, row, batch, pooled_height, pooled_width, sampling);
      if (box.image < 0) {
        padding.push_back(row);
        starts_.insert(starts_.end(), bins_, taps_.size());
        continue;
      }
      Image& image = images[box.image];
      image.boxes.push_back(row);
      const double rows = add_side(box.rows, pooled_height, height, image.rows);
      image.reads += rows * add_side(box.columns, pooled_width, width, image.columns);
    }
    starts_.push_back(taps_.size());
  }

  Taps<A> rows(int64_t box, int64_t bin) const {
    const size_t* start = &starts_[box * bins_ + bin];
    return {taps_.data() + start[0], taps_.data() + start[1]};
  }
  Taps<A> columns(int64_t box, int64_t bin) const { return rows(box, pooled_height_ + bin); }

 private:
  // Adds the taps of the bins along one side of a box, and returns how many it added.
  template <typename G>
  size_t add_side(const Side<G>& side, int64_t bins, int64_t length, Extent& extent) {
    const size_t before = taps_.size();
    for (int64_t bin = 0; bin < bins; ++bin) {
      starts_.push_back(taps_.size());
      side.for_each_sample(bin, length, [&](int64_t cell, G part) {
        add_tap(cell, A((1 - part) / side.samples), extent);
        if (part > 0) add_tap(cell + 1, A(part / side.samples), extent);
      });
    }
    return taps_.size() - before;
  }

  // Neighbouring samples mostly read the same pixels, so a bin's taps with the same index are
  // merged.
  void add_tap(int64_t index, A weight, Extent& extent) {
    for (size_t k = taps_.size(); k > starts_.back() && taps_[k - 1].index >= index; --k) {
      if (taps_[k - 1].index == index) {
        taps_[k - 1].weight += weight;
        return;
      }
    }
    taps_.push_back({index, weight});
    extent.include(index, index + 1);
  }

  int64_t pooled_height_, bins_;
  std::vector<Tap<A>> taps_;
  // The index in taps_ at which each bin's taps start. For each box it lists the bins along the
  // height, and then those along the width.
  std::vector<size_t> starts_;
};

}  // namespace library

#endif  // LIBRARY_TAPS_H_
