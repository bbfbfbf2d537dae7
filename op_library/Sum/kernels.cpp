// One round of Sum: it cuts the array into parts and sums each. Sum.py repeats that until one is
// left.

// A double, and the error that rounding has left in it. Together they are accurate to about 30
// digits.
struct Compensated {
  double value, residual;
};

// With several parts and a floating-point T, `sums` gets the parts' sums followed by their
// residuals, for the next round to add up. Otherwise it gets one value for each part.
template <typename T, typename S>
MOBULA_KERNEL parts_kernel(int64_t parts, int64_t count, const T* x, S* sums) {
  // Every part starts as well aligned as the array, so the last ones may be shorter or empty.
  const int64_t length = (count / parts / 64 + 1) * 64;
  parfor_group(parts, [&](int64_t part, Group g) {
    const int64_t first = part * length, n = math::min(length, count - first);
    if constexpr (std::is_integral_v<T>) {
      sums[part] = S(g.sum(n, [&](int64_t j) { return uint64_t(x[first + j]); }));
    } else {
      Compensated total{};
      if constexpr (sizeof(T) < 8) {
        // A double has at least 29 more bits of precision, so a plain sum is enough within a part.
        // Reading two halves at once keeps more requests to memory in flight.
        const auto at = [&](int64_t j) { return double(x[first + j]); };
        total.value = g.sum(n / 2, [&](int64_t j) { return at(j) + at(n / 2 + j); });
        if (n % 2 == 1) total.value += at(n - 1);
      } else {
        const auto add = [](Compensated& a, const Compensated& b) {
          a.residual += b.residual;
          add_residual_reduce_func(a.value, b.value, a.residual);
        };
        total = g.reduce(n, [&](int64_t j) { return Compensated{x[first + j], 0}; }, add, total);
      }
      if (parts == 1) {
        *sums = S(total.value + total.residual);
      } else {
        sums[part] = S(total.value), sums[parts + part] = S(total.residual);
      }
    }
  });
}
