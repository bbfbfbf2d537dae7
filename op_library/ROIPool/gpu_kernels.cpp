// ROIPool for a GPU. An iteration is one element of the pooled array.
#include "bins.h"

namespace library {

// Calls body(element, offset) for each element of the pooled array. The offset is that of the bin's
// first maximum in data, or -1 if the bin is empty or the box is padding.
template <typename T, typename R, typename Pooled, typename Body>
MOBULA_INLINE void for_each_maximum(View<const T, 4> data, View<const R, 2> rois,
                                    const Pooled& pooled, double scale, Body body) {
  using A = acc_t<T>;
  const int64_t height = pooled.shape(2), width = pooled.shape(3), depth = data.shape(1);
  // Each box gets at least one iteration, so that rois is checked even if there are no channels.
  const int64_t count = math::max(depth * height * width, 1);
  parfor(rois.shape(0) * count, [&](int64_t k) {
    const Roi<Measure<T, R>> roi(rois, k / count, data.shape(0), scale);
    if (depth == 0) return;
    if (roi.image < 0) return body(k, -1);
    const Cells rows = cells_of(roi.top, roi.bottom, k / width % height, height, data.shape(2));
    const Cells columns = cells_of(roi.left, roi.right, k % width, width, data.shape(3));
    const int64_t plane = roi.image * depth + k % count / (height * width);
    int64_t best = -1;
    A top = 0;
    for (int64_t y = rows.first; y < rows.last; ++y) {
      for (int64_t x = columns.first; x < columns.last; ++x) {
        const int64_t at = (plane * data.shape(2) + y) * data.shape(3) + x;
        const A v = data.data()[at];
        if (best < 0 || v > top || (v != v && top == top)) best = at, top = v;
      }
    }
    body(k, best);
  });
}

}  // namespace library

template <typename T, typename R>
MOBULA_KERNEL forward_kernel(int64_t tasks, View<const T, 4> data, View<const R, 2> rois,
                             View<T, 4> out, double spatial_scale) {
  library::for_each_maximum(data, rois, out, spatial_scale, [&](int64_t k, int64_t at) {
    out.data()[k] = at < 0 ? T(0.f) : data.data()[at];
  });
}

// Adds the gradient of the data to `gradient`.
template <typename T, typename R>
MOBULA_KERNEL backward_kernel(int64_t tasks, View<const T, 4> data, View<const R, 2> rois,
                              View<const T, 4> out_gradient, View<acc_t<T>, 4> gradient,
                              double spatial_scale) {
  library::for_each_maximum(data, rois, out_gradient, spatial_scale, [&](int64_t k, int64_t at) {
    if (at >= 0) atomic_add(acc_t<T>(out_gradient.data()[k]), gradient.data() + at);
  });
}
