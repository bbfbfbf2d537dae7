#include "support.h"

using namespace library;

template <typename T>
MOBULA_KERNEL beta_kernel(int64_t n, Random random, const T* alpha, const T* beta, T* y) {
  static_assert(!std::is_integral_v<T>, "T must be floating-point");
  using A = acc_t<T>;
  parfor(n, [&](int64_t i) {
    const A draw = T(random.at(i).beta(alpha[i], beta[i]));
    y[i] =
        moved_if(draw == 0 || draw == 1, draw, draw == 0 ? least_positive<T>() : just_below<T>(1));
  });
}
