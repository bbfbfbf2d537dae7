// Locates DeformConv2D's samples, and loops over them. A tap is one element of the kernel's window,
// and an offset group is a range of channels that share their offsets and mask.
#ifndef DEFORM_CONV_SAMPLER_H_
#define DEFORM_CONV_SAMPLER_H_

#include "bilinear.h"
#include "window.h"

namespace library {

// The sample for one tap, one output position and one offset group. `scale` is the mask's value.
template <typename A>
struct Deformed {
  Sample<A> sample;
  A scale;
  // The index of its image's first pixel, of its y shift in the offsets, and of its mask value.
  int64_t image, offset, mask;
  int64_t position, tap, group;
};

template <typename A, typename O>
class Sampler {
 public:
  template <typename Images, typename Columns>
  MOBULA_INLINE Sampler(const Window& window, const Images& images, const Columns& columns,
                        int64_t start, View<const O, 4> offset, const O* mask)
      : w_(window),
        height_(images.shape(1)),
        width_(images.shape(2)),
        depth_(images.shape(3)),
        length_(columns.shape(1)),
        start_(start),
        taps_(w_.height * w_.width),
        offset_groups_(offset.shape(1) / (2 * taps_)),
        per_group_(depth_ / columns.shape(0)),
        offset_(offset.data()),
        mask_(mask) {}

  MOBULA_INLINE int64_t positions() const { return w_.out_height * w_.out_width; }
  MOBULA_INLINE int64_t offset_groups() const { return offset_groups_; }
  // How many samples each offset group has.
  MOBULA_INLINE int64_t samples() const { return length_ * taps_; }

  // Calls body(sample) for the samples [first, last) of an offset group.
  template <typename Body>
  MOBULA_INLINE void for_samples(int64_t group, int64_t first, int64_t last, Body body) const {
    int64_t position = first / taps_, i = first % taps_ / w_.width, j = first % w_.width;
    int64_t n = (start_ + position) / positions(), pixel = (start_ + position) % positions();
    int64_t row = pixel / w_.out_width, column = pixel % w_.out_width;
    for (; first < last; ++first) {
      const int64_t tap = i * w_.width + j, line = (n * offset_groups_ + group) * taps_ + tap;
      const int64_t at = 2 * line * positions() + pixel, masked = line * positions() + pixel;
      using G = Measure<A, O>;
      const G y = G(w_.y(row, i)) + acc_t<O>(offset_[at]);
      const G x = G(w_.x(column, j)) + acc_t<O>(offset_[at + positions()]);
      body(Deformed<A>{Sample<A>(x, y, height_, width_, kConstant),
                       mask_ ? A(acc_t<O>(mask_[masked])) : A(1), n * height_ * width_, at, masked,
                       position, tap, group});
      if (++j < w_.width) continue;
      if (j = 0; ++i < w_.height) continue;
      i = 0, ++position, ++pixel;
      if (++column == w_.out_width) column = 0, ++row;
      if (row == w_.out_height) row = pixel = 0, ++n;
    }
  }

  // Splits an offset group's channels [first, last) where they cross from one of the weight's
  // groups to the next, and calls body(first channel, offset in the column matrix, count) for each
  // part.
  template <typename Body>
  MOBULA_INLINE void for_channels(const Deformed<A>& d, int64_t first, int64_t last,
                                  Body body) const {
    const int64_t base = d.group * channels_;
    for (int64_t c = base + first; c < base + last;) {
      const int64_t group = c < per_group_ ? 0 : c / per_group_, within = c - group * per_group_;
      const int64_t count = math::min(base + last - c, per_group_ - within);
      body(c, ((group * length_ + d.position) * taps_ + d.tap) * per_group_ + within, count);
      c += count;
    }
  }

  // Calls body(offset of the corner's first channel, corner number from 0 to 3) for each of the
  // sample's corners that lies inside the image.
  template <typename Body>
  MOBULA_INLINE void for_corners(const Deformed<A>& d, Body body) const {
    const auto visit = [&](int k) {
      if (d.sample.at[k] >= 0) body((d.image + d.sample.at[k]) * depth_, k);
    };
    visit(0), visit(1), visit(2), visit(3);
  }

  // Calls body(read), where read(c) returns the four corner values in channel c.
  template <typename Body>
  MOBULA_INLINE void with_corners(const Deformed<A>& d, const A* images, Body body) const {
    const int64_t* const at = d.sample.at;
    const auto start = [&](int k) { return images + (d.image + math::max(at[k], 0)) * depth_; };
    const A *const a = start(0), *const b = start(1), *const c = start(2), *const e = start(3);
    if (d.sample.is_inside()) {
      body([&](int64_t k) { return Corners<A>{a[k], b[k], c[k], e[k]}; });
    } else {
      const auto kept = [&](int corner, A value) { return at[corner] < 0 ? A(0) : value; };
      body([&](int64_t k) {
        return Corners<A>{kept(0, a[k]), kept(1, b[k]), kept(2, c[k]), kept(3, e[k])};
      });
    }
  }

  // Sets the sample's part of the gradients of the offsets and of the mask, where those are wanted.
  //
  // The value and its slopes are linear in the corner values, so `sum` has each corner times the
  // column matrix's gradient, summed over the channels. The last three corners are taken relative
  // to the first, because a large part that they have in common would not cancel after rounding.
  MOBULA_INLINE void set_slopes(const Deformed<A>& d, const Corners<A>& sum, A* of_offset,
                                A* of_mask) const {
    const Corners<A> relative{0, sum.b, sum.c, sum.d};
    if (of_mask) of_mask[d.mask] = sum.a + d.sample.value(relative);
    if (of_offset == nullptr) return;
    of_offset[d.offset] = d.scale * d.sample.by_y(relative);
    of_offset[d.offset + positions()] = d.scale * d.sample.by_x(relative);
  }

  // Calls body(sample, first, last) in parallel, for ranges that cover every sample's channels.
  template <typename Body>
  MOBULA_INLINE void for_all(Body body) const {
    for_spans<256>(offset_groups_, samples(), [&](int64_t group, int64_t first, int64_t last) {
      for_samples(group, first, last, [&](const Deformed<A>& d) { body(d, 0, channels_); });
    });
  }

  // Like for_all, but a thread takes one block of channels through all the samples. It can
  // therefore add to those channels without atomics.
  template <typename Body>
  MOBULA_INLINE void for_owned(Body body) const {
    // The block size depends on the number of threads, but the order of the additions within a
    // channel does not, so the result stays the same.
    const int64_t block = 16 * pieces(depth_, 16 * get_num_threads()),
                  blocks = pieces(channels_, block);
    parfor(offset_groups_ * blocks, [&](int64_t k) {
      const int64_t first = k % blocks * block, last = math::min(first + block, channels_);
      for_samples(k / blocks, 0, samples(), [&](const Deformed<A>& d) { body(d, first, last); });
    });
  }

 private:
  Window w_;
  int64_t height_, width_, depth_, length_, start_, taps_, offset_groups_, per_group_;
  int64_t channels_ = depth_ / offset_groups_;
  const O *offset_, *mask_;
};

}  // namespace library

#endif  // DEFORM_CONV_SAMPLER_H_
