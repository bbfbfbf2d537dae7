// ROIAlign for a CPU. A task is one image and a block of its channels, which a thread copies to a
// channels-last tile of its own. Each tap is then one vector operation, backward needs no atomics,
// and no result depends on the number of threads.
#include "pixels.h"
#include "taps.h"

namespace roi_align {

// The part of an image that its boxes read.
template <typename P>
class Tile {
 public:
  void cover(const Image& image) {
    top_ = image.rows.first, left_ = image.columns.first, width_ = image.columns.length();
    pixels_.resize(image.rows.length() * width_);
  }
  void clear() { std::fill(pixels_.begin(), pixels_.end(), P{}); }
  P& operator()(int64_t y, int64_t x) { return pixels_[(y - top_) * width_ + (x - left_)]; }

 private:
  int64_t top_ = 0, left_ = 0, width_ = 0;
  std::vector<P> pixels_;
};

// Whether the boxes read enough of the image to pay for the copy.
inline bool needs_tile(const Image& image) {
  return image.reads > 0.5 * image.rows.length() * image.columns.length();
}

// Calls body(bin, y, x, weight) for each tap of a box, and done(bin) after each bin's last.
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

// Calls task(n, first channel, channels). A thread gets some channels of every image, so that its
// share of the work is even however the boxes are spread.
template <int Lanes, typename Task>
void for_each_block(int64_t batch, int64_t channels, Task task) {
  parfor((channels + Lanes - 1) / Lanes * batch, [&](int64_t k) {
    const int64_t first = k / batch * Lanes;
    task(k % batch, first, int(std::min<int64_t>(Lanes, channels - first)));
  });
}

}  // namespace roi_align

template <int Lanes, typename T, typename R>
MOBULA_KERNEL forward_kernel(int64_t tasks, View<const T, 4> data, View<const R, 2> rois,
                             View<T, 4> out, double spatial_scale, int64_t sampling_ratio,
                             bool aligned) {
  using namespace roi_align;
  using A = acc_t<T>;
  using P = Pixel<A, Lanes>;
  const int64_t height = out.shape(2), width = out.shape(3), bins = height * width;
  const int64_t plane = data.shape(2) * data.shape(3);
  const Plan<A> plan(rois, data.shape(0), data.shape(2), data.shape(3), height, width,
                     {spatial_scale, sampling_ratio, aligned});
  parfor(plan.padding.size(), [&](int64_t k) {
    const int64_t count = out.shape(1) * bins;
    std::fill_n(out.data() + plan.padding[k] * count, count, T(0));
  });

  Tile<P> tile;
  std::vector<P> pooled(rois.shape(0) > 0 ? bins : 0);
  for_each_block<Lanes>(data.shape(0), data.shape(1), [&](int64_t n, int64_t first, int channels) {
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
      const int64_t left = image.columns.first;
      for (int64_t y = image.rows.first; y < image.rows.last; ++y) {
        interleave(&data(n, first, y, left), plane, channels, image.columns.length(),
                   &tile(y, left));
      }
      pool(tile);
    } else {
      pool([&](int64_t y, int64_t x) {
        P pixel;
        interleave(&data(n, first, y, x), plane, channels, 1, &pixel);
        return pixel;
      });
    }
  });
}

template <int Lanes, typename T, typename R>
MOBULA_KERNEL backward_kernel(int64_t tasks, View<const T, 4> out_gradient, View<const R, 2> rois,
                              View<T, 4> gradient, double spatial_scale, int64_t sampling_ratio,
                              bool aligned) {
  using namespace roi_align;
  using A = acc_t<T>;
  using P = Pixel<A, Lanes>;
  const int64_t height = out_gradient.shape(2), width = out_gradient.shape(3);
  const int64_t bins = height * width, plane = gradient.shape(2) * gradient.shape(3);
  const int64_t batch = gradient.shape(0), depth = gradient.shape(1);
  const Plan<A> plan(rois, batch, gradient.shape(2), gradient.shape(3), height, width,
                     {spatial_scale, sampling_ratio, aligned});

  Tile<P> tile;
  std::vector<P> pooled(rois.shape(0) > 0 ? bins : 0);
  for_each_block<Lanes>(batch, depth, [&](int64_t n, int64_t first, int channels) {
    const Image& image = plan.images[n];
    std::fill_n(gradient.data() + (n * depth + first) * plane, channels * plane, T(0));
    if (image.reads == 0) return;
    tile.cover(image);
    tile.clear();
    for (const int64_t box : image.boxes) {
      interleave(&out_gradient(box, first, 0, 0), bins, channels, bins, pooled.data());
      for_each_tap(
          plan, box, height, width,
          [&](int64_t bin, int64_t y, int64_t x, A weight) { tile(y, x).add(weight, pooled[bin]); },
          [](int64_t) {});
    }
    const int64_t left = image.columns.first;
    for (int64_t y = image.rows.first; y < image.rows.last; ++y) {
      deinterleave(&tile(y, left), image.columns.length(), channels, plane,
                   &gradient(n, first, y, left));
    }
  });
}
