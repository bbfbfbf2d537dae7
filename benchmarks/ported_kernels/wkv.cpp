// decay[c], bonus[c], k[b, steps, c], v[b, steps, c] -> y[b, steps, c] where count = b * c
// RWKV's attention: a weighted mean of the earlier values, whose weights decay.
template <typename T>
MOBULA_KERNEL wkv_kernel(int64_t count, int64_t steps, int64_t c, const T* decay, const T* bonus,
                         View<const T, 3> k, View<const T, 3> v, View<T, 3> y) {
  parfor(count, [&](int64_t index) {
    const int64_t b = index / c, j = index % c;
    T above = 0, below = 0, top = -1e30f;
    for (int64_t t = 0; t < steps; ++t) {
      const T key = k(b, t, j), value = v(b, t, j);
      T next = std::max(top, bonus[j] + key);
      T old = std::exp(top - next), now = std::exp(bonus[j] + key - next);
      y(b, t, j) = (old * above + now * value) / (old * below + now);
      next = std::max(top + decay[j], key);
      old = std::exp(top + decay[j] - next);
      now = std::exp(key - next);
      above = old * above + now * value;
      below = old * below + now;
      top = next;
    }
  });
}
