template <typename T>
MOBULA_KERNEL uniform_kernel(int64_t n, Random random, const T* low, const T* high, T* y) {
  using A = acc_t<T>;
  parfor(n, [&](int64_t i) { y[i] = low[i] + (A(high[i]) - low[i]) * random.at(i).uniform<A>(); });
  parfor(n, [&](int64_t i) {
    const A width = A(high[i]) - low[i];
    CHECK(width >= 0 && width <= std::numeric_limits<A>::max())
        << "high - low must be finite and not negative, but is " << width;
  });
}
