// Softmax for a GPU, along the middle axis of (outer, length, inner). That axis is reduced in
// passes. Each pass shortens it to `parts` partial results, and the last pass leaves one. The parts
// are interleaved, so that neighbouring threads read neighbouring elements.
#include "loops.h"

namespace library {

// Calls body(index in the reduced array, first, step, end) for each part. The part's elements are
// those from the offset `first` up to `end`, `step` apart.
template <typename Body>
MOBULA_INLINE void for_each_part(int64_t count, int64_t parts, int64_t length, int64_t inner,
                                 Body body) {
  parfor(count, [&](int64_t k) {
    const int64_t start = k / (parts * inner) * length * inner;
    body(k, start + k % (parts * inner), parts * inner, start + length * inner);
  });
}

}  // namespace library

// Sums weight * exp(x) over each part without overflow: `tops` gets the largest x, and `sums` gets
// the sum of weight * exp(x - top). The weights default to 1.
template <typename T>
MOBULA_KERNEL fold_powers_kernel(int64_t count, int64_t parts, int64_t length, int64_t inner,
                                 const T* x, acc_t<T>* tops, acc_t<T>* sums,
                                 const acc_t<T>* weights = nullptr) {
  using A = acc_t<T>;
  library::for_each_part(count, parts, length, inner,
                         [&](int64_t k, int64_t first, int64_t step, int64_t end) {
                           // `top` starts finite, so that a part that is all -inf sums to 0 and not
                           // to NaN.
                           A top = std::numeric_limits<A>::lowest(), total = 0;
                           for (int64_t at = first; at < end; at += step)
                             top = A(x[at]) > top ? A(x[at]) : top;
                           for (int64_t at = first; at < end; at += step) {
                             total += math::exp(A(x[at]) - top) * (weights ? weights[at] : A(1));
                           }
                           tops[k] = top, sums[k] = total;
                         });
}

template <typename T>
MOBULA_KERNEL forward_kernel(int64_t size, int64_t length, int64_t inner, const T* x,
                             const acc_t<T>* tops, const acc_t<T>* sums, T* y) {
  parfor(size, [&](int64_t i) {
    const int64_t k = i / (length * inner) * inner + i % inner;
    y[i] = math::exp(acc_t<T>(x[i]) - tops[k]) / sums[k];
  });
}

// Sums weight * x over each part. The weights default to 1.
template <typename T>
MOBULA_KERNEL fold_products_kernel(int64_t count, int64_t parts, int64_t length, int64_t inner,
                                   const T* x, acc_t<T>* sums, const T* weights = nullptr) {
  using A = acc_t<T>;
  library::for_each_part(count, parts, length, inner,
                         [&](int64_t k, int64_t first, int64_t step, int64_t end) {
                           A total = 0;
                           for (int64_t at = first; at < end; at += step)
                             total += A(x[at]) * (weights ? A(weights[at]) : A(1));
                           sums[k] = total;
                         });
}

template <typename T>
MOBULA_KERNEL backward_kernel(int64_t size, int64_t length, int64_t inner, const T* y, const T* dy,
                              const acc_t<T>* means, T* dx) {
  using A = acc_t<T>;
  parfor(size, [&](int64_t i) {
    dx[i] = A(y[i]) * (A(dy[i]) - means[i / (length * inner) * inner + i % inner]);
  });
}
