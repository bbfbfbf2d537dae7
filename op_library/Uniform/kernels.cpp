#include "support.h"

using namespace library;

template <typename T>
MOBULA_KERNEL uniform_kernel(int64_t n, Random random, const T* low, const T* high, T* y) {
  static_assert(!std::is_integral_v<T>, "T must be floating-point");
  using A = acc_t<T>;
  parfor(n, [&](int64_t i) {
    const A draw = low[i] + (A(high[i]) - low[i]) * random.at(i).uniform<A>();
    const A most = math::max(A(low[i]), just_below<T>(high[i]));
    y[i] = moved_if(A(T(draw)) >= A(high[i]), draw, most);
  });
  parfor(n, [&](int64_t i) {
    const A width = A(high[i]) - low[i];
    CHECK(width >= 0 && width <= std::numeric_limits<A>::max())
        << "high - low must be finite and not negative, but is " << width;
  });
}
