#include "sampling.h"

template <typename T, typename I = int64_t>
MOBULA_KERNEL attend_kernel(int64_t count, int64_t pixels, int64_t queries, int64_t heads,
                            int64_t levels, int64_t points, int64_t c, View<const T, 4> value,
                            View<const I, 2> spatial_shapes, const T* sampling_locations,
                            const T* attention_weights, T* y) {
  static_assert(!std::is_integral_v<T>, "T must be floating-point");
  using A = acc_t<T>;
  int64_t total = 0;
  for (int64_t level = 0; level < levels; ++level) {
    const int64_t height = spatial_shapes(level, 0), width = spatial_shapes(level, 1);
    CHECK(height > 0 && width > 0 && height <= (pixels - total) / width)
        << "level " << level << " of spatial_shapes is empty, or does not fit in value.";
    total += height * width;
  }
  CHECK_EQ(total, pixels) << "the levels of spatial_shapes must cover all the pixels of value.";

  parfor(count, [&](int64_t k) {
    const int64_t image = k / heads / queries, head = k % heads;
    for (int64_t first = 0; first < c; first += library::kChannels) {
      const int64_t channels = math::min<int64_t>(c - first, library::kChannels);
      A sums[library::kChannels] = {};
      for (int64_t level = 0; level < levels; ++level) {
        const int64_t height = spatial_shapes(level, 0), width = spatial_shapes(level, 1);
        // If this were carried from level to level, the gradient would need a tape.
        int64_t start = 0;
        for (int64_t j = 0; j < level; ++j)
          start += int64_t(spatial_shapes(j, 0)) * spatial_shapes(j, 1);
        for (int64_t p = 0; p < points; ++p) {
          const int64_t point = (k * levels + level) * points + p;
          const A u = sampling_locations[2 * point] * A(width) - A(0.5);
          const A v = sampling_locations[2 * point + 1] * A(height) - A(0.5);
          if (u <= -1 || u >= width || v <= -1 || v >= height) continue;
          // A NaN location reads the first pixels, with a NaN weight.
          const int64_t left = u == u ? std::floor(u) : 0, top = v == v ? std::floor(v) : 0;
          for (int64_t row = top; row < top + 2; ++row) {
            for (int64_t column = left; column < left + 2; ++column) {
              if (row < 0 || row >= height || column < 0 || column >= width) continue;
              const A across = column == left ? 1 - (u - left) : u - left;
              const A down = row == top ? 1 - (v - top) : v - top;
              const A share = attention_weights[point] * across * down;
              const T* const pixel = &value(image, start + row * width + column, head, first);
              for (int64_t j = 0; j < channels; ++j) sums[j] += share * pixel[j];
            }
          }
        }
      }
      for (int64_t j = 0; j < channels; ++j) y[k * c + first + j] = sums[j];
    }
  });
}
