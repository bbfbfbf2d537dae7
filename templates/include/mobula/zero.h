// What _build/zeroing.py calls to make a variable start at zero, and how an author opts out.
#ifndef MOBULA_ZERO_H_
#define MOBULA_ZERO_H_

#include <cstddef>
#include <type_traits>

#include "base.h"

// Stands before a declaration whose variables are always written before they are read.
#ifndef MOBULA_UNINITIALIZED
#define MOBULA_UNINITIALIZED
#endif

namespace mobula_ops::mobula_detail {

// Zeroes a variable, or an array that starts with `first`. A class with a constructor is left
// alone.
MOBULA_NO_EXEC_CHECK
template <typename Element>
MOBULA_INLINE void mobula_clear(Element& first, std::size_t bytes) {
  using Plain = std::remove_cv_t<Element>;
  Plain* const start = const_cast<Plain*>(__builtin_addressof(first));
  if constexpr (std::is_trivially_default_constructible_v<Plain>) {
    __builtin_memset(static_cast<void*>(start), 0, bytes);
  } else if constexpr (std::is_aggregate_v<Plain> && std::is_trivially_move_assignable_v<Plain>) {
    for (std::size_t k = 0; k < bytes / sizeof(Plain); ++k) start[k] = Plain();
  }
}

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_ZERO_H_
