// The IoU loss. The arrays are (outer, 4, inner), and the middle axis is left, top, right and
// bottom. `p` stands for a box's predictions, which are logarithms, and `t` for its targets.
//
// All boxes first go through a loop that vectorises. The extreme ones, whose areas could overflow
// or underflow, are then computed again in logarithms.
#include "loops.h"

namespace library {

// One box's loss, and its derivatives with respect to the four predictions and the four targets.
template <typename A>
struct Overlap {
  A loss, by_p[4], by_t[4];
};

#define LIBRARY_EACH_SIDE(statement) \
  {                                  \
    constexpr int k = 0;             \
    statement;                       \
  }                                  \
  {                                  \
    constexpr int k = 1;             \
    statement;                       \
  }                                  \
  {                                  \
    constexpr int k = 2;             \
    statement;                       \
  }                                  \
  {                                  \
    constexpr int k = 3;             \
    statement;                       \
  }

template <typename A>
MOBULA_INLINE bool is_foreground(const A* t) {
  return (t[0] > 0) & (t[1] > 0) & (t[2] > 0) & (t[3] > 0);
}

template <typename A>
MOBULA_INLINE bool is_extreme(const A* p, const A* t) {
  bool is_ordinary = true;
  LIBRARY_EACH_SIDE(is_ordinary &= (math::abs(p[k]) < 20) & (t[k] > A(1e-8)) & (t[k] < A(1e8)))
  return is_foreground(t) & !is_ordinary;
}

// Each side of the intersection is min(p, t). This is its derivative with respect to p, which is
// one half on a tie.
template <typename A>
MOBULA_INLINE A share(A p, A t) {
  return (p < t ? A(0.5) : A(0)) + (p <= t ? A(0.5) : A(0));
}

template <typename A>
MOBULA_INLINE Overlap<A> ordinary(const A* p, const A* t) {
  A d[4], m[4];
  LIBRARY_EACH_SIDE(d[k] = math::exp(p[k]); m[k] = d[k] < t[k] ? d[k] : t[k])
  const A ours[] = {d[0] + d[2], d[1] + d[3]}, theirs[] = {t[0] + t[2], t[1] + t[3]};
  const A both[] = {m[0] + m[2], m[1] + m[3]}, intersection = both[0] * both[1];
  const A united = ours[0] * ours[1] + theirs[0] * theirs[1] - intersection;
  const A by_union = 1 / united, by_both = by_union + 1 / intersection;
  Overlap<A> result;
  result.loss = math::log(united / intersection);
  LIBRARY_EACH_SIDE(const A inner = both[1 - k % 2] * by_both; const A part = share(d[k], t[k]);
                    result.by_p[k] = d[k] * (ours[1 - k % 2] * by_union - part * inner);
                    result.by_t[k] = theirs[1 - k % 2] * by_union - (1 - part) * inner)
  return result;
}

// `value` is log(exp(a) + exp(b)), and `parts` holds each term's fraction of that sum.
struct LogSum {
  double value, parts[2];

  MOBULA_INLINE LogSum(double a, double b) {
    const double gap = a == b ? 0 : a - b;
    value = math::max(a, b) + math::log1p(math::exp(-math::abs(gap)));
    parts[0] = math::sigmoid(gap), parts[1] = math::sigmoid(-gap);
  }
};

MOBULA_DEVICE inline __attribute__((noinline)) Overlap<double> extreme(const double* p,
                                                                       const double* t) {
  double g[4], m[4];
  for (int k = 0; k < 4; ++k) g[k] = math::log(t[k]), m[k] = math::min(p[k], g[k]);
  const LogSum ours[] = {{p[0], p[2]}, {p[1], p[3]}}, theirs[] = {{g[0], g[2]}, {g[1], g[3]}};
  const LogSum both[] = {{m[0], m[2]}, {m[1], m[3]}};
  const double intersection = both[0].value + both[1].value;
  const LogSum areas(ours[0].value + ours[1].value, theirs[0].value + theirs[1].value);
  // The intersection is at most half the sum of the areas.
  const double taken = math::exp(intersection - areas.value), left = 1 - taken;
  Overlap<double> result;
  result.loss = areas.value + math::log1p(-taken) - intersection;
  for (int k = 0; k < 4; ++k) {
    const double inner = both[k % 2].parts[k / 2], part = share(p[k], g[k]);
    result.by_p[k] = (areas.parts[0] * ours[k % 2].parts[k / 2] - part * inner) / left;
    result.by_t[k] =
        (areas.parts[1] * theirs[k % 2].parts[k / 2] - (1 - part) * inner) / left / t[k];
  }
  return result;
}

// Calls store(box index, offset of its first side, overlap, whether it is foreground) for each box,
// and a second time for an extreme one.
template <bool IsPacked, typename T, typename Store>
MOBULA_INLINE void for_each_box(int64_t boxes, int64_t inner, const T* preds, const T* targets,
                                Store store) {
  using A = acc_t<T>;
  const int64_t step = IsPacked ? 1 : inner, columns = IsPacked ? boxes : inner;
  for_spans<1024>(boxes / columns, columns, [&](int64_t row, int64_t first, int64_t last) {
    const auto load = [=](int64_t i, auto* p, auto* t) {
      const int64_t at = IsPacked ? 4 * i : 4 * row * inner + i;
      LIBRARY_EACH_SIDE(p[k] = A(preds[at + k * step]); t[k] = A(targets[at + k * step]))
      return at;
    };
    int extremes = 0;
    LIBRARY_INDEPENDENT
    for (int64_t i = first; i < last; ++i) {
      A p[4], t[4];
      const int64_t at = load(i, p, t);
      extremes |= is_extreme(p, t);
      store(row * columns + i, at, ordinary(p, t), is_foreground(t));
    }
    for (int64_t i = first; extremes && i < last; ++i) {
      double p[4], t[4];
      const int64_t at = load(i, p, t);
      if (is_extreme(p, t)) store(row * columns + i, at, extreme(p, t), true);
    }
  });
}

}  // namespace library

// IsPacked is true when `inner` is 1, so that a box's four sides are contiguous.
template <bool IsPacked, typename T>
MOBULA_KERNEL forward_kernel(int64_t threads, int64_t boxes, int64_t inner, const T* preds,
                             const T* targets, T* loss) {
  library::for_each_box<IsPacked>(boxes, inner, preds, targets,
                                  [=](int64_t box, int64_t, const auto& overlap, bool counts) {
                                    loss[box] = counts ? acc_t<T>(overlap.loss) : acc_t<T>(0);
                                  });
}

// Computes the gradient of the targets if OfTargets is true, and otherwise that of the predictions.
template <bool IsPacked, bool OfTargets, typename T>
MOBULA_KERNEL backward_kernel(int64_t threads, int64_t boxes, int64_t inner, const T* preds,
                              const T* targets, const T* dy, T* gradient) {
  using A = acc_t<T>;
  const int64_t step = IsPacked ? 1 : inner;
  library::for_each_box<IsPacked>(
      boxes, inner, preds, targets, [=](int64_t box, int64_t at, const auto& overlap, bool counts) {
        const A given = dy[box];
        LIBRARY_EACH_SIDE(const A slope = given * A(OfTargets ? overlap.by_t[k] : overlap.by_p[k]);
                          gradient[at + k * step] = counts ? slope : A(0))
      });
}
