// Where ROIAlign reads. Bilinear sampling and averaging are both separable, so a bin's value is
// the sum of data(y, x) * row weight * column weight over a few rows and columns: its taps.
#ifndef ROI_ALIGN_TAPS_H_
#define ROI_ALIGN_TAPS_H_

#include "mobula_op.h"

namespace roi_align {

// Along one side of a box. Beyond it, float32 can no longer tell the samples apart.
constexpr int64_t kMostSamples = 1 << 20;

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

// The rows or columns [first, last) that some tap reads.
struct Extent {
  int64_t first = INT64_MAX, last = 0;
  int64_t length() const { return std::max<int64_t>(last - first, 0); }
};

struct Image {
  std::vector<int64_t> boxes;
  Extent rows, columns;
  // How many elements of one channel its boxes read, counting repeats.
  double reads = 0;
};

// Keeps a product from being fused with the sum that follows. Whether a sample lies inside the
// image, and how many a bin takes, hang on the last bit, and must agree with other libraries.
template <typename G>
G rounded(G product) {
  volatile G kept = product;
  return kept;
}

template <typename A>
class Plan {
 public:
  std::vector<Image> images;
  std::vector<int64_t> padding;

  template <typename R>
  Plan(View<const R, 2> rois, int64_t batch, int64_t height, int64_t width, int64_t pooled_height,
       int64_t pooled_width, double spatial_scale, int64_t sampling_ratio, bool aligned)
      : images(batch),
        pooled_height_(pooled_height),
        bins_(pooled_height + pooled_width),
        sampling_ratio_(sampling_ratio),
        aligned_(aligned) {
    using G = decltype(A() + acc_t<R>());
    starts_.reserve(rois.shape(0) * bins_ + 1);
    taps_.reserve(rois.shape(0) * bins_ * 4);
    for (int64_t row = 0; row < rois.shape(0); ++row) {
      const G index = rois(row, 0);
      if (index < 0 && std::isfinite(index)) {
        padding.push_back(row);
        starts_.insert(starts_.end(), bins_, taps_.size());
        continue;
      }
      CHECK(index >= 0 && index < batch && index == std::floor(index))
          << "row " << row << " of rois has the batch index " << index << ", but data holds "
          << batch << " images.";
      G edges[4];
      for (int k = 0; k < 4; ++k) {
        const G coordinate = rois(row, k + 1);
        CHECK(std::isfinite(coordinate))
            << "row " << row << " of rois has the coordinate " << coordinate << ".";
        edges[k] = rounded(coordinate * G(spatial_scale)) - G(aligned ? 0.5 : 0);
      }
      Image& image = images[int64_t(index)];
      image.boxes.push_back(row);
      const double rows = add_side(row, edges[1], edges[3], pooled_height, height, image.rows);
      image.reads += rows * add_side(row, edges[0], edges[2], pooled_width, width, image.columns);
    }
    starts_.push_back(taps_.size());
  }

  Taps<A> rows(int64_t box, int64_t bin) const {
    const size_t* start = &starts_[box * bins_ + bin];
    return {taps_.data() + start[0], taps_.data() + start[1]};
  }
  Taps<A> columns(int64_t box, int64_t bin) const { return rows(box, pooled_height_ + bin); }

 private:
  // Adds the taps of the bins along one side of a box, and counts them.
  template <typename G>
  size_t add_side(int64_t row, G low, G high, int64_t bins, int64_t length, Extent& extent) {
    const G size = aligned_ ? high - low : std::max(high - low, G(1)), bin_size = size / bins;
    const G wanted = sampling_ratio_ > 0 ? G(sampling_ratio_) : std::ceil(bin_size);
    CHECK(std::isfinite(size) && wanted * bins <= kMostSamples)
        << "row " << row << " of rois is too large: a side of " << size << " would take more than "
        << kMostSamples << " samples.";
    const int64_t samples = int64_t(std::max(wanted, G(0)));
    const size_t before = taps_.size();
    for (int64_t bin = 0; bin < bins; ++bin) {
      starts_.push_back(taps_.size());
      const G start = low + rounded(bin * bin_size);
      // In rising order, also for an aligned box that is inside out.
      const auto position = [&](int64_t k) {
        return start + (G(bin_size < 0 ? samples - 1 - k : k) + G(0.5)) * bin_size / G(samples);
      };
      // Samples outside the image count as zero. Skipping them bounds the cost of a huge box.
      int64_t k = 0;
      for (int64_t step = samples / 2; step > 4; step /= 2) {
        if (k + step < samples && position(k + step) < -1) k += step;
      }
      for (G at; length > 0 && k < samples && (at = position(k)) <= length; ++k) {
        if (at < -1) continue;
        const int64_t cell = std::min(int64_t(std::max(at, G(0))), length - 1);
        const G part = cell < length - 1 ? std::max(at, G(0)) - cell : 0;
        add_tap(cell, A((1 - part) / samples), extent);
        if (part > 0) add_tap(cell + 1, A(part / samples), extent);
      }
    }
    return taps_.size() - before;
  }

  // Neighbouring samples mostly read the same cells, and share a tap for each.
  void add_tap(int64_t index, A weight, Extent& extent) {
    for (size_t k = taps_.size(); k > starts_.back() && taps_[k - 1].index >= index; --k) {
      if (taps_[k - 1].index == index) {
        taps_[k - 1].weight += weight;
        return;
      }
    }
    taps_.push_back({index, weight});
    extent = {std::min(extent.first, index), std::max(extent.last, index + 1)};
  }

  int64_t pooled_height_, bins_, sampling_ratio_;
  bool aligned_;
  std::vector<Tap<A>> taps_;
  // For each box, where the taps of each bin start: its rows' bins, then its columns'.
  std::vector<size_t> starts_;
};

}  // namespace roi_align

#endif  // ROI_ALIGN_TAPS_H_
