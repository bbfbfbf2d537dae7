// Helpers for the CPU's pooling kernels. A task is one image and a block of its channels, which a
// thread copies into a channels-last buffer of its own, called a tile. Reading a pixel is then a
// vector operation, the backward pass needs no atomics, and results do not depend on the number of
// threads.
#ifndef LIBRARY_TILE_H_
#define LIBRARY_TILE_H_

#include <vector>

#include "pixels.h"

namespace library {

// A range [first, last) of rows or columns, which grows to cover all that the boxes read.
struct Extent {
  int64_t first = INT64_MAX, last = 0;
  void include(int64_t from, int64_t to) {
    first = math::min(first, from), last = math::max(last, to);
  }
  int64_t length() const { return math::max(last - first, 0); }
};

// The boxes that belong to one image, and the rectangle that they read.
struct Image {
  std::vector<int64_t> boxes;
  Extent rows, columns;
  // How many elements of one channel its boxes read, counting repeats.
  double reads = 0;
};

// A channels-last copy of the rectangle that an image's boxes read.
template <typename P>
class Tile {
 public:
  void cover(const Image& image) {
    height_ = image.rows.length();
    top_ = image.rows.first, left_ = image.columns.first, width_ = image.columns.length();
    pixels_.resize(height_ * width_);
  }
  void clear() { pixels_.assign(pixels_.size(), P{}); }
  P& operator()(int64_t y, int64_t x) { return pixels_[(y - top_) * width_ + (x - left_)]; }

  // `planes` points to the first of `channels` consecutive planes, each of height * width elements.
  template <typename T>
  void read(const T* planes, int channels, int64_t height, int64_t width) {
    for (int64_t y = top_; y < top_ + height_ && width_ > 0; ++y) {
      interleave(planes + y * width + left_, height * width, channels, width_, &(*this)(y, left_));
    }
  }
  template <typename T>
  void write(T* planes, int channels, int64_t height, int64_t width) {
    for (int64_t y = top_; y < top_ + height_ && width_ > 0; ++y) {
      deinterleave(&(*this)(y, left_), width_, channels, height * width,
                   planes + y * width + left_);
    }
  }

 private:
  int64_t top_ = 0, left_ = 0, height_ = 0, width_ = 0;
  std::vector<P> pixels_;
};

// Whether the boxes read enough of the image to pay for the copy.
inline bool needs_tile(const Image& image) {
  return image.reads > 0.5 * image.rows.length() * image.columns.length();
}

// Calls task(image, first channel, channels) in parallel. The order gives each thread some channels
// of every image, so the work is balanced however the boxes are spread over the images.
template <int Lanes, typename Task>
void for_each_block(int64_t batch, int64_t channels, Task task) {
  parfor((channels + Lanes - 1) / Lanes * batch, [&](int64_t k) {
    const int64_t first = k / batch * Lanes;
    task(k % batch, first, int(math::min(Lanes, channels - first)));
  });
}

template <typename T>
void fill_with_zeros(T* first, int64_t count) {
  if (count > 0) __builtin_memset(static_cast<void*>(first), 0, count * sizeof(T));
}

}  // namespace library

#endif  // LIBRARY_TILE_H_
