// ROIPool for a CPU. The backward pass finds each maximum again, which is quicker than storing its
// position in the forward pass.
#include "bins.h"
#include "threads.h"
#include "tile.h"

namespace library {

// The rows and columns of every bin of every box, and the boxes grouped by image. `padding` lists
// the rows of rois that belong to no image.
class Bins {
 public:
  std::vector<Image> images;
  std::vector<int64_t> padding;

  template <typename T, typename R, typename Pooled>
  Bins(View<const T, 4> data, View<const R, 2> rois, const Pooled& pooled, double scale)
      : images(data.shape(0)),
        height_(pooled.shape(2)),
        width_(pooled.shape(3)),
        cells_(rois.shape(0) * (height_ + width_)) {
    for (int64_t box = 0; box < rois.shape(0); ++box) {
      const Roi<Measure<T, R>> roi(rois, box, data.shape(0), scale);
      if (roi.image < 0) {
        padding.push_back(box);
        continue;
      }
      Image& image = images[roi.image];
      image.boxes.push_back(box);
      Cells* next = &cells_[box * (height_ + width_)];
      const auto add = [&](auto low, auto high, int64_t bins, int64_t length, Extent& extent) {
        double count = 0;
        for (int64_t bin = 0; bin < bins; ++bin, ++next) {
          *next = cells_of(low, high, bin, bins, length);
          if (next->first < next->last) extent.include(next->first, next->last);
          count += next->last - next->first;
        }
        return count;
      };
      const double rows = add(roi.top, roi.bottom, height_, data.shape(2), image.rows);
      image.reads += rows * add(roi.left, roi.right, width_, data.shape(3), image.columns);
    }
  }

  // Calls body(bin, rows, columns, whether it covers any pixel) for each bin of a box.
  template <typename Body>
  MOBULA_INLINE void for_each(int64_t box, Body body) const {
    const Cells* const rows = &cells_[box * (height_ + width_)];
    for (int64_t i = 0, bin = 0; i < height_; ++i) {
      for (int64_t j = 0; j < width_; ++j, ++bin) {
        const Cells y = rows[i], x = rows[height_ + j];
        body(bin, y, x, y.first < y.last && x.first < x.last);
      }
    }
  }

 private:
  int64_t height_, width_;
  std::vector<Cells> cells_;
};

template <typename P>
constexpr int kParts = sizeof(P) / sizeof(typename P::Vector);

// Returns each channel's maximum over a bin, or NaN if the bin holds one.
template <typename P>
MOBULA_INLINE P largest(Tile<P>& tile, Cells rows, Cells columns) {
  P top = tile(rows.first, columns.first);
  for (int64_t y = rows.first; y < rows.last; ++y) {
    const P* const end = &tile(y, columns.first) + (columns.last - columns.first);
    for (const P* cell = &tile(y, columns.first); cell < end; ++cell) {
#pragma GCC unroll 16
      for (int p = 0; p < kParts<P>; ++p) {
        const auto v = cell->parts[p];
        top.parts[p] = (v > top.parts[p]) | (v != v) ? v : top.parts[p];
      }
    }
  }
  return top;
}

}  // namespace library

template <int Lanes, typename T, typename R>
MOBULA_FUNC void forward(int64_t threads, View<const T, 4> data, View<const R, 2> rois,
                         View<T, 4> out, double spatial_scale) {
  using namespace library;
  using P = Pixel<acc_t<T>, Lanes>;
  const int64_t count = out.shape(2) * out.shape(3), all = out.shape(1) * count;
  const Bins bins(data, rois, out, spatial_scale);
  on_threads(threads, [&] {
    parfor(bins.padding.size(),
           [&](int64_t k) { fill_with_zeros(out.data() + bins.padding[k] * all, all); });

    Tile<P> tile;
    std::vector<P> pooled(rois.shape(0) > 0 ? count : 0);
    for_each_block<Lanes>(
        data.shape(0), data.shape(1), [&](int64_t n, int64_t first, int channels) {
          const Image& image = bins.images[n];
          if (image.reads > 0) {
            tile.cover(image);
            tile.read(&data(n, first, 0, 0), channels, data.shape(2), data.shape(3));
          }
          for (const int64_t box : image.boxes) {
            bins.for_each(box, [&](int64_t bin, Cells rows, Cells columns, bool has_cells) {
              pooled[bin] = has_cells ? largest(tile, rows, columns) : P{};
            });
            deinterleave(pooled.data(), count, channels, count, &out(box, first, 0, 0));
          }
        });
  });
}

template <int Lanes, typename T, typename R>
MOBULA_FUNC void backward(int64_t threads, View<const T, 4> data, View<const R, 2> rois,
                          View<const T, 4> out_gradient, View<T, 4> gradient,
                          double spatial_scale) {
  using namespace library;
  using P = Pixel<acc_t<T>, Lanes>;
  const int64_t count = out_gradient.shape(2) * out_gradient.shape(3);
  const int64_t depth = data.shape(1), height = data.shape(2), width = data.shape(3);
  const Bins bins(data, rois, out_gradient, spatial_scale);

  on_threads(threads, [&] {
    Tile<P> tile, sums;
    std::vector<P> pooled(rois.shape(0) > 0 ? count : 0);
    for_each_block<Lanes>(data.shape(0), depth, [&](int64_t n, int64_t first, int channels) {
      const Image& image = bins.images[n];
      fill_with_zeros(gradient.data() + (n * depth + first) * height * width,
                      channels * height * width);
      if (image.reads == 0) return;
      tile.cover(image), sums.cover(image), sums.clear();
      tile.read(&data(n, first, 0, 0), channels, height, width);
      for (const int64_t box : image.boxes) {
        interleave(&out_gradient(box, first, 0, 0), count, channels, count, pooled.data());
        bins.for_each(box, [&](int64_t bin, Cells rows, Cells columns, bool has_cells) {
          if (!has_cells) return;
          const P top = largest(tile, rows, columns);
          // In each channel, the first maximum gets the whole gradient. `left` holds the gradients
          // that have not been given out yet.
          P left = pooled[bin];
          for (int64_t y = rows.first; y < rows.last; ++y) {
            const P* cell = &tile(y, columns.first);
            P* sum = &sums(y, columns.first);
            for (int64_t x = columns.first; x < columns.last; ++x, ++cell, ++sum) {
#pragma GCC unroll 16
              for (int p = 0; p < kParts<P>; ++p) {
                const auto v = cell->parts[p];
                const auto wins = (v == top.parts[p]) | (v != v);
                using Mask = std::decay_t<decltype(wins)>;
                sum->parts[p] += typename P::Vector(wins & Mask(left.parts[p]));
                left.parts[p] = typename P::Vector(~wins & Mask(left.parts[p]));
              }
            }
          }
        });
      }
      sums.write(&gradient(n, first, 0, 0), channels, height, width);
    });
  });
}
