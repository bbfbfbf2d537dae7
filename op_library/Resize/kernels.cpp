// Bilinear resizing for a CPU, one axis at a time. The arrays are treated as (N * C, height,
// width).
#include <vector>

#include "axis.h"
#include "threads.h"
#include "vectors.h"

namespace library {

template <typename A>
std::vector<Between<A>> places(int64_t before, int64_t after, bool align_corners) {
  const Axis axis(before, after, align_corners);
  std::vector<Between<A>> all(after);
  for (int64_t k = 0; k < after; ++k) all[k] = axis.at<A>(k);
  return all;
}

// Resizes one row to its new width. When all the inputs for a vector of results fit in one vector,
// as they do when enlarging, two shuffles fetch them.
template <typename A>
class Stretch {
 public:
  Stretch(int64_t before, int64_t after, bool align_corners)
      : columns_(places<A>(before, after, align_corners)) {
    for (int64_t first = 0; first + kLanes <= after && before >= kLanes; first += kLanes) {
      Group group{{}, {}, {}, math::min(columns_[first].low, before - kLanes)};
      if (columns_[first + kLanes - 1].high - group.start >= kLanes) break;
      for (int k = 0; k < kLanes; ++k) {
        const Between<A>& column = columns_[first + k];
        group.low[k] = column.low - group.start, group.high[k] = column.high - group.start;
        group.part[k] = column.part;
      }
      groups_.push_back(group);
    }
  }

  template <typename T>
  void operator()(const T* from, A* __restrict__ to) const {
    size_t j = 0;
    if constexpr (std::is_same_v<T, A>) {
      for (const Group& group : groups_) {
        Vector near;
        __builtin_memcpy(&near, from + group.start, sizeof near);
        const Vector mixed =
            (1 - group.part) * picked(near, group.low) + group.part * picked(near, group.high);
        __builtin_memcpy(to + j, &mixed, sizeof mixed);
        j += kLanes;
      }
    }
    for (; j < columns_.size(); ++j)
      to[j] = columns_[j].mix(from[columns_[j].low], from[columns_[j].high]);
  }

 private:
  static constexpr int kLanes = kVectorBytes / sizeof(A);
  typedef A Vector __attribute__((vector_size(kVectorBytes)));
  using Indices = decltype(Vector() < Vector());
  struct Group {
    Indices low, high;
    Vector part;
    int64_t start;
  };

  std::vector<Between<A>> columns_;
  std::vector<Group> groups_;
};

}  // namespace library

template <typename T>
MOBULA_FUNC void forward(int64_t threads, View<T, 4> y, View<const T, 4> x, bool align_corners) {
  using namespace library;
  using A = acc_t<T>;
  const int64_t height = y.shape(2), width = y.shape(3);
  const auto rows = places<A>(x.shape(2), height, align_corners);
  const Stretch<A> stretch(x.shape(3), width, align_corners);
  on_threads(threads, [&] {
    // A cache of two rows of x at their new width, since the next rows of y are likely to need them
    // too.
    std::vector<A> lines;
    for_spans<64>(y.shape(0) * y.shape(1), height, [&](int64_t plane, int64_t first, int64_t last) {
      lines.resize(2 * width);  // A thread that gets no span needs none.
      int64_t held[] = {-1, -1};
      const auto line = [&](int64_t row) {
        A* __restrict__ const to = &lines[row % 2 * width];
        if (held[row % 2] == row) return to;
        held[row % 2] = row;
        stretch(x.data() + (plane * x.shape(2) + row) * x.shape(3), to);
        return to;
      };
      for (int64_t i = first; i < last; ++i) {
        const Between<A> row = rows[i];
        const A *const upper = line(row.low), *const lower = line(row.high);
        T* __restrict__ const to = y.data() + (plane * height + i) * width;
        for (int64_t j = 0; j < width; j += 64 / sizeof(T)) __builtin_prefetch(to + j + 512, 1);
        for (int64_t j = 0; j < width; ++j) to[j] = row.mix(upper[j], lower[j]);
      }
    });
  });
}

// Each row of dx gathers from the rows of dy that read it.
template <typename T>
MOBULA_FUNC void backward(int64_t threads, View<T, 4> dx, View<const T, 4> dy, bool align_corners) {
  using namespace library;
  using A = acc_t<T>;
  const int64_t height = dx.shape(2), width = dx.shape(3), count = dy.shape(2),
                length = dy.shape(3);
  const auto rows = places<A>(height, count, align_corners);
  const auto columns = places<A>(width, length, align_corners);
  std::vector<int64_t> firsts(height, count);
  for (int64_t i = count - 1; i >= 0; --i) firsts[rows[i].low] = firsts[rows[i].high] = i;
  on_threads(threads, [&] {
    std::vector<A> wide, narrow;
    parfor(dx.size() / width, [&](int64_t k) {
      const int64_t plane = k / height, row = k % height;
      narrow.assign(width, 0);
      if (firsts[row] < count) {
        wide.assign(length, 0);
        for (int64_t i = firsts[row]; i < count && rows[i].low <= row; ++i) {
          const A weight = rows[i].low == row ? 1 - rows[i].part : rows[i].part;
          const T* const from = dy.data() + (plane * count + i) * length;
          A* __restrict__ const to = wide.data();
          for (int64_t j = 0; j < length; ++j) to[j] += weight * A(from[j]);
        }
        for (int64_t j = 0; j < length; ++j)
          narrow[columns[j].low] += (1 - columns[j].part) * wide[j];
        for (int64_t j = 0; j < length; ++j) narrow[columns[j].high] += columns[j].part * wide[j];
      }
      for (int64_t j = 0; j < width; ++j) dx.data()[k * width + j] = narrow[j];
    });
  });
}
