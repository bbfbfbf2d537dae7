// atomic_add, atomic_max and atomic_min, for the CPU and the GPU.
#ifndef MOBULA_ATOMIC_H_
#define MOBULA_ATOMIC_H_

#include <cstdint>
#include <type_traits>

#include "base.h"
#include "narrow_floats.h"
#if MOBULA_FOR_GPU
#include "gpu/threads.h"
#endif

namespace mobula_ops {

namespace mobula_detail {

// Replaces *address with change(*address), and returns the old value. It compares bits, so a NaN
// does not make it loop for ever.
template <typename T, typename Change>
MOBULA_INLINE T update_atomically(T* address, const Change& change) {
#if MOBULA_ON_GPU
  return mobula_detail::gpu::atomic_update(address, change);
#else
  T seen;
  __atomic_load(address, &seen, __ATOMIC_RELAXED);
  for (;;) {
    T wanted = change(seen);
    if (__builtin_memcmp(&wanted, &seen, sizeof(T)) == 0 ||
        __atomic_compare_exchange(address, &seen, &wanted, true, __ATOMIC_RELAXED,
                                  __ATOMIC_RELAXED)) {
      return seen;
    }
  }
#endif
}

// Stores the value if the element has the bits that are expected. Returns what the element was.
template <typename T>
MOBULA_INLINE T compare_exchange(T* address, T expected, T value) {
  return update_atomically(address, [&](T old) {
    using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
    Bits seen = 0, wanted = 0;
    __builtin_memcpy(&seen, &old, sizeof old), __builtin_memcpy(&wanted, &expected, sizeof old);
    return seen == wanted ? value : old;
  });
}

template <typename T>
MOBULA_INLINE T add_atomically(T value, T* address) {
#if MOBULA_ON_GPU
  return mobula_detail::gpu::atomic_add(value, address);
#else
  if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
  } else {
    return update_atomically(address, [&](T old) { return static_cast<T>(old + value); });
  }
#endif
}

// Calls f() in a function of its own. A loop that is atomic in some calls and plain in others then
// has no inner loop, so a compiler can make a version of it for each, and vectorise the plain one.
template <typename F>
#if MOBULA_FOR_GPU || MOBULA_WATCHED
MOBULA_INLINE
#else
__attribute__((noinline))
#endif
    void out_of_line(F f) {
  f();
}

}  // namespace mobula_detail

// Atomically adds `value` to `*address`, and returns the old value.
template <typename T>
MOBULA_INLINE T atomic_add(std::common_type_t<T> value, T* address) {
  return mobula_detail::add_atomically<T>(value, address);
}

// The same for the larger of the two, and for the smaller. A NaN wins, as in math::max.
template <typename T>
MOBULA_INLINE T atomic_max(std::common_type_t<T> value, T* address) {
  return mobula_detail::update_atomically(
      address, [&](T old) { return value > old || value != value ? value : old; });
}
template <typename T>
MOBULA_INLINE T atomic_min(std::common_type_t<T> value, T* address) {
  return mobula_detail::update_atomically(
      address, [&](T old) { return value < old || value != value ? value : old; });
}

}  // namespace mobula_ops

#endif  // MOBULA_ATOMIC_H_
