// Softmax along the middle axis of (outer, length, inner).

// Does a group's work alone, where neighbouring threads or lanes take neighbouring lines.
struct Alone {
  template <typename F>
  MOBULA_INLINE void each(int64_t n, F f) const {
    for (int64_t j = 0; j < n; ++j) f(j);
  }
  template <typename F>
  MOBULA_INLINE auto sum(int64_t n, F f) const {
    decltype(f(0)) total = 0;
    each(n, [&](int64_t j) { total += f(j); });
    return total;
  }
  template <typename F>
  MOBULA_INLINE auto max(int64_t n, F f) const {
    auto most = -std::numeric_limits<decltype(f(0))>::infinity();
    each(n, [&](int64_t j) { most = math::max(most, f(j)); });
    return most;
  }
};

// Calls body(group, at) for each line along the axis, where at(j) is the index of its element j.
// IsLast says that `inner` is 1, so that those elements are consecutive.
template <bool IsLast, typename Body>
MOBULA_INLINE void for_each_line(int64_t lines, int64_t length, int64_t inner, Body body) {
  if constexpr (IsLast) {
    parfor_group(lines,
                 [&](int64_t i, Group g) { body(g, [&](int64_t j) { return i * length + j; }); });
  } else {
    parfor(lines, [&](int64_t i) {
      body(Alone(), [&](int64_t j) { return (i / inner * length + j) * inner + i % inner; });
    });
  }
}

// The sums are doubles, so that their rounding error does not grow with the length.
template <bool IsLast, typename T>
MOBULA_KERNEL forward_kernel(int64_t lines, int64_t length, int64_t inner, const T* x, T* y) {
  using A = acc_t<T>;
  for_each_line<IsLast>(lines, length, inner, [&](auto g, auto at) {
    const A most = g.max(length, [&](int64_t j) { return A(x[at(j)]); });
    const auto power = [&](int64_t j) { return math::exp(A(x[at(j)]) - most); };
    // A 16-bit array would round the exponentials, so those are then computed twice.
    constexpr bool keeps = std::is_same_v<T, A>;
    const double total = g.sum(length, [&](int64_t j) {
      const A term = power(j);
      if (keeps) y[at(j)] = term;
      return double(term);
    });
    const A scale = 1 / total;
    g.each(length, [&](int64_t j) { y[at(j)] = (keeps ? A(y[at(j)]) : power(j)) * scale; });
  });
}

template <bool IsLast, typename T>
MOBULA_KERNEL backward_kernel(int64_t lines, int64_t length, int64_t inner, const T* y, const T* dy,
                              T* dx) {
  using A = acc_t<T>;
  for_each_line<IsLast>(lines, length, inner, [&](auto g, auto at) {
    const A mean = g.sum(length, [&](int64_t j) { return double(A(y[at(j)]) * A(dy[at(j)])); });
    g.each(length, [&](int64_t j) { dx[at(j)] = A(y[at(j)]) * (A(dy[at(j)]) - mean); });
  });
}
