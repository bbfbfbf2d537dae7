// Swaps the last two axes of (batch, rows, columns), and converts to the other array's type.
#include "loops.h"
#if !(USING_CUDA || USING_HIP)
#include "vectors.h"
#endif

#if USING_CUDA || USING_HIP

// Each thread reads a short strip of one column, and neighbouring threads read neighbouring
// columns, so the reads coalesce. The strip is long enough to fill a 32-byte memory sector when
// written.
template <typename T, typename U>
MOBULA_KERNEL transpose_kernel(int64_t threads, int64_t size, int64_t rows, int64_t columns,
                               const T* x, U* y) {
  constexpr int kStrip = sizeof(U) < 8 ? 32 / sizeof(U) : 8;
  const int64_t strips = library::pieces(rows, kStrip);
  parfor(size / rows * strips, [&](int64_t k) {
    const int64_t j = k % columns, top = k / columns % strips * kStrip;
    const int64_t start = k / columns / strips * rows * columns;
    for (int64_t i = top; i < math::min(top + kStrip, rows); ++i) {
      y[start + j * rows + i] = U(x[start + i * columns + j]);
    }
  });
}

#else

namespace library {

template <int Size>
using Bits = std::conditional_t<
    Size == 1, uint8_t,
    std::conditional_t<Size == 2, uint16_t, std::conditional_t<Size == 4, uint32_t, uint64_t> > >;

template <typename From, typename To>
MOBULA_INLINE void copy_line(const From* __restrict__ from, int count, To* __restrict__ to) {
  for (int k = 0; k < count; ++k) to[k] = To(from[k]);
}

}  // namespace library

// Each tile is copied through small buffers, because rows that lie a power of two apart would evict
// each other from the cache.
template <typename T, typename U>
MOBULA_KERNEL transpose_kernel(int64_t threads, int64_t size, int64_t rows, int64_t columns,
                               const T* x, U* y) {
  using namespace library;
  constexpr bool kConverts = !std::is_same_v<T, U>;
  using W = std::conditional_t<kConverts, acc_t<T>, Bits<sizeof(T)> >;
  constexpr int kTile = sizeof(W) < 8 ? 64 : 32, kFit = kVectorBytes / sizeof(W);
  constexpr int N = kFit < 16 ? kFit : 16;
  typedef W Vector __attribute__((vector_size(N * sizeof(W)), may_alias));
  const auto* const from = reinterpret_cast<const std::conditional_t<kConverts, T, W>*>(x);
  auto* const to = reinterpret_cast<std::conditional_t<kConverts, U, W>*>(y);

  const int64_t down = pieces(rows, kTile), across = pieces(columns, kTile);
  parfor(size / (rows * columns) * down * across, [&](int64_t k) {
    const int64_t top = k % down * kTile, left = k / down % across * kTile;
    const int64_t start = k / down / across * rows * columns;
    const int height = math::min(rows - top, kTile), width = math::min(columns - left, kTile);
    MOBULA_UNINITIALIZED alignas(64) W before[kTile][kTile];
    MOBULA_UNINITIALIZED alignas(64) W after[kTile][kTile];
    // Whole squares are transposed, and those at the edges reach past the data.
    if (height % N || width % N)
      __builtin_memset(before, 0, (height + N - 1) / N * N * sizeof *before);
    for (int i = 0; i < height; ++i) {
      copy_line(from + start + (top + i) * columns + left, width, before[i]);
    }
    for (int j = 0; j < width; j += N) {
      for (int i = 0; i < height; i += N) {
        typedef W Plain __attribute__((vector_size(N * sizeof(W))));
        Plain square[N];
#pragma GCC unroll 16
        for (int r = 0; r < N; ++r) square[r] = *reinterpret_cast<Vector*>(&before[i + r][j]);
        transpose<N>(square);
#pragma GCC unroll 16
        for (int r = 0; r < N; ++r) *reinterpret_cast<Vector*>(&after[j + r][i]) = square[r];
      }
    }
    for (int j = 0; j < width; ++j)
      copy_line(after[j], height, to + start + (left + j) * rows + top);
  });
}

#endif
