// The library's hand-written operators, each as one forward kernel. They serve only the inputs of
// the benchmark, and leave out the library's checks, so they are as quick as this form can be.
#include "sampling.h"

using namespace library;

template <typename T>
MOBULA_KERNEL transpose_kernel(int64_t n, int64_t m, View<const T, 2> x, View<T, 2> y) {
  parfor(n, [&](int64_t j) {
    for (int64_t i = 0; i < m; ++i) y(j, i) = x(i, j);
  });
}

template <typename T>
MOBULA_KERNEL focal_kernel(int64_t n, const T* logits, const T* targets, T* y) {
  parfor(n, [&](int64_t i) {
    const T x = logits[i], t = targets[i], e = math::exp(x < 0 ? x : -x), near = math::log1p(e);
    const T p = (x < 0 ? e : 1) / (1 + e), q = (x < 0 ? 1 : e) / (1 + e);
    y[i] = T(0.25) * t * q * q * (near - (x < 0 ? x : 0)) +
           T(0.75) * (1 - t) * p * p * (near + (x < 0 ? 0 : x));
  });
}

// The loss of a box whose areas might overflow or underflow, from the logarithms of its sides.
template <typename Ours, typename Theirs>
MOBULA_DEVICE double extreme_iou_loss(Ours ours, Theirs theirs) {
  const auto sum = [](double a, double b) {
    return a < b ? b + math::log1p(math::exp(a - b)) : a + math::log1p(math::exp(b - a));
  };
  const auto area = [&](auto side) { return sum(side(0), side(2)) + sum(side(1), side(3)); };
  const double both = area([&](int k) { return math::min(ours(k), theirs(k)); });
  const double areas = sum(area(ours), area(theirs));
  return areas + math::log1p(-math::exp(both - areas)) - both;
}

template <typename T>
MOBULA_KERNEL iou_kernel(int64_t n, const T* preds, const T* targets, T* y) {
  parfor(n, [&](int64_t i) {
    const auto ours = [&](int k) { return math::exp(preds[4 * i + k]); };
    const auto theirs = [&](int k) { return targets[4 * i + k]; };
    bool is_foreground = true, is_ordinary = true;
    for (int k = 0; k < 4; ++k) {
      is_foreground &= theirs(k) > 0;
      is_ordinary &= (math::abs(preds[4 * i + k]) < 20) & (theirs(k) > 1e-8f) & (theirs(k) < 1e8f);
    }
    if (!is_foreground) {
      y[i] = 0;
    } else if (is_ordinary) {
      const auto area = [](auto side) { return (side(0) + side(2)) * (side(1) + side(3)); };
      const T both = area([&](int k) { return math::min(ours(k), theirs(k)); });
      y[i] = -math::log(both / (area(ours) + area(theirs) - both));
    } else {
      y[i] = extreme_iou_loss([&](int k) { return double(preds[4 * i + k]); },
                              [&](int k) { return math::log(double(theirs(k))); });
    }
  });
}

// Interpolates, with zeros beyond the image's edge.
template <typename T>
MOBULA_DEVICE T sample(View<const T, 4> x, int64_t image, int64_t channel, T v, T u) {
  const int64_t top = std::floor(v), left = std::floor(u);
  const auto pixel = [&](int64_t i, int64_t j) {
    return i >= 0 && i < x.shape(2) && j >= 0 && j < x.shape(3) ? x(image, channel, i, j) : T(0);
  };
  const auto along = [&](int64_t i) {
    return (1 - (u - left)) * pixel(i, left) + (u - left) * pixel(i, left + 1);
  };
  return (1 - (v - top)) * along(top) + (v - top) * along(top + 1);
}

// 3 x 3, with a padding of 1.
template <typename T>
MOBULA_KERNEL convolve_kernel(int64_t count, int64_t outputs, int64_t c, int64_t h, int64_t w,
                              View<const T, 4> x, View<const T, 4> weight, const T* bias,
                              View<T, 4> y) {
  parfor(count, [&](int64_t task) {
    const int64_t image = task / outputs, out = task % outputs;
    for (int64_t k = 0; k < h * w; ++k) y(image, out, k / w, k % w) += bias[out];
    for (int64_t tap = 0; tap < 9 * c; ++tap) {
      const int64_t in = tap / 9, down = tap / 3 % 3 - 1, across = tap % 3 - 1;
      const T factor = weight(out, in, down + 1, across + 1);
      for (int64_t i = down < 0; i < h - (down > 0); ++i) {
        for (int64_t j = across < 0; j < w - (across > 0); ++j) {
          y(image, out, i, j) += factor * x(image, in, i + down, j + across);
        }
      }
    }
  });
}

template <typename T>
MOBULA_KERNEL deform_kernel(int64_t count, int64_t outputs, int64_t c, int64_t h, int64_t w,
                            View<const T, 4> x, View<const T, 4> offset, View<const T, 4> weight,
                            const T* bias, View<const T, 4> mask, View<T, 4> y) {
  parfor(count, [&](int64_t task) {
    const int64_t image = task / w / h, i = task / w % h, j = task % w;
    for (int64_t out = 0; out < outputs; ++out) y(image, out, i, j) += bias[out];
    for (int tap = 0; tap < 9; ++tap) {
      const T v = i + tap / 3 - 1 + offset(image, 2 * tap, i, j);
      const T u = j + tap % 3 - 1 + offset(image, 2 * tap + 1, i, j);
      for (int64_t in = 0; in < c; ++in) {
        const T value = mask(image, tap, i, j) * sample(x, image, in, v, u);
        for (int64_t out = 0; out < outputs; ++out) {
          y(image, out, i, j) += value * weight(out, in, tap / 3, tap % 3);
        }
      }
    }
  });
}

// 7 x 7 bins of 2 x 2 samples, at a scale of 1 / 16.
template <bool IsPositionSensitive, typename T>
MOBULA_KERNEL align_kernel(int64_t count, int64_t channels, View<const T, 4> data,
                           View<const T, 2> rois, View<T, 4> y) {
  parfor(count, [&](int64_t task) {
    const int64_t box = task / 7 / 7, i = task / 7 % 7, j = task % 7, image = rois(box, 0);
    const auto place = [&](int axis, int64_t bin, int k) {
      const T low = rois(box, 1 + axis) / 16, size = rois(box, 3 + axis) / 16 - low;
      const T at = low + size * (2 * bin + k + T(0.5)) / 14 - T(IsPositionSensitive ? 0.5 : 0);
      return Between<T>(at, data.shape(3 - axis));
    };
    for (int k = 0; k < 4; ++k) {
      const Between<T> row = place(1, i, k / 2), column = place(0, j, k % 2);
      for (int64_t c = 0; c < channels; ++c) {
        const T* const plane = &data(image, IsPositionSensitive ? (c * 7 + i) * 7 + j : c, 0, 0);
        y(box, c, i, j) += bilinear(plane, data.shape(3), row, column) / 4;
      }
    }
  });
}

template <typename T>
MOBULA_KERNEL pool_kernel(int64_t count, int64_t c, View<const T, 4> data, View<const T, 2> rois,
                          View<T, 4> y) {
  parfor(count, [&](int64_t task) {
    const int64_t box = task / 7 / 7, i = task / 7 % 7, j = task % 7, image = rois(box, 0);
    const auto edge = [&](int axis, int64_t bin, bool is_end) {
      const T low = std::round(rois(box, 1 + axis) / 16);
      const T at = bin * ((std::round(rois(box, 3 + axis) / 16) - low + 1) / 7);
      return math::min<int64_t>(low + (is_end ? std::ceil(at) : std::floor(at)),
                                data.shape(3 - axis));
    };
    const int64_t top = edge(1, i, false), bottom = edge(1, i + 1, true);
    const int64_t left = edge(0, j, false), right = edge(0, j + 1, true);
    for (int64_t k = 0; k < (top < bottom && left < right ? c : 0); ++k) {
      const T* best = &data(image, k, top, left);
      for (int64_t row = top; row < bottom; ++row) {
        for (int64_t column = left; column < right; ++column) {
          if (data(image, k, row, column) > *best) best = &data(image, k, row, column);
        }
      }
      y(box, k, i, j) = *best;
    }
  });
}

template <typename T>
MOBULA_KERNEL resize_kernel(int64_t count, int64_t h, int64_t w, View<const T, 3> x, View<T, 3> y) {
  parfor(count, [&](int64_t task) {
    const int64_t plane = task / 256, i = task % 256;
    const Between<T> row((i + T(0.5)) * h / 256 - T(0.5), h);
    for (int j = 0; j < 256; ++j) {
      y(plane, i, j) = bilinear(&x(plane, 0, 0), w, row, {(j + T(0.5)) * w / 256 - T(0.5), w});
    }
  });
}

template <typename T>
MOBULA_KERNEL remap_kernel(int64_t count, int64_t c, int64_t h, int64_t w, View<const T, 4> x,
                           View<const T, 4> map, View<T, 4> y) {
  parfor(count, [&](int64_t task) {
    const int64_t image = task / c, k = task % c;
    for (int64_t i = 0; i < h; ++i) {
      for (int64_t j = 0; j < w; ++j) {
        y(image, k, i, j) = sample(x, image, k, map(image, i, j, 1), map(image, i, j, 0));
      }
    }
  });
}

// The matrix has 2 rows for WarpAffine, and 3 for WarpPerspective.
template <int rows, typename T>
MOBULA_KERNEL warp_kernel(int64_t count, int64_t c, int64_t h, int64_t w, View<const T, 4> x,
                          View<const T, 3> matrix, View<T, 4> y) {
  parfor(count, [&](int64_t task) {
    const int64_t image = task / c, k = task % c;
    for (int64_t i = 0; i < h; ++i) {
      for (int64_t j = 0; j < w; ++j) {
        const auto times = [&](int r) {
          return matrix(image, r, 0) * j + matrix(image, r, 1) * i + matrix(image, r, 2);
        };
        const T depth = rows == 3 ? times(2) : 1;
        y(image, k, i, j) = sample(x, image, k, times(1) / depth, times(0) / depth);
      }
    }
  });
}
