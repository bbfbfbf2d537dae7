// NMS for a GPU. The boxes are sorted by falling score and then taken in rounds. `pairs` compares a
// round's boxes with each other, `settle` picks those to keep, `list` appends them to the result,
// and `strike` marks all later boxes that they suppress.
//
// A word holds one bit for each of 64 neighbouring boxes. counts[0] is the number of boxes kept
// before the current round, and counts[1] the number kept after it.
#include "boxes.h"

template <typename T, typename S>
MOBULA_KERNEL sort_kernel(int64_t n, const T* boxes, const S* scores, int64_t* order, T* sorted) {
  using library::outscores;
  parfor_group(n, [&](int64_t i, Group g) {
    const acc_t<S> own = scores[i];
    const int64_t rank = g.sum(n, [&](int64_t j) -> int64_t {
      const acc_t<S> other = scores[j];
      return j < i ? !outscores(own, other) : outscores(other, own);
    });
    g.once([&] { order[rank] = i; });
    g.each(4, [&](int k) { sorted[4 * rank + k] = boxes[4 * i + k]; });
  });
}

// Whether the boxes at two places in the sorted order have one category, or there are no
// categories.
template <typename I>
MOBULA_INLINE bool are_rivals(const I* categories, const int64_t* order, int64_t a, int64_t b) {
  return !categories || acc_t<I>(categories[order[a]]) == acc_t<I>(categories[order[b]]);
}

// Bit b of overlaps(w, i) says whether the round's box i suppresses its box 64 w + b.
template <typename T, typename I = int64_t>
MOBULA_KERNEL pairs_kernel(View<int64_t, 2> overlaps, int64_t start, int64_t size, const T* sorted,
                           acc_t<T> threshold, const int64_t* order,
                           const I* categories = nullptr) {
  using Box = library::Rectangle<acc_t<T>>;
  parfor(library::pieces(size, 64) * size, [&](int64_t k) {
    const int64_t i = k % size, word = k / size;
    const Box box = Box::read(sorted + 4 * (start + i));
    uint64_t bits = 0;
    for (int64_t j = math::max(64 * word, i + 1); j < math::min(64 * word + 64, size); ++j) {
      const bool is_near = box.iou(Box::read(sorted + 4 * (start + j))) > threshold;
      bits |= uint64_t(is_near && are_rivals(categories, order, start + i, start + j)) << j % 64;
    }
    overlaps(word, i) = bits;
  });
}

// The bitwise or of bits_of(b), for each box b of a word.
template <typename F>
MOBULA_INLINE uint64_t union_of(Group g, F bits_of) {
  return g.reduce(64, bits_of, [](uint64_t& all, const uint64_t& x) { all |= x; }, uint64_t(0));
}

// Leaves a bit in `keeps` for each of the round's boxes that is kept.
MOBULA_KERNEL settle_kernel(View<int64_t, 1> keeps, int64_t start, int64_t size,
                            View<const int64_t, 2> overlaps, const uint8_t* is_out) {
  const int64_t words = library::pieces(size, 64);
  parfor_group(words, [&](int64_t word, Group g) {
    const uint64_t left = union_of(g, [&](int b) {
      return uint64_t(64 * word + b < size && !is_out[start + 64 * word + b]) << b;
    });
    g.once([&] { keeps(word) = left; });
  });
  for (int64_t word = 0; word < words; ++word) {
    // The boxes of the word `target` that those of this word suppress, if `kept` are kept.
    const auto suppressed = [&](Group g, int64_t target, uint64_t kept) {
      return union_of(g, [&](int b) -> uint64_t {
        return kept >> b & 1 ? overlaps(target, 64 * word + b) : 0;
      });
    };
    __syncthreads();
    // A box's fate depends only on earlier boxes, so each pass gets at least one more box right.
    // A pass that changes nothing has the result of taking the boxes one by one.
    parfor_group(1, [&](int64_t, Group g) {
      const uint64_t candidates = keeps(word);
      uint64_t kept = candidates, before;
      do {
        before = kept;
        kept = candidates & ~suppressed(g, word, before);
      } while (kept != before);
      g.once([&] { keeps(word) = kept; });
    });
    __syncthreads();
    parfor_group(words - word - 1, [&](int64_t k, Group g) {
      const uint64_t struck = suppressed(g, word + 1 + k, keeps(word));
      g.once([&] { keeps(word + 1 + k) &= ~struck; });
    });
  }
}

MOBULA_INLINE int count_bits(uint64_t bits) {
#if defined(__NVCC__) && defined(__CUDA_ARCH__)
  return __popcll(bits);
#else
  return __builtin_popcountll(bits);
#endif
}

// `picked` gets the kept boxes' positions in the sorted order, and `kept` their original indices.
MOBULA_KERNEL list_kernel(int64_t size, int64_t start, const int64_t* keeps, const int64_t* order,
                          int64_t* picked, int64_t* kept, int64_t* counts) {
  parfor(size, [&](int64_t i) {
    const uint64_t bits = keeps[i / 64], own = uint64_t(1) << i % 64;
    int64_t place = counts[0] + count_bits(bits & (own - 1));
    for (int64_t word = 0; word < i / 64; ++word) place += count_bits(keeps[word]);
    if (bits & own) picked[place] = start + i, kept[place++] = order[start + i];
    if (i == size - 1) counts[1] = place;
  });
}

template <typename T, typename I = int64_t>
MOBULA_KERNEL strike_kernel(int64_t later, int64_t start, const T* sorted, acc_t<T> threshold,
                            const int64_t* picked, const int64_t* counts, uint8_t* is_out,
                            const int64_t* order, const I* categories = nullptr) {
  using Box = library::Rectangle<acc_t<T>>;
  parfor_group(later, [&](int64_t k, Group g) {
    if (is_out[start + k]) return;
    const Box box = Box::read(sorted + 4 * (start + k));
    const int overlapping = g.sum(counts[1] - counts[0], [&](int64_t j) {
      const int64_t place = picked[counts[0] + j];
      return box.iou(Box::read(sorted + 4 * place)) > threshold &&
             are_rivals(categories, order, start + k, place);
    });
    g.once([&] { is_out[start + k] = overlapping > 0; });
  });
}
