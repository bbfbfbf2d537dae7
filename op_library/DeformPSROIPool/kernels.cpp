#include "sampling.h"

template <typename T, typename R>
MOBULA_KERNEL pool_kernel(int64_t count, View<const T, 4> data, View<const R, 2> rois, View<T, 4> y,
                          acc_t<T> spatial_scale, int64_t output_dim, int64_t group_size,
                          int64_t pooled_size, int64_t part_size, int64_t sample_per_part = 1,
                          acc_t<T> trans_std = 0, bool no_trans = false, const T* trans = nullptr,
                          int64_t planes = 2) {
  static_assert(!std::is_integral_v<T>, "T must be floating-point");
  CHECK(spatial_scale > 0 && sample_per_part > 0 && planes % 2 == 0 &&
        2 * output_dim % planes == 0);
  using namespace library;
  using A = acc_t<T>;
  const int64_t height = data.shape(2), width = data.shape(3),
                per_class = output_dim / (planes / 2);
  parfor(count, [&](int64_t task) {
    const int64_t box = task / pooled_size / pooled_size;
    const int64_t i = task / pooled_size % pooled_size, j = task % pooled_size;
    const int64_t image = image_of(rois, box, data.shape(0));
    const bool is_empty = image < 0 || height * width == 0;
    const auto edge = [&](int k) { return image < 0 ? 0 : std::round(A(acc_t<R>(rois(box, k)))); };
    const A left = edge(1) * spatial_scale - A(0.5), top = edge(2) * spatial_scale - A(0.5);
    const A box_width = math::max((edge(3) + 1) * spatial_scale - A(0.5) - left, A(0.1));
    const A box_height = math::max((edge(4) + 1) * spatial_scale - A(0.5) - top, A(0.1));
    const A bin_width = box_width / pooled_size, bin_height = box_height / pooled_size;
    // This bin's place in a coarser grid with so many cells along each side.
    const auto cell = [&](int64_t side) {
      return i * side / pooled_size * side + j * side / pooled_size;
    };
    const int64_t part = cell(part_size), group = cell(group_size);

    for (int64_t kind = 0; kind < planes / 2; ++kind) {
      const auto shift = [&](int axis) -> A {
        if (no_trans || !trans) return 0;
        return trans[(box * planes + 2 * kind + axis) * part_size * part_size + part] * trans_std;
      };
      const A first_u = j * bin_width + left + shift(0) * box_width;
      const A first_v = i * bin_height + top + shift(1) * box_height;
      for (int64_t done = 0; done < per_class; done += kChannels) {
        const int64_t first = kind * per_class + done;
        const int64_t channels = math::min<int64_t>(per_class - done, kChannels);
        A sums[kChannels] = {};
        int64_t samples = 0;
        for (int64_t down = 0; down < (is_empty ? 0 : sample_per_part); ++down) {
          for (int64_t across = 0; across < sample_per_part; ++across) {
            const A u = first_u + across * (bin_width / sample_per_part);
            const A v = first_v + down * (bin_height / sample_per_part);
            if (u < A(-0.5) || u > width - A(0.5) || v < A(-0.5) || v > height - A(0.5)) continue;
            const Between<A> row(v, height), column(u, width);
            for (int64_t c = 0; c < channels; ++c) {
              const T* const plane =
                  &data(image, (first + c) * group_size * group_size + group, 0, 0);
              sums[c] += bilinear(plane, width, row, column);
            }
            ++samples;
          }
        }
        const A share = A(1) / math::max<int64_t>(samples, 1);
        for (int64_t c = 0; c < channels; ++c) y(box, first + c, i, j) = sums[c] * share;
      }
    }
  });
}
