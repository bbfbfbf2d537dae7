// Bilinear sampling, for Remap, the warps and DeformConv2D. Pixel centres are at whole coordinates.
#ifndef LIBRARY_BILINEAR_H_
#define LIBRARY_BILINEAR_H_

#include "loops.h"

namespace library {

// How an image continues past its edge. After the pixels a b c d, these give 0 0 0, d d d, d c b
// and a b c. BORDERS in warping.py has the same order.
enum Border { kConstant, kReplicate, kReflect, kWrap };

// The two pixels on either side of a coordinate, along one axis. An index of -1 stands for the
// value zero. `part` is the fraction of the way from `low` to `high`.
template <typename A>
struct Neighbours {
  int64_t low = -1, high = -1;
  A part;

  // A NaN coordinate reads no pixel and gives NaN. So does an infinite one, if the border repeats
  // the image.
  template <typename G>
  MOBULA_INLINE Neighbours(G x, int64_t length, Border border) {
    if (x >= 0 && x < G(length - 1)) {
      low = math::min(int64_t(x), length - 2), high = low + 1, part = A(x - G(low));
      return;
    }
    const bool repeats = border == kReflect || border == kWrap;
    const int64_t period = border == kReflect ? 2 * length : length;
    part = std::numeric_limits<A>::quiet_NaN();
    if (x != x || (repeats && !is_finite(x))) return;
    double at = x;
    if (!repeats) {
      at = math::min(math::max(at, -2), length + 1);
    } else if (math::abs(at) > 0x1p62) {
      at = __builtin_fmod(at, double(period));
    }
    const double whole = rounded_down(at);
    const auto cell = [&](int64_t k) -> int64_t {
      if (border == kConstant) return k >= 0 && k < length ? k : -1;
      if (border == kReplicate) return math::min(math::max(k, 0), length - 1);
      k %= period, k += k < 0 ? period : 0;
      return k < length ? k : period - 1 - k;
    };
    low = cell(int64_t(whole)), high = cell(int64_t(whole) + 1), part = A(at - whole);
  }
};

// The values at a sample's corners: upper left, upper right, lower left and lower right.
template <typename A>
struct Corners {
  A a, b, c, d;
};

// One sampling point: its four neighbouring pixels and their weights. The image must not be empty.
template <typename A>
struct Sample {
  // The offsets of the four corners within one channel's plane. -1 stands for the value zero.
  int64_t at[4];
  // How far the point lies to the right of and below the upper left corner, from 0 to 1.
  A right, down;

  Sample() = default;

  template <typename G>
  MOBULA_INLINE Sample(G x, G y, int64_t height, int64_t width, Border border) {
    const Neighbours<A> row(y, height, border), column(x, width, border);
    const auto offset = [&](int64_t i, int64_t j) { return (i | j) < 0 ? -1 : i * width + j; };
    at[0] = offset(row.low, column.low), at[1] = offset(row.low, column.high);
    at[2] = offset(row.high, column.low), at[3] = offset(row.high, column.high);
    right = column.part, down = row.part;
  }

  MOBULA_INLINE bool is_inside() const { return (at[0] | at[3]) >= 0; }

  template <typename T>
  MOBULA_INLINE Corners<A> read(const T* plane) const {
    if (is_inside()) return {A(plane[at[0]]), A(plane[at[1]]), A(plane[at[2]]), A(plane[at[3]])};
    const auto value = [&](int k) { return at[k] < 0 ? A(0) : A(plane[at[k]]); };
    return {value(0), value(1), value(2), value(3)};
  }

  // Prefetches this sample's lower row in a plane that will be read later. A CPU's own prefetcher
  // does not predict reads that cut across rows.
  template <typename T>
  MOBULA_INLINE void announce([[maybe_unused]] const T* plane) const {
#if !(USING_CUDA || USING_HIP)
    __builtin_prefetch(plane + at[2], 0, 2);
#endif
  }

  MOBULA_INLINE Corners<A> weights() const {
    return {(1 - down) * (1 - right), (1 - down) * right, down * (1 - right), down * right};
  }

  MOBULA_INLINE A value(const Corners<A>& v) const {
    const Corners<A> w = weights();
    return w.a * v.a + w.b * v.b + w.c * v.c + w.d * v.d;
  }
  // The derivatives of value() with respect to x and y. At a whole coordinate, they are the slopes
  // towards the next pixel. The terms `0 * ...` make both NaN if either coordinate is NaN.
  MOBULA_INLINE A by_x(const Corners<A>& v) const {
    return (1 - down) * (v.b - v.a) + down * (v.d - v.c) + 0 * right;
  }
  MOBULA_INLINE A by_y(const Corners<A>& v) const {
    return (1 - right) * (v.c - v.a) + right * (v.d - v.b) + 0 * down;
  }
};

}  // namespace library

#endif  // LIBRARY_BILINEAR_H_
