// ROIAlign for a CPU. taps.h works out which pixels each bin reads, and tile.h divides the work.
#include "taps.h"
#include "threads.h"

namespace library {

// For each bin of a box, calls body(bin, y, x, weight) for each pixel that it reads, and then
// done(bin).
template <typename A, typename Body, typename Done>
inline __attribute__((always_inline)) void for_each_tap(const Plan<A>& plan, int64_t box,
                                                        int64_t height, int64_t width, Body body,
                                                        Done done) {
  for (int64_t i = 0, bin = 0; i < height; ++i) {
    const Taps<A> rows = plan.rows(box, i);
    for (int64_t j = 0; j < width; ++j, ++bin) {
      const Taps<A> columns = plan.columns(box, j);
      for (const Tap<A> y : rows) {
        for (const Tap<A> x : columns) body(bin, y.index, x.index, y.weight * x.weight);
      }
      done(bin);
    }
  }
}

}  // namespace library

template <int Lanes, typename T, typename R>
MOBULA_FUNC void forward(int64_t threads, View<const T, 4> data, View<const R, 2> rois,
                         View<T, 4> out, double spatial_scale, int64_t sampling_ratio,
                         bool aligned) {
  using namespace library;
  using A = acc_t<T>;
  using P = Pixel<A, Lanes>;
  const int64_t height = out.shape(2), width = out.shape(3), bins = height * width;
  const int64_t plane = data.shape(2) * data.shape(3);
  const Plan<A> plan(rois, data.shape(0), data.shape(2), data.shape(3), height, width,
                     {spatial_scale, sampling_ratio, aligned});
  on_threads(threads, [&] {
    parfor(plan.padding.size(), [&](int64_t k) {
      const int64_t count = out.shape(1) * bins;
      fill_with_zeros(out.data() + plan.padding[k] * count, count);
    });

    Tile<P> tile;
    std::vector<P> pooled(rois.shape(0) > 0 ? bins : 0);
    for_each_block<Lanes>(
        data.shape(0), data.shape(1), [&](int64_t n, int64_t first, int channels) {
          const Image& image = plan.images[n];
          const auto pool = [&](auto&& read) {
            for (const int64_t box : image.boxes) {
              P sum{};
              for_each_tap(
                  plan, box, height, width,
                  [&](int64_t, int64_t y, int64_t x, A weight) { sum.add(weight, read(y, x)); },
                  [&](int64_t bin) { pooled[bin] = sum, sum = P{}; });
              deinterleave(pooled.data(), bins, channels, bins, &out(box, first, 0, 0));
            }
          };
          if (needs_tile(image)) {
            tile.cover(image);
            tile.read(&data(n, first, 0, 0), channels, data.shape(2), data.shape(3));
            pool(tile);
          } else {
            pool([&](int64_t y, int64_t x) {
              P pixel;
              interleave(&data(n, first, y, x), plane, channels, 1, &pixel);
              return pixel;
            });
          }
        });
  });
}

template <int Lanes, typename T, typename R>
MOBULA_FUNC void backward(int64_t threads, View<const T, 4> out_gradient, View<const R, 2> rois,
                          View<T, 4> gradient, double spatial_scale, int64_t sampling_ratio,
                          bool aligned) {
  using namespace library;
  using A = acc_t<T>;
  using P = Pixel<A, Lanes>;
  const int64_t height = out_gradient.shape(2), width = out_gradient.shape(3);
  const int64_t bins = height * width, plane = gradient.shape(2) * gradient.shape(3);
  const int64_t batch = gradient.shape(0), depth = gradient.shape(1);
  const Plan<A> plan(rois, batch, gradient.shape(2), gradient.shape(3), height, width,
                     {spatial_scale, sampling_ratio, aligned});

  on_threads(threads, [&] {
    Tile<P> tile;
    std::vector<P> pooled(rois.shape(0) > 0 ? bins : 0);
    for_each_block<Lanes>(batch, depth, [&](int64_t n, int64_t first, int channels) {
      const Image& image = plan.images[n];
      fill_with_zeros(gradient.data() + (n * depth + first) * plane, channels * plane);
      if (image.reads == 0) return;
      tile.cover(image);
      tile.clear();
      for (const int64_t box : image.boxes) {
        interleave(&out_gradient(box, first, 0, 0), bins, channels, bins, pooled.data());
        for_each_tap(
            plan, box, height, width,
            [&](int64_t bin, int64_t y, int64_t x, A weight) {
              tile(y, x).add(weight, pooled[bin]);
            },
            [](int64_t) {});
      }
      tile.write(&gradient(n, first, 0, 0), channels, gradient.shape(2), gradient.shape(3));
    });
  });
}
