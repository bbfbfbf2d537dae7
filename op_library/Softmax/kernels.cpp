// Softmax along the middle axis of (outer, length, inner).

// The index of element j of line i. IsLast says that `inner` is 1, so that a line is consecutive.
template <bool IsLast>
MOBULA_INLINE int64_t index_in(int64_t i, int64_t j, int64_t length, int64_t inner) {
  return IsLast ? i * length + j : (i / inner * length + j) * inner + i % inner;
}

// The sums are doubles, so that their rounding error does not grow with the length.
template <bool IsLast, typename T>
MOBULA_KERNEL forward_kernel(int64_t lines, int64_t length, int64_t inner, const T* x, T* y) {
  using A = acc_t<T>;
  parfor(lines, [&](int64_t i) {
    const auto at = [&](int64_t j) { return index_in<IsLast>(i, j, length, inner); };
    A most = -std::numeric_limits<A>::infinity();
    for (int64_t j = 0; j < length; ++j) most = math::max(most, A(x[at(j)]));
    const auto power = [&](int64_t j) { return math::exp(A(x[at(j)]) - most); };
    // A 16-bit array would round the exponentials, so those are then computed twice.
    constexpr bool keeps = std::is_same_v<T, A>;
    double total = 0;
    for (int64_t j = 0; j < length; ++j) {
      const A term = power(j);
      if (keeps) y[at(j)] = term;
      total += term;
    }
    const A scale = 1 / total;
    for (int64_t j = 0; j < length; ++j) y[at(j)] = (keeps ? A(y[at(j)]) : power(j)) * scale;
  });
}

template <bool IsLast, typename T>
MOBULA_KERNEL backward_kernel(int64_t lines, int64_t length, int64_t inner, const T* y, const T* dy,
                              T* dx) {
  using A = acc_t<T>;
  parfor(lines, [&](int64_t i) {
    const auto at = [&](int64_t j) { return index_in<IsLast>(i, j, length, inner); };
    double total = 0;
    for (int64_t j = 0; j < length; ++j) total += A(y[at(j)]) * A(dy[at(j)]);
    const A mean = total;
    for (int64_t j = 0; j < length; ++j) dx[at(j)] = A(y[at(j)]) * (A(dy[at(j)]) - mean);
  });
}
