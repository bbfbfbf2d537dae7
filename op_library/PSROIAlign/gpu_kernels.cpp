// PSROIAlign for a GPU. An iteration is one element of the pooled array.
#include "box.h"

namespace library {

// For each element of the pooled array, calls body(element, offset in data, weight, sum) for each
// pixel that it reads, and then done(element, sum). The sum starts at zero.
template <typename T, typename R, typename Data, typename Pooled, typename Body, typename Done>
MOBULA_INLINE void for_each_read(const Data& data, View<const R, 2> rois, const Pooled& pooled,
                                 const Sampling& sampling, Body body, Done done) {
  // Each box gets at least one iteration, so that rois is checked even if there are no channels.
  const int64_t height = pooled.shape(2), width = pooled.shape(3),
                count = math::max(data.shape(1), 1);
  parfor(rois.shape(0) * count, [&](int64_t k) {
    const Box<Measure<T, R>> box(rois, k / count, data.shape(0), height, width, sampling);
    if (data.shape(1) == 0) return;
    const int64_t start = (box.image * count + k % count) * data.shape(2) * data.shape(3);
    acc_t<T> sum = 0;
    for_each_cell<acc_t<T>>(
        box, k / width % height, k % width, data.shape(2), data.shape(3),
        [&](int64_t cell, acc_t<T> weight) { body(k, start + cell, weight, sum); });
    done(k, sum);
  });
}

}  // namespace library

template <typename T, typename R>
MOBULA_KERNEL forward_kernel(int64_t tasks, View<const T, 4> data, View<const R, 2> rois,
                             View<T, 4> out, double spatial_scale, int64_t sampling_ratio,
                             bool aligned) {
  using A = acc_t<T>;
  library::for_each_read<T>(
      data, rois, out, {spatial_scale, sampling_ratio, aligned},
      [&](int64_t, int64_t at, A weight, A& sum) { sum += weight * A(data.data()[at]); },
      [&](int64_t k, A sum) { out.data()[k] = T(sum); });
}

// Adds the gradient of the data to `gradient`.
template <typename T, typename R>
MOBULA_KERNEL backward_kernel(int64_t tasks, View<const T, 4> out_gradient, View<const R, 2> rois,
                              View<acc_t<T>, 4> gradient, double spatial_scale,
                              int64_t sampling_ratio, bool aligned) {
  using A = acc_t<T>;
  library::for_each_read<T>(
      gradient, rois, out_gradient, {spatial_scale, sampling_ratio, aligned},
      [&](int64_t k, int64_t at, A weight, A) {
        atomic_add(weight * A(out_gradient.data()[k]), gradient.data() + at);
      },
      [](int64_t, A) {});
}
