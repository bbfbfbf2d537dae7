// What a forward kernel needs once our compiler has printed it. `mobula inspect --forward` shows
// one.
#ifndef MOBULA_PRINTED_H_
#define MOBULA_PRINTED_H_

#include <cstdint>
#include <type_traits>

#include "base.h"
#include "gradient/arithmetic.h"
#include "gradient/checks.h"
#include "view.h"

namespace mobula_ops::mobula_detail {

// C++ has several types for some integers, such as `long` and `long long`. A printed kernel uses
// the one from <cstdint>.
template <typename T>
auto fixed_width() {
  if constexpr (!std::is_integral_v<T> || std::is_same_v<T, bool>) {
    return T();
  } else if constexpr (sizeof(T) == 8) {
    return std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>();
  } else {
    return std::conditional_t<std::is_signed_v<T>, std::make_signed_t<T>,
                              std::make_unsigned_t<T>>();
  }
}
template <typename T, typename Plain = decltype(fixed_width<std::remove_cv_t<T>>())>
using FixedWidth = std::conditional_t<std::is_const_v<T>, const Plain, Plain>;

// These convert an argument of the author's kernel to the printed kernel's type for it.
template <typename T>
MOBULA_INLINE T mobula_as_printed(T number) {
  return number;
}
template <typename T>
MOBULA_INLINE auto mobula_as_printed(T* array) {
  return reinterpret_cast<FixedWidth<T>*>(array);
}
template <typename T, int N>
MOBULA_INLINE auto mobula_as_printed(View<T, N> view) {
  int64_t shape[N + 1];
  for (int d = 0; d < N; ++d) shape[d] = view.shape(d);
  return View<FixedWidth<T>, N>(mobula_as_printed(view.data()), shape);
}

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_PRINTED_H_
