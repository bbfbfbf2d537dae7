#include "sampling.h"

// The most samples along one side of a bin, which bounds the time that a huge box takes.
constexpr int kMostSamples = 4096;

template <typename T, typename R>
MOBULA_KERNEL align_kernel(int64_t count, int64_t c, int64_t rows, int64_t columns,
                           View<const T, 4> data, View<const R, 2> rois, View<T, 4> y,
                           acc_t<T> spatial_scale, int64_t sampling_ratio, bool aligned = false) {
  static_assert(!std::is_integral_v<T>, "T must be floating-point");
  CHECK(spatial_scale > 0);
  using namespace library;
  using A = acc_t<T>;
  const int64_t height = data.shape(2), width = data.shape(3);
  parfor(count, [&](int64_t task) {
    const int64_t box = task / columns / rows, i = task / columns % rows, j = task % columns;
    const int64_t image = image_of(rois, box, data.shape(0));
    const auto number = [&](int k) { return image < 0 ? 0 : A(acc_t<R>(rois(box, k))); };
    const auto centre = [&](int k) { return number(k) * spatial_scale - A(aligned ? 0.5 : 0); };
    const auto side = [&](int k) {
      const A length = number(k) * spatial_scale;
      return !aligned && length < 1 ? 1 : length;
    };
    const auto samples_along = [&](A bin) {
      const A samples = sampling_ratio > 0 ? A(sampling_ratio) : std::ceil(bin);
      CHECK_LE(samples, kMostSamples) << "row " << box << " of rois needs too many samples a bin.";
      return image < 0 || height * width == 0 || samples < 0 ? 0 : int(samples);
    };
    const A bin_width = side(3) / columns, bin_height = side(4) / rows;
    const int wide = samples_along(bin_width), tall = samples_along(bin_height);
    const A cos = math::cos(number(5)), sin = math::sin(number(5));

    for (int64_t first = 0; first < c; first += kChannels) {
      const int64_t channels = math::min<int64_t>(c - first, kChannels);
      A sums[kChannels] = {};
      for (int down = 0; down < tall; ++down) {
        A line[kChannels] = {};  // One running sum of millions of samples would drift.
        for (int across = 0; across < wide; ++across) {
          // This is the sample's place in the box, from its centre.
          const A s = (j - A(0.5) * columns + (across + A(0.5)) / wide) * bin_width;
          const A t = (i - A(0.5) * rows + (down + A(0.5)) / tall) * bin_height;
          const A u = centre(1) + s * cos + t * sin, v = centre(2) + t * cos - s * sin;
          if (u < -1 || u > width || v < -1 || v > height) continue;
          const Between<A> row(v, height), column(u, width);
          for (int64_t k = 0; k < channels; ++k) {
            line[k] += bilinear(&data(image, first + k, 0, 0), width, row, column);
          }
        }
        for (int64_t k = 0; k < channels; ++k) sums[k] += line[k];
      }
      const A share = A(1) / math::max(wide * tall, 1);
      for (int64_t k = 0; k < channels; ++k) y(box, first + k, i, j) = sums[k] * share;
    }
  });
}
