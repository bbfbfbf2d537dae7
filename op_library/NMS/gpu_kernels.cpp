// NMS for a GPU. The boxes are sorted by falling score and then taken in rounds. `pairs` compares a
// round's boxes with each other, `settle` picks those to keep, and `strike` marks all later boxes
// that the picked ones suppress.
//
// counts[0] is the number of boxes kept before the current round, and counts[1] the number kept so
// far.
#include "boxes.h"

template <typename T, typename S>
MOBULA_KERNEL sort_kernel(int64_t n, const T* boxes, const S* scores, int64_t* order, T* sorted) {
  using library::outscores;
  parfor(n, [&](int64_t i) {
    const acc_t<S> own = scores[i];
    int64_t rank = 0;
    for (int64_t j = 0; j < n; ++j) {
      const acc_t<S> other = scores[j];
      rank += j < i ? !outscores(own, other) : outscores(other, own);
    }
    order[rank] = i;
    for (int k = 0; k < 4; ++k) sorted[4 * rank + k] = boxes[4 * i + k];
  });
}

// Bit b of overlaps(w, i) says whether the round's box i suppresses its box 64 w + b.
template <typename T>
MOBULA_KERNEL pairs_kernel(View<int64_t, 2> overlaps, int64_t start, int64_t size, const T* sorted,
                           acc_t<T> threshold) {
  using Box = library::Rectangle<acc_t<T>>;
  parfor(library::pieces(size, 64) * size, [&](int64_t k) {
    const int64_t i = k % size, word = k / size;
    const Box box = Box::read(sorted + 4 * (start + i));
    uint64_t bits = 0;
    for (int64_t j = math::max(64 * word, i + 1); j < math::min(64 * word + 64, size); ++j) {
      bits |= uint64_t(box.iou(Box::read(sorted + 4 * (start + j))) > threshold) << j % 64;
    }
    overlaps(word, i) = bits;
  });
}

// Picks the round's boxes to keep. `struck` has a bit for each suppressed box, and an iteration
// handles one 64-bit word of it. `picked` gets the kept boxes' positions in the sorted order, and
// `kept` their original indices.
MOBULA_KERNEL settle_kernel(View<int64_t, 1> struck, int64_t start, int64_t size,
                            View<const int64_t, 2> overlaps, const uint8_t* is_out,
                            const int64_t* order, int64_t* picked, int64_t* kept, int64_t* counts) {
  const int64_t words = library::pieces(size, 64);
  parfor(words, [&](int64_t word) {
    uint64_t bits = 0;
    for (int64_t i = 64 * word; i < 64 * word + 64; ++i)
      bits |= uint64_t(i >= size || is_out[start + i]) << i % 64;
    struck(word) = bits;
  });
  for (int64_t word = 0; word < words; ++word) {
    __syncthreads();
    parfor(1, [&](int64_t) {
      uint64_t bits = struck(word);
      int64_t count = counts[1];
      if (word == 0) counts[0] = count;
      for (int64_t i = 64 * word; i < 64 * word + 64; ++i) {
        if (bits >> i % 64 & 1) continue;
        bits |= overlaps(word, i);
        picked[count] = start + i, kept[count++] = order[start + i];
      }
      struck(word) = bits, counts[1] = count;
    });
    __syncthreads();
    parfor(words - word - 1, [&](int64_t k) {
      const uint64_t out = struck(word);
      uint64_t bits = struck(word + 1 + k);
      for (int b = 0; b < 64; ++b) bits |= out >> b & 1 ? 0 : overlaps(word + 1 + k, 64 * word + b);
      struck(word + 1 + k) = bits;
    });
  }
}

template <typename T>
MOBULA_KERNEL strike_kernel(int64_t later, int64_t start, const T* sorted, acc_t<T> threshold,
                            const int64_t* picked, const int64_t* counts, uint8_t* is_out) {
  using Box = library::Rectangle<acc_t<T>>;
  parfor(later, [&](int64_t k) {
    const Box box = Box::read(sorted + 4 * (start + k));
    bool is_struck = is_out[start + k];
    for (int64_t j = counts[0]; j < counts[1] && !is_struck; ++j) {
      is_struck = box.iou(Box::read(sorted + 4 * picked[j])) > threshold;
    }
    is_out[start + k] = is_struck;
  });
}
