// The work of kernels.cpp, for a GPU. Locating a sample takes many divisions and registers, so one
// thread does that once and fills in a table. The kernels that go through the channels read the
// table, give each sample to a warp, and are light enough for many warps to run at once.
//
// For each offset group and sample, `corners` has the offsets of the four corners' first channels
// in the images, or -1. `parts` has the sample's `right`, `down` and `scale`.
#include "sampler.h"

// Calls body(sample, its row in the tables) for each sample, in parallel.
template <typename A, typename O, typename Body>
MOBULA_INLINE void for_each_sample(const library::Sampler<A, O>& sampler, Body body) {
  parfor(sampler.offset_groups() * sampler.samples(), [&](int64_t row) {
    const int64_t sample = row % sampler.samples();
    sampler.for_samples(row / sampler.samples(), sample, sample + 1,
                        [&](const library::Deformed<A>& d) { body(d, row); });
  });
}

template <typename A, typename O>
MOBULA_KERNEL locate_kernel(int64_t rows, int64_t* corners, A* parts, View<const A, 3> columns,
                            View<const A, 4> images, View<const O, 4> offset, int64_t start,
                            LIBRARY_WINDOW_PARAMETERS, const O* mask = nullptr) {
  using namespace library;
  const Sampler<A, O> sampler(LIBRARY_WINDOW, images, columns, start, offset, mask);
  CHECK_LE(images.shape(3), INT32_MAX) << "the image has too many channels";
  for_each_sample(sampler, [&](const Deformed<A>& d, int64_t row) {
    for (int k = 0; k < 4; ++k) corners[4 * row + k] = -1;
    sampler.for_corners(d, [&](int64_t corner, int k) { corners[4 * row + k] = corner; });
    parts[3 * row] = d.sample.right, parts[3 * row + 1] = d.sample.down;
    parts[3 * row + 2] = d.scale;
  });
}

// One row of the tables, as a warp sees it. An offset group has `samples` samples and `channels`
// channels, and each of the weight's groups has `per_group` channels.
template <typename A>
class Located {
 public:
  MOBULA_INLINE Located(int64_t row, const int64_t* corners, const A* parts, int64_t samples,
                        int channels, int per_group)
      : scale(parts[3 * row + 2]),
        first_(row / samples * channels),
        per_group_(per_group),
        start_(row % samples * per_group_),
        between_groups_((samples - 1) * per_group_) {
    for (int k = 0; k < 4; ++k) sample.at[k] = corners[4 * row + k];
    sample.right = parts[3 * row], sample.down = parts[3 * row + 1];
  }

  // The offset group's channel k: its offset from a corner, and its offset in the column matrix.
  MOBULA_INLINE int channel(int k) const { return first_ + k; }
  MOBULA_INLINE int64_t in_columns(int k) const {
    return start_ + channel(k) / per_group_ * between_groups_ + channel(k);
  }

  library::Sample<A> sample;
  A scale;

 private:
  unsigned first_, per_group_;
  int64_t start_, between_groups_;
};

template <typename A>
MOBULA_KERNEL gather_kernel(int64_t rows, const int64_t* corners, const A* parts, int64_t samples,
                            int channels, int per_group, A* columns, const A* images) {
  parfor_group(rows, [&](int64_t row, Group g) {
    const Located<A> d(row, corners, parts, samples, channels, per_group);
    g.each(channels, [&](int k) {
      columns[d.in_columns(k)] = d.scale * d.sample.value(d.sample.read(images + d.channel(k)));
    });
  });
}

template <typename A>
MOBULA_KERNEL scatter_kernel(int64_t rows, const int64_t* corners, const A* parts, int64_t samples,
                             int channels, int per_group, const A* columns, A* gradient) {
  parfor_group(rows, [&](int64_t row, Group g) {
    const Located<A> d(row, corners, parts, samples, channels, per_group);
    const library::Corners<A> w = d.sample.weights();
    g.each(channels, [&](int k) {
      const A given = d.scale * columns[d.in_columns(k)];
      const auto add = [&](int64_t corner, A weight) {
        if (corner >= 0) atomic_add(weight * given, gradient + corner + d.channel(k));
      };
      const int64_t* const at = d.sample.at;
      add(at[0], w.a), add(at[1], w.b), add(at[2], w.c), add(at[3], w.d);
    });
  });
}

// Fills each row of `sums` with the four numbers that Sampler::set_slopes takes.
template <typename A>
MOBULA_KERNEL weigh_kernel(int64_t rows, const int64_t* corners, const A* parts, int64_t samples,
                           int channels, int per_group, const A* columns, const A* images,
                           A* sums) {
  using Corners = library::Corners<A>;
  parfor_group(rows, [&](int64_t row, Group g) {
    const Located<A> d(row, corners, parts, samples, channels, per_group);
    const auto term = [&](int k) {
      const Corners v = d.sample.read(images + d.channel(k));
      const A given = columns[d.in_columns(k)];
      return Corners{given * v.a, given * (v.b - v.a), given * (v.c - v.a), given * (v.d - v.a)};
    };
    const auto add = [](Corners& sum, const Corners& x) {
      sum.a += x.a, sum.b += x.b, sum.c += x.c, sum.d += x.d;
    };
    const Corners sum = g.reduce(channels, term, add, Corners{});
    g.once([&] { reinterpret_cast<Corners*>(sums)[row] = sum; });
  });
}

template <typename A, typename O>
MOBULA_KERNEL slopes_kernel(int64_t rows, const A* sums, View<const A, 3> columns,
                            View<const A, 4> images, View<const O, 4> offset, int64_t start,
                            LIBRARY_WINDOW_PARAMETERS, const O* mask = nullptr,
                            A* of_offset = nullptr, A* of_mask = nullptr) {
  using namespace library;
  const Sampler<A, O> sampler(LIBRARY_WINDOW, images, columns, start, offset, mask);
  for_each_sample(sampler, [&](const Deformed<A>& d, int64_t row) {
    sampler.set_slopes(d, reinterpret_cast<const Corners<A>*>(sums)[row], of_offset, of_mask);
  });
}
