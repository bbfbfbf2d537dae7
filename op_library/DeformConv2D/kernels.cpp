// Deformable im2col and col2im, for one piece of the output positions, as common/convolving.py
// describes. The images are channels-last, and the column matrix is (groups, positions, taps * C /
// groups). A sample's channels are thus contiguous in both, which fills a CPU's vectors and a GPU's
// warps.
#include "sampler.h"

// Fills the column matrix with samples of the images.
template <typename A, typename O>
MOBULA_KERNEL gather_kernel(int64_t threads, View<A, 3> columns, View<const A, 4> images,
                            View<const O, 4> offset, int64_t start, LIBRARY_WINDOW_PARAMETERS,
                            const O* mask = nullptr) {
  using namespace library;
  const Sampler<A, O> sampler(LIBRARY_WINDOW, images, columns, start, offset, mask);
  sampler.for_all([&](const Deformed<A>& d, int64_t first, int64_t last) {
    const Sample<A> sample = d.sample;
    const A scale = d.scale;
    sampler.with_corners(d, images.data(), [&](auto read) {
      sampler.for_channels(d, first, last, [&](int64_t c, int64_t at, int64_t count) {
        A* const to = columns.data() + at;
        LIBRARY_INDEPENDENT
        for (int64_t k = 0; k < count; ++k) to[k] = scale * sample.value(read(c + k));
      });
    });
  });
}

// Adds the column matrix's gradient to `gradient`, which is that of the images.
template <typename A, typename O>
MOBULA_KERNEL scatter_kernel(int64_t threads, View<const A, 3> columns, View<A, 4> gradient,
                             View<const O, 4> offset, int64_t start, LIBRARY_WINDOW_PARAMETERS,
                             const O* mask = nullptr) {
  using namespace library;
  const Sampler<A, O> sampler(LIBRARY_WINDOW, gradient, columns, start, offset, mask);
  sampler.for_owned([&](const Deformed<A>& d, int64_t first, int64_t last) {
    const Corners<A> w = d.sample.weights();
    sampler.for_channels(d, first, last, [&](int64_t c, int64_t at, int64_t count) {
      sampler.for_corners(d, [&](int64_t corner, int k) {
        const A weight = d.scale * (k == 0 ? w.a : k == 1 ? w.b : k == 2 ? w.c : w.d);
        A* const to = gradient.data() + corner + c;
        const A* const from = columns.data() + at;
        LIBRARY_INDEPENDENT
        for (int64_t i = 0; i < count; ++i) to[i] += weight * from[i];
      });
    });
  });
}

// Sets this piece's part of the gradients of the offsets and of the mask.
template <typename A, typename O>
MOBULA_KERNEL geometry_kernel(int64_t threads, View<const A, 3> columns, View<const A, 4> images,
                              View<const O, 4> offset, int64_t start, LIBRARY_WINDOW_PARAMETERS,
                              const O* mask = nullptr, A* of_offset = nullptr,
                              A* of_mask = nullptr) {
  using namespace library;
  const Sampler<A, O> sampler(LIBRARY_WINDOW, images, columns, start, offset, mask);
  sampler.for_all([&](const Deformed<A>& d, int64_t first, int64_t last) {
    Corners<A> sum = {};
    sampler.with_corners(d, images.data(), [&](auto read) {
      sampler.for_channels(d, first, last, [&](int64_t c, int64_t at, int64_t count) {
        const A* const given = columns.data() + at;
        for (int64_t k = 0; k < count; ++k) {
          const Corners<A> v = read(c + k);
          sum.a += given[k] * v.a, sum.b += given[k] * (v.b - v.a);
          sum.c += given[k] * (v.c - v.a), sum.d += given[k] * (v.d - v.a);
        }
      });
    });
    sampler.set_slopes(d, sum, of_offset, of_mask);
  });
}
