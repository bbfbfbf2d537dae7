// One round of Sum: it cuts the array into parts and sums each. Sum.py repeats that until one is
// left.
#include "loops.h"

namespace library {

// A compensated sum: a double, and the error that rounding has left in it. Together they are
// accurate to about 30 digits.
struct Compensated {
  double value = 0, residual = 0;

  template <typename T>
  MOBULA_INLINE void add(const T* x, int64_t first, int64_t last) {
#if !(USING_CUDA || USING_HIP)
    constexpr int kLanes = 16;
    if constexpr (sizeof(T) < 8) {
      // A double has at least 29 more bits of precision than these types, so a plain sum is enough
      // within a range. Reading four places at once keeps more memory requests in flight.
      const auto at = [&](int64_t i) { return double(acc_t<T>(x[i])); };
      const auto plus = [](double a, double b) { return a + b; };
      const int64_t step = (last - first) / 4;
      const auto four = [&](int64_t i) {
        return (at(i) + at(i + step)) + (at(i + 2 * step) + at(i + 3 * step));
      };
      const double total =
          fold(first, first + step, 0.0, four, plus) + fold(first + 4 * step, last, 0.0, at, plus);
      return add_residual_reduce_func(value, total, residual);
    }
    double values[kLanes] = {}, residuals[kLanes] = {};
    for (; first + kLanes <= last; first += kLanes) {
      LIBRARY_LANES
      for (int k = 0; k < kLanes; ++k) {
        add_residual_reduce_func(values[k], double(acc_t<T>(x[first + k])), residuals[k]);
      }
    }
    for (int k = 0; k < kLanes; ++k)
      add_residual_merge_func(value, residual, values[k], residuals[k]);
#endif
    for (; first < last; ++first)
      add_residual_reduce_func(value, double(acc_t<T>(x[first])), residual);
  }
};

}  // namespace library

// With several parts and a floating-point T, `sums` gets the parts' sums followed by their
// residuals, for the next round to add up. Otherwise it gets one value for each part.
template <typename T, typename S>
MOBULA_KERNEL parts_kernel(int64_t parts, int64_t count, const T* x, S* sums) {
  using namespace library;
  parfor(parts, [&](int64_t part) {
    if constexpr (std::is_integral_v<T>) {
      uint64_t total = 0;
      for_share(count, part, parts, [&](int64_t first, int64_t last) {
        for (int64_t i = first; i < last; ++i) total += uint64_t(x[i]);
      });
      sums[part] = S(total);
    } else {
      Compensated total;
      for_share(count, part, parts,
                [&](int64_t first, int64_t last) { total.add(x, first, last); });
      if (parts == 1) {
        *sums = S(total.value + total.residual);
      } else {
        sums[part] = S(total.value), sums[parts + part] = S(total.residual);
      }
    }
  });
}
