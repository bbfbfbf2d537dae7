// Where a box's samples lie. The CPU's kernels and the GPU's share this, and so agree.
#ifndef ROI_ALIGN_BOX_H_
#define ROI_ALIGN_BOX_H_

#include "mobula_op.h"

namespace roi_align {

// Along one side of a box. Beyond it, float32 can no longer tell the samples apart.
constexpr int kMostSamples = 1 << 20;

struct Sampling {
  double spatial_scale;
  int64_t ratio;
  bool aligned;
};

// A product that is not fused with the sum that follows. Whether a sample lies inside the image,
// and how many a bin takes, hang on the last bit, and must agree with other libraries.
template <typename G>
MOBULA_INLINE G product(G a, G b) {
#if defined(__NVCC__) && MOBULA_ON_GPU
  return sizeof(G) == 4 ? G(__fmul_rn(a, b)) : G(__dmul_rn(a, b));
#else
  volatile G kept = a * b;
  return kept;
#endif
}

template <typename G>
MOBULA_INLINE bool is_finite(G x) {
  return math::abs(x) <= std::numeric_limits<G>::max();
}

template <typename G>
struct Side {
  G low, bin_size;
  int samples;

  // Calls body(cell, part) for each sample of a bin that counts, in rising order. It lies `part` of
  // the way from that cell to the next.
  template <typename Body>
  MOBULA_INLINE void for_each_sample(int64_t bin, int64_t length, Body body) const {
    const G start = low + product(G(bin), bin_size);
    // An aligned box may be inside out.
    const auto position = [&](int k) {
      return start + (G(bin_size < 0 ? samples - 1 - k : k) + G(0.5)) * bin_size / G(samples);
    };
    // Samples outside the image count as zero. Skipping them bounds the cost of a huge box.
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

template <typename G>
struct Box {
  // Negative for padding.
  int64_t image = -1;
  Side<G> rows = {}, columns = {};

  template <typename R>
  MOBULA_INLINE Box(View<const R, 2> rois, int64_t row, int64_t batch, int64_t pooled_height,
                    int64_t pooled_width, const Sampling& sampling) {
    const G index = acc_t<R>(rois(row, 0));
    if (index < 0 && is_finite(index)) return;
    CHECK(index >= 0 && index < batch && index == G(int64_t(index)))
        << "row " << row << " of rois has the batch index " << index << ", but data holds " << batch
        << " images.";
    const auto edge = [&](int column) {
      const G coordinate = acc_t<R>(rois(row, column));
      CHECK(is_finite(coordinate))
          << "row " << row << " of rois has the coordinate " << coordinate << ".";
      return product(coordinate, G(sampling.spatial_scale)) - G(sampling.aligned ? 0.5 : 0);
    };
    const auto side = [&](G low, G high, int64_t bins) {
      const G size = sampling.aligned || high - low > 1 ? high - low : 1, bin_size = size / bins;
      const G wanted = sampling.ratio > 0 ? G(sampling.ratio) : std::ceil(bin_size);
      CHECK(is_finite(high - low) && wanted * bins <= kMostSamples)
          << "row " << row << " of rois is too large: a side of " << high - low
          << " would take more than " << +kMostSamples << " samples.";
      return Side<G>{low, bin_size, wanted > 0 ? int(wanted) : 0};
    };
    image = int64_t(index);
    columns = side(edge(1), edge(3), pooled_width);
    rows = side(edge(2), edge(4), pooled_height);
  }
};

// The type that boxes are measured in.
template <typename T, typename R>
using Measure = decltype(acc_t<T>() + acc_t<R>());

}  // namespace roi_align

#endif  // ROI_ALIGN_BOX_H_
