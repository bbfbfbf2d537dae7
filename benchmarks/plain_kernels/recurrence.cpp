// A gated running average over time, as in a minimal GRU.
template <typename T>
MOBULA_KERNEL recurrence_kernel(int64_t batch, int64_t steps, int64_t channels,
                                View<const T, 3> gates, View<const T, 3> x, View<T, 3> y) {
  parfor(batch * channels, [&](int64_t i) {
    const int64_t b = i / channels, c = i % channels;
    T state = 0;
    for (int64_t t = 0; t < steps; ++t) {
      const T gate = 1 / (1 + math::exp(-gates(b, t, c)));
      state = gate * state + (1 - gate) * x(b, t, c);
      y(b, t, c) = state;
    }
  });
}
