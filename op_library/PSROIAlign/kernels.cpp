// PSROIAlign for a CPU. A task is one bin position in one image. No other task uses that bin's
// channels, so the backward pass needs no atomics.
#include "taps.h"
#include "threads.h"

namespace library {

// Each thread calls start(plan) first. Then, for each bin of each box and a few channels at a time,
// it calls body(number of channels, offset in data, step in data, offset in pooled, step in pooled,
// each_tap). The steps lead from one channel to the next, and each_tap(visit) calls visit(offset in
// a plane, weight) for each pixel that the bin reads.
template <typename T, typename R, typename Data, typename Pooled, typename Start, typename Body>
void for_each_bin(int64_t threads, const Data& data, View<const R, 2> rois, const Pooled& pooled,
                  const Sampling& sampling, Start start, Body body) {
  using A = acc_t<T>;
  const int64_t depth = pooled.shape(1), width = pooled.shape(3), bins = pooled.shape(2) * width;
  const int64_t plane = data.shape(2) * data.shape(3);
  const Plan<A> plan(rois, data.shape(0), data.shape(2), data.shape(3), pooled.shape(2), width,
                     sampling);
  on_threads(threads, [&] {
    start(plan);
    parfor(bins * data.shape(0), [&](int64_t k) {
      const int64_t n = k % data.shape(0), bin = k / data.shape(0);
      for (const int64_t box : plan.images[n].boxes) {
        const Taps<A> rows = plan.rows(box, bin / width), columns = plan.columns(box, bin % width);
        const auto each_tap = [&](auto visit) {
          for (const Tap<A> y : rows) {
            for (const Tap<A> x : columns)
              visit(y.index * data.shape(3) + x.index, y.weight * x.weight);
          }
        };
        const auto channels = [&](int64_t c, auto lanes) {
          body(lanes, ((n * depth + c) * bins + bin) * plane, bins * plane,
               (box * depth + c) * bins + bin, bins, each_tap);
        };
        int64_t c = 0;
        for (; c + 4 <= depth; c += 4) channels(c, std::integral_constant<int, 4>());
        for (; c < depth; ++c) channels(c, std::integral_constant<int, 1>());
      }
    });
  });
}

}  // namespace library

template <typename T, typename R>
MOBULA_FUNC void forward(int64_t threads, View<const T, 4> data, View<const R, 2> rois,
                         View<T, 4> out, double spatial_scale, int64_t sampling_ratio,
                         bool aligned) {
  using namespace library;
  using A = acc_t<T>;
  const int64_t count = out.shape(1) * out.shape(2) * out.shape(3);
  for_each_bin<T>(
      threads, data, rois, out, {spatial_scale, sampling_ratio, aligned},
      [&](const Plan<A>& plan) {
        parfor(plan.padding.size(),
               [&](int64_t k) { fill_with_zeros(out.data() + plan.padding[k] * count, count); });
      },
      [&](auto lanes, int64_t from, int64_t from_step, int64_t to, int64_t to_step, auto each_tap) {
        A sums[lanes()] = {};
        each_tap([&](int64_t cell, A weight) {
          for (int c = 0; c < lanes; ++c)
            sums[c] += weight * A(data.data()[from + c * from_step + cell]);
        });
        for (int c = 0; c < lanes; ++c) out.data()[to + c * to_step] = T(sums[c]);
      });
}

// Adds the gradient of the data to `gradient`.
template <typename T, typename R>
MOBULA_FUNC void backward(int64_t threads, View<const T, 4> out_gradient, View<const R, 2> rois,
                          View<acc_t<T>, 4> gradient, double spatial_scale, int64_t sampling_ratio,
                          bool aligned) {
  using namespace library;
  using A = acc_t<T>;
  for_each_bin<T>(
      threads, gradient, rois, out_gradient, {spatial_scale, sampling_ratio, aligned},
      [](const Plan<A>&) {},
      [&](auto lanes, int64_t to, int64_t to_step, int64_t from, int64_t from_step, auto each_tap) {
        A given[lanes()];
        for (int c = 0; c < lanes; ++c) given[c] = A(out_gradient.data()[from + c * from_step]);
        each_tap([&](int64_t cell, A weight) {
          for (int c = 0; c < lanes; ++c)
            gradient.data()[to + c * to_step + cell] += weight * given[c];
        });
      });
}
