// ROIAlign for a GPU. An iteration is one bin in a few channels, which share the work of locating
// its samples. Neighbouring threads take neighbouring bins, so their memory accesses coalesce.
#include "box.h"

namespace library {

// Calls body(box, first channel, channels, i, j, offset in the pooled array) for each bin (i, j) of
// each box, and each block of `Lanes` channels.
template <int Lanes, typename G, typename R, typename Body>
MOBULA_INLINE void for_each_bin(View<const R, 2> rois, int64_t batch, int64_t channels,
                                int64_t height, int64_t width, const Sampling& sampling,
                                Body body) {
  // There is at least one block, so that rois is checked even if there are no channels.
  const int64_t bins = height * width, blocks = channels > 0 ? (channels + Lanes - 1) / Lanes : 1;
  parfor(rois.shape(0) * blocks * bins, [&](int64_t k) {
    const int64_t bin = k % bins, first = k / bins % blocks * Lanes, row = k / bins / blocks;
    body(Box<G>(rois, row, batch, height, width, sampling), first,
         int(math::min(channels - first, Lanes)), bin / width, bin % width,
         (row * channels + first) * bins + bin);
  });
}

}  // namespace library

template <int Lanes, typename T, typename R>
MOBULA_KERNEL forward_kernel(int64_t tasks, View<const T, 4> data, View<const R, 2> rois,
                             View<T, 4> out, double spatial_scale, int64_t sampling_ratio,
                             bool aligned) {
  using namespace library;
  using A = acc_t<T>;
  const int64_t plane = data.shape(2) * data.shape(3), bins = out.shape(2) * out.shape(3);
  for_each_bin<Lanes, Measure<T, R>>(
      rois, data.shape(0), data.shape(1), out.shape(2), out.shape(3),
      {spatial_scale, sampling_ratio, aligned},
      [&](const auto& box, int64_t first, int channels, int64_t i, int64_t j, int64_t place) {
        const int64_t start = (box.image * data.shape(1) + first) * plane;
        A sums[Lanes] = {};
        for_each_cell<A>(box, i, j, data.shape(2), data.shape(3), [&](int64_t cell, A weight) {
          for (int c = 0; c < Lanes; ++c) {
            if (c < channels) sums[c] += weight * A(data.data()[start + c * plane + cell]);
          }
        });
        for (int c = 0; c < Lanes; ++c) {
          if (c < channels) out.data()[place + c * bins] = T(sums[c]);
        }
      });
}

// Adds the gradient of the data to `gradient`. For a 16-bit T that array is float, so that small
// terms are not lost.
template <int Lanes, typename T, typename R>
MOBULA_KERNEL backward_kernel(int64_t tasks, View<const T, 4> out_gradient, View<const R, 2> rois,
                              View<acc_t<T>, 4> gradient, double spatial_scale,
                              int64_t sampling_ratio, bool aligned) {
  using namespace library;
  using A = acc_t<T>;
  const int64_t plane = gradient.shape(2) * gradient.shape(3);
  const int64_t bins = out_gradient.shape(2) * out_gradient.shape(3);
  for_each_bin<Lanes, Measure<T, R>>(
      rois, gradient.shape(0), gradient.shape(1), out_gradient.shape(2), out_gradient.shape(3),
      {spatial_scale, sampling_ratio, aligned},
      [&](const auto& box, int64_t first, int channels, int64_t i, int64_t j, int64_t place) {
        const int64_t start = (box.image * gradient.shape(1) + first) * plane;
        A given[Lanes] = {};
        for (int c = 0; c < Lanes; ++c) {
          if (c < channels) given[c] = A(out_gradient.data()[place + c * bins]);
        }
        for_each_cell<A>(
            box, i, j, gradient.shape(2), gradient.shape(3), [&](int64_t cell, A weight) {
              for (int c = 0; c < Lanes; ++c) {
                if (c < channels)
                  atomic_add(weight * given[c], gradient.data() + start + c * plane + cell);
              }
            });
      });
}
