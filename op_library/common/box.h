// Reads the boxes of the pooling operators, and locates their samples. The CPU and GPU kernels
// share this code, so that they agree.
#ifndef LIBRARY_BOX_H_
#define LIBRARY_BOX_H_

#include "loops.h"

namespace library {

// The most samples along one side of a box. With more, float32 could not tell them apart.
constexpr int kMostSamples = 1 << 20;

struct Sampling {
  double spatial_scale;
  int64_t ratio;
  bool aligned;
};

// The bins along one axis of a box: where the first starts, their size, and the samples in each.
template <typename G>
struct Side {
  G low, bin_size;
  int samples;

  // Calls body(cell, part) for the samples of one bin, in rising order, except those more than a
  // pixel outside the image. A sample lies the fraction `part` of the way from the pixel `cell` to
  // the next.
  template <typename Body>
  MOBULA_INLINE void for_each_sample(int64_t bin, int64_t length, Body body) const {
    const G start = low + product(G(bin), bin_size);
    // An aligned box may have a negative size. Its samples are then visited in reverse.
    const auto position = [&](int k) {
      return start + (G(bin_size < 0 ? samples - 1 - k : k) + G(0.5)) * bin_size / G(samples);
    };
    // Samples outside the image count as zero. A binary search skips most of those before the
    // image, which bounds the cost of a huge box.
    int k = 0;
    for (int step = samples / 2; step > 4; step /= 2) {
      if (k + step < samples && position(k + step) < -1) k += step;
    }
    for (G at; length > 0 && k < samples && (at = position(k)) <= length; ++k) {
      if (at < -1) continue;
      at = at > 0 ? at : 0;
      const int64_t cell = int64_t(at) < length - 1 ? int64_t(at) : length - 1;
      body(cell, cell < length - 1 ? at - cell : G(0));
    }
  }
};

// One row of rois, checked and scaled to the pixels of the image.
template <typename G>
struct Roi {
  // The batch index. It is negative if the row is padding.
  int64_t image = -1;
  G left = 0, top = 0, right = 0, bottom = 0;

  template <typename R>
  MOBULA_INLINE Roi(View<const R, 2> rois, int64_t row, int64_t batch, double scale) {
    const G index = acc_t<R>(rois(row, 0));
    if (index < 0 && is_finite(index)) return;
    CHECK(index >= 0 && index < batch && index == G(int64_t(index)))
        << "row " << row << " of rois has the batch index " << index << ", but data holds " << batch
        << " images.";
    const auto edge = [&](int column) {
      const G coordinate = acc_t<R>(rois(row, column));
      CHECK(is_finite(coordinate))
          << "row " << row << " of rois has the coordinate " << coordinate << ".";
      return product(coordinate, G(scale));
    };
    image = int64_t(index);
    left = edge(1), top = edge(2), right = edge(3), bottom = edge(4);
    CHECK(is_finite(right - left) && is_finite(bottom - top))
        << "row " << row << " of rois is too large.";
  }
};

// One row of rois, divided into bins for ROIAlign and PSROIAlign.
template <typename G>
struct Box {
  // The batch index. It is negative if the row is padding.
  int64_t image = -1;
  Side<G> rows = {}, columns = {};

  template <typename R>
  MOBULA_INLINE Box(View<const R, 2> rois, int64_t row, int64_t batch, int64_t pooled_height,
                    int64_t pooled_width, const Sampling& sampling) {
    const Roi<G> roi(rois, row, batch, sampling.spatial_scale);
    if (roi.image < 0) return;
    const G shift = sampling.aligned ? 0.5 : 0;
    const auto side = [&](G low, G high, int64_t bins) {
      const G size = sampling.aligned || high - low > 1 ? high - low : 1, bin_size = size / bins;
      const G wanted = sampling.ratio > 0 ? G(sampling.ratio) : rounded_up(bin_size);
      CHECK(wanted * bins <= kMostSamples)
          << "row " << row << " of rois is too large: a side of " << high - low
          << " would take more than " << +kMostSamples << " samples.";
      return Side<G>{low, bin_size, wanted > 0 ? int(wanted) : 0};
    };
    image = roi.image;
    columns = side(roi.left - shift, roi.right - shift, pooled_width);
    rows = side(roi.top - shift, roi.bottom - shift, pooled_height);
  }
};

// Calls body(offset in a plane, weight) for the pixels, up to four, that each sample of the bin (i,
// j) reads. The weights include the division by the number of samples.
template <typename A, typename G, typename Body>
MOBULA_INLINE void for_each_cell(const Box<G>& box, int64_t i, int64_t j, int64_t height,
                                 int64_t width, Body body) {
  const A share = 1 / (A(box.rows.samples) * A(box.columns.samples));
  box.rows.for_each_sample(i, height, [&](int64_t y, G down) {
    box.columns.for_each_sample(j, width, [&](int64_t x, G right) {
      const int64_t at = y * width + x;
      body(at, share * A((1 - down) * (1 - right)));
      if (right > 0) body(at + 1, share * A((1 - down) * right));
      if (down > 0) body(at + width, share * A(down * (1 - right)));
      if (down > 0 && right > 0) body(at + width + 1, share * A(down * right));
    });
  });
}

}  // namespace library

#endif  // LIBRARY_BOX_H_
