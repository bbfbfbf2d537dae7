// The kernels of Remap, and those that convert between a warp's matrices and a map. Images are (N,
// C, H, W). A map is (N, height, width, 2), and holds the (x, y) to sample for each output pixel.
#include "bilinear.h"

namespace library {

// A CPU thread locates this many samples at a time, and then reuses them for every channel.
constexpr int kSamples = kOnGpu ? 1 : 512;

// Fills `samples` from the map's pixels [first, last).
template <typename A, typename M, typename Image>
MOBULA_INLINE void place(const M* map, int64_t first, int64_t last, const Image& x, int border,
                         Sample<A>* samples) {
  for (int64_t k = first; k < last; ++k) {
    samples[k - first] = Sample<A>(acc_t<M>(map[2 * k]), acc_t<M>(map[2 * k + 1]), x.shape(2),
                                   x.shape(3), Border(border));
  }
}

// Calls body(first channel, count) for pairs of channels, and for a last single one. `count` is a
// compile-time constant.
template <typename Body>
MOBULA_INLINE void for_channels(int64_t first, int64_t last, Body body) {
  for (; first + 2 <= last; first += 2) body(first, std::integral_constant<int, 2>());
  if (first < last) body(first, std::integral_constant<int, 1>());
}

// The point (x, y) to which a matrix of 2 or 3 rows maps a pixel. `w` is the perspective divisor.
struct Projected {
  double x, y, w;

  template <typename M>
  MOBULA_INLINE Projected(const M* matrix, int64_t rows, double column, double row) {
    const auto line = [&](int k) {
      return acc_t<M>(matrix[3 * k]) * column + acc_t<M>(matrix[3 * k + 1]) * row +
             acc_t<M>(matrix[3 * k + 2]);
    };
    w = rows == 3 ? line(2) : 1, x = line(0) / w, y = line(1) / w;
  }
};

}  // namespace library

template <typename T, typename M>
MOBULA_KERNEL remap_kernel(int64_t threads, int64_t pixels, View<const T, 4> x, const M* map,
                           int border, T* y) {
  using namespace library;
  using A = acc_t<T>;
  const int64_t count = pixels / x.shape(0), depth = x.shape(1), plane = x.shape(2) * x.shape(3);
  for_spans<kSamples>(x.shape(0), count, [&](int64_t n, int64_t first, int64_t last) {
    MOBULA_UNINITIALIZED Sample<A> samples[kSamples];
    place(map + 2 * n * count, first, last, x, border, samples);
    for_channels(n * depth, (n + 1) * depth, [&](int64_t c, auto lanes) {
      for (int64_t k = first; k < last; ++k) {
        const Sample<A> sample = samples[k - first];
        for (int lane = 0; lane < lanes.value; ++lane) {
          sample.announce(x.data() + (c + lane + lanes.value) * plane);
          y[(c + lane) * count + k] = T(sample.value(sample.read(x.data() + (c + lane) * plane)));
        }
      }
    });
  });
}

// Adds the image's gradient to dx. One row of the parallel loop is `block` channels of one image.
template <typename T, typename M>
MOBULA_KERNEL image_gradient_kernel(int64_t threads, int64_t block, View<const T, 4> dy,
                                    const M* map, int border, View<acc_t<T>, 4> dx) {
  using namespace library;
  using A = acc_t<T>;
  const int64_t count = dy.shape(2) * dy.shape(3), depth = dx.shape(1),
                plane = dx.shape(2) * dx.shape(3);
  const int64_t blocks = pieces(depth, block);
  for_rows(dx.shape(0) * blocks, count, [&](int64_t row, int64_t start, int64_t end) {
    const int64_t n = row / blocks, low = row % blocks * block,
                  high = math::min(low + block, depth);
    for (int64_t first = start; first < end; first += kSamples) {
      const int64_t last = math::min(first + kSamples, end);
      MOBULA_UNINITIALIZED Sample<A> samples[kSamples];
      place(map + 2 * n * count, first, last, dx, border, samples);
      for_channels(n * depth + low, n * depth + high, [&](int64_t c, auto lanes) {
        for (int64_t k = first; k < last; ++k) {
          const Sample<A> sample = samples[k - first];
          const Corners<A> w = sample.weights();
          for (int lane = 0; lane < lanes.value; ++lane) {
            const A given = A(dy.data()[(c + lane) * count + k]);
            A* const to = dx.data() + (c + lane) * plane;
            const auto add = [&](int corner, A weight) {
              if (sample.is_inside() || sample.at[corner] >= 0)
                add_to(to + sample.at[corner], weight * given);
            };
            add(0, w.a), add(1, w.b), add(2, w.c), add(3, w.d);
          }
        }
      });
    }
  });
}

template <typename T, typename M>
MOBULA_KERNEL map_gradient_kernel(int64_t threads, int64_t pixels, View<const T, 4> x, const M* map,
                                  int border, const T* dy, M* gradient) {
  using namespace library;
  using A = acc_t<T>;
  const int64_t count = pixels / x.shape(0), depth = x.shape(1), plane = x.shape(2) * x.shape(3);
  for_spans<kSamples>(x.shape(0), count, [&](int64_t n, int64_t first, int64_t last) {
    MOBULA_UNINITIALIZED Sample<A> samples[kSamples];
    place(map + 2 * n * count, first, last, x, border, samples);
    // The slopes are linear in the corner values, so the corners are summed over the channels
    // first. Each is taken relative to the first corner, because a large part that they have in
    // common would not cancel after rounding.
    MOBULA_UNINITIALIZED Corners<A> sums[kSamples];
    for (int64_t k = first; k < last; ++k) sums[k - first] = {};
    for_channels(n * depth, (n + 1) * depth, [&](int64_t c, auto lanes) {
      for (int64_t k = first; k < last; ++k) {
        const Sample<A> sample = samples[k - first];
        Corners<A>& sum = sums[k - first];
        for (int lane = 0; lane < lanes.value; ++lane) {
          sample.announce(x.data() + (c + lane + lanes.value) * plane);
          const Corners<A> v = sample.read(x.data() + (c + lane) * plane);
          const A given = A(dy[(c + lane) * count + k]);
          sum.b += given * (v.b - v.a), sum.c += given * (v.c - v.a), sum.d += given * (v.d - v.a);
        }
      }
    });
    for (int64_t k = first; k < last; ++k) {
      A by_x = samples[k - first].by_x(sums[k - first]);
      A by_y = samples[k - first].by_y(sums[k - first]);
      // A NaN pixel gets a zero gradient if its dy is zero in every channel, so a loss can mask it.
      bool is_masked = by_x != by_x || by_y != by_y;
      for (int64_t c = 0; is_masked && c < depth; ++c) {
        is_masked = A(dy[(n * depth + c) * count + k]) == 0;
      }
      if (is_masked) by_x = by_y = 0;
      gradient[2 * (n * count + k)] = M(by_x), gradient[2 * (n * count + k) + 1] = M(by_y);
    }
  });
}

// Fills a map from the matrices.
template <typename M, typename G>
MOBULA_KERNEL project_kernel(View<G, 4> map, View<const M, 3> matrix) {
  using namespace library;
  const int64_t height = map.shape(1), width = map.shape(2);
  for_spans(map.shape(0) * height, width, [&](int64_t row, int64_t first, int64_t last) {
    const M* const own = &matrix(row / height, 0, 0);
    for (int64_t j = first; j < last; ++j) {
      const Projected to(own, matrix.shape(1), j, row % height);
      G* const pixel = map.data() + 2 * (row * width + j);
      pixel[0] = G(to.x), pixel[1] = G(to.y);
    }
  });
}

// The first step from the map's gradient to the matrix's. Each image's pixels are cut into parts,
// and `sums`, which is (N, parts, 9), gets each part's contribution.
template <typename M, typename G>
MOBULA_KERNEL matrix_parts_kernel(View<double, 3> sums, View<const M, 3> matrix,
                                  View<const G, 4> gradient) {
  using namespace library;
  const int64_t parts = sums.shape(1), width = gradient.shape(2), count = gradient.shape(1) * width;
  parfor(sums.shape(0) * parts, [&](int64_t task) {
    const int64_t n = task / parts;
    double own[9] = {};
    for_share(count, task % parts, parts, [&](int64_t first, int64_t last) {
      for (int64_t k = first, row = k / width, column = k % width; k < last; ++k, ++column) {
        if (column == width) column = 0, ++row;
        const double by_x = gradient.data()[2 * (n * count + k)],
                     by_y = gradient.data()[2 * (n * count + k) + 1];
        // A pixel without a gradient may have been projected to infinity, and 0 * inf is NaN.
        if (by_x == 0 && by_y == 0) continue;
        const Projected to(&matrix(n, 0, 0), matrix.shape(1), column, row);
        const auto add = [&](int line, double slope) {
          own[3 * line] += slope * column, own[3 * line + 1] += slope * row,
              own[3 * line + 2] += slope;
        };
        const double inverse = 1 / to.w;
        add(0, by_x * inverse), add(1, by_y * inverse);
        add(2, -((by_x == 0 ? 0 : by_x * to.x) + (by_y == 0 ? 0 : by_y * to.y)) * inverse);
      }
    });
    for (int k = 0; k < 9; ++k) sums(n, task % parts, k) = own[k];
  });
}

// The second step, which adds up the parts.
template <typename M>
MOBULA_KERNEL matrix_gradient_kernel(View<M, 3> gradient, View<const double, 3> sums) {
  const int64_t count = gradient.shape(1) * 3;
  parfor(gradient.size(), [&](int64_t k) {
    double total = 0;
    for (int64_t part = 0; part < sums.shape(1); ++part) total += sums(k / count, part, k % count);
    gradient.data()[k] = M(total);
  });
}
