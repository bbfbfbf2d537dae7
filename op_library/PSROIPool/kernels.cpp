#include "sampling.h"

// The bins along one axis of a box, whose edges are rounded to whole pixels.
template <typename A>
struct Bins {
  A start, size;
  int64_t length;

  MOBULA_DEVICE Bins(A low, A high, int64_t count, int64_t length)
      : start(std::round(low)),
        size(math::max(std::round(high) - start, A(1)) / count),
        length(length) {}

  // A bin covers the pixels from `first` up to `last`. As in torchvision, no bin has the image's
  // last row or column.
  MOBULA_DEVICE int64_t first(int64_t bin) const { return inside(std::floor(bin * size)); }
  MOBULA_DEVICE int64_t last(int64_t bin) const { return inside(std::ceil((bin + 1) * size)); }
  MOBULA_DEVICE int64_t inside(A offset) const {
    return start + offset > 0 && length > 0 ? math::min(start + offset, A(length - 1)) : 0;
  }
};

template <typename T, typename R>
MOBULA_KERNEL pool_kernel(int64_t count, int64_t channels, int64_t rows, int64_t columns,
                          View<const T, 4> data, View<const R, 2> rois, View<T, 4> y,
                          acc_t<T> spatial_scale) {
  static_assert(!std::is_integral_v<T>, "T must be floating-point");
  CHECK(spatial_scale > 0 && data.shape(1) == channels * rows * columns);
  using A = acc_t<T>;
  parfor(count, [&](int64_t task) {
    const int64_t box = task / rows, i = task % rows;
    const int64_t image = library::image_of(rois, box, data.shape(0));
    const auto edge = [&](int k) { return A(acc_t<R>(rois(box, k))) * spatial_scale; };
    const Bins<A> down(edge(2), edge(4), rows, data.shape(2));
    const Bins<A> across(edge(1), edge(3), columns, data.shape(3));
    const int64_t top = down.first(i), bottom = image < 0 ? top : down.last(i);
    for (int64_t j = 0; j < columns; ++j) {
      const int64_t left = across.first(j), right = across.last(j);
      const A share = A(1) / math::max<int64_t>((bottom - top) * (right - left), 1);
      for (int64_t channel = 0; channel < channels; ++channel) {
        const int64_t source = (channel * rows + i) * columns + j;
        A sum = 0;
        for (int64_t row = top; row < bottom; ++row) {
          for (int64_t k = left; k < right; ++k) sum += data(image, source, row, k);
        }
        y(box, channel, i, j) = sum * share;
      }
    }
  });
}
