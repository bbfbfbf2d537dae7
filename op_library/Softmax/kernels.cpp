// Softmax for a CPU, along the middle axis of (outer, length, inner).
#include "loops.h"

namespace library {

// When `inner` is more than 1, a task handles up to this many neighbouring columns of that axis.
constexpr int kColumns = 256;

// This maximum ignores a NaN. The NaN still reaches the result through the sum.
constexpr auto larger = [](auto a, auto b) { return b > a ? b : a; };

}  // namespace library

template <typename T>
MOBULA_KERNEL forward_kernel(int64_t threads, int64_t size, int64_t length, int64_t inner,
                             const T* x, T* y) {
  using namespace library;
  using A = acc_t<T>;
  const A lowest = -std::numeric_limits<A>::infinity();
  if (inner == 1) {
    return parfor(size / length, [&](int64_t row) {
      const T* const from = x + row * length;
      T* const to = y + row * length;
      const A top = fold(0, length, lowest, [&](int64_t j) { return A(from[j]); }, larger);
      const auto power = [&](int64_t j) { return math::exp(A(from[j]) - top); };
      if constexpr (std::is_same_v<T, A>) {
        // The next row is prefetched while this one's exponentials are computed.
        for (int64_t first = 0; first < length; first += 128) {
          const int64_t last = math::min(first + 128, length);
          for (int64_t j = first; j < last; j += 64 / sizeof(T)) {
            __builtin_prefetch(from + length + j), __builtin_prefetch(to + length + j, 1);
          }
          for_each(first, last, [&](int64_t j) { to[j] = power(j); });
        }
        const A scale = 1 / sum<A>(0, length, [&](int64_t j) { return to[j]; });
        for (int64_t j = 0; j < length; ++j) to[j] *= scale;
      } else {
        const A scale = 1 / sum<A>(0, length, power);
        for (int64_t j = 0; j < length; ++j) to[j] = power(j) * scale;
      }
    });
  }
  for_spans<kColumns>(size / length / inner, inner, [&](int64_t row, int64_t first, int64_t last) {
    const int64_t start = row * length * inner + first, count = last - first;
    const auto each = [&](auto body) {
      for (int64_t j = 0; j < length; ++j) {
        LIBRARY_INDEPENDENT
        for (int64_t k = 0; k < count; ++k) body(start + j * inner + k, k);
      }
    };
    MOBULA_UNINITIALIZED A tops[kColumns], scales[kColumns];
    MOBULA_UNINITIALIZED double sums[kColumns];
    for (int64_t k = 0; k < count; ++k) tops[k] = lowest, sums[k] = 0;
    each([&](int64_t at, int64_t k) { tops[k] = larger(tops[k], A(x[at])); });
    each([&](int64_t at, int64_t k) {
      const A power = math::exp(A(x[at]) - tops[k]);
      y[at] = power, sums[k] += power;
    });
    for (int64_t k = 0; k < count; ++k) scales[k] = 1 / sums[k];
    each([&](int64_t at, int64_t k) {
      y[at] = scales[k] * (std::is_same_v<T, A> ? A(y[at]) : math::exp(A(x[at]) - tops[k]));
    });
  });
}

template <typename T>
MOBULA_KERNEL backward_kernel(int64_t threads, int64_t size, int64_t length, int64_t inner,
                              const T* y, const T* dy, T* dx) {
  using namespace library;
  using A = acc_t<T>;
  const auto term = [&](int64_t at) { return A(y[at]) * A(dy[at]); };
  if (inner == 1) {
    return parfor(size / length, [&](int64_t row) {
      const int64_t first = row * length, last = first + length;
      const A mean = sum<A>(first, last, term);
      for (int64_t at = first; at < last; ++at) dx[at] = A(y[at]) * (A(dy[at]) - mean);
    });
  }
  for_spans<kColumns>(size / length / inner, inner, [&](int64_t row, int64_t first, int64_t last) {
    const int64_t start = row * length * inner + first, end = start + length * inner;
    MOBULA_UNINITIALIZED double means[kColumns];
    for (int64_t k = 0; k < last - first; ++k) means[k] = 0;
    for (int64_t at = start; at < end; at += inner) {
      for (int64_t k = 0; k < last - first; ++k) means[k] += term(at + k);
    }
    for (int64_t at = start; at < end; at += inner) {
      for (int64_t k = 0; k < last - first; ++k) {
        dx[at + k] = A(y[at + k]) * (A(dy[at + k]) - A(means[k]));
      }
    }
  });
}
