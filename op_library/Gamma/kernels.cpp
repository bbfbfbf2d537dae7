#include "support.h"

using namespace library;

template <typename T>
MOBULA_KERNEL gamma_kernel(int64_t n, Random random, const T* shape, const T* scale, T* y) {
  static_assert(!std::is_integral_v<T>, "T must be floating-point");
  using A = acc_t<T>;
  parfor(n, [&](int64_t i) {
    CHECK_GE(A(scale[i]), 0);
    const A draw = scale[i] * random.at(i).gamma(A(shape[i])), least = least_positive<T>();
    y[i] = moved_if(draw < least && A(scale[i]) > 0, draw, least);
  });
}
