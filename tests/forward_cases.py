"""Kernels whose printed text is tested, each with constructs that a derivative never has."""

SOURCE = r"""
constexpr int kStep = 3;
struct Best { float value; int index; };

template <typename T, int K>
MOBULA_KERNEL in_place_kernel(int n, const T* x, T* y, const T* bias = nullptr, T gain = kStep) {
  parfor(n, [&](int i) {
    const T before = x[i];
    y[i] = n < 0 ? x[i] : T(T(K) * gain);
    y[i] += x[i] + before + (bias ? bias[i] : T(x == y));
  });
}

MOBULA_KERNEL messages_kernel(int64_t n, const int8_t* k, View<const half, 2> x, int* y) {
  parfor(n, [&](int64_t i) {
    CHECK(k[i] != 1) << "row " << i << ' ' << x(i, 0) << " of \"x\"";
    CHECK_NE(k[i], 2);
    CHECK_LT(float(x(i, 1)), 4 * (k[i] != 3)) << "too large";
    assert(k[i] != 4);
    if (k[i] == 5) LOG(FATAL) << 2.5 * i;
    if (k[i] == 6) LOG(INFO) << "at " << i << std::endl << (i < 1);
    if (k[i] == 7) LOG(WARNING) << x(i, 0) + 1;
    y[i] = 1;
  });
}

MOBULA_KERNEL phases_kernel(int64_t n, Random random, int* ticket, double* draws, double* y) {
  int start, end;
  get_parfor_range(n, get_num_threads(), get_thread_num(), &start, &end);
  for (int i = start; i < end; ++i) {
    RandomStream stream = random.at(i);
    draws[i] = stream.uniform<double>();
    draws[i] += stream.integer(0, 9);
  }
  __syncthreads();
  parfor(n, [&](int64_t i) {
    y[i] = std::exp(-draws[n - 1 - i]) + (atomic_add(1, ticket) < n);
  });
}

MOBULA_KERNEL groups_kernel(int64_t n, View<const float, 2> x, int* calls, View<float, 2> y) {
  const int64_t c = x.shape(-1);
  parfor_group(n, [&](int64_t i, Group g) {
    const auto item = [&](int64_t j) { return x(i, j); };
    const float spread = g.max(c, item) - g.min(c, item), total = g.sum(c, item);
    const Best best = g.reduce(
        c, [&](int64_t j) { return Best{x(i, j), int(j)}; },
        [](Best& a, const Best& b) { if (b.value > a.value) a = b; }, Best{-99, 0});
    const Best shared = g.once([&] { return Best{total, atomic_add(best.index, &calls[i])}; });
    g.once([&] { calls[i] += 100; });
    g.scan(c, item, add_func<float>, spread, [&](int64_t j, float s) { y(i, j) = s + x(i, j); });
    g.each(c, [&](int64_t j) { y(i, j) += shared.value * shared.index; });
  });
}

MOBULA_KERNEL narrow_kernel(int64_t n, int64_t count, int* y) {
  parfor(count, [&](int i) { y[i] = 1; });
}
"""
