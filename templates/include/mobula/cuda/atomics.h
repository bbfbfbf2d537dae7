// CUDA's atomics. All but the additions are made from one exchange, so they are slower.
#ifndef MOBULA_CUDA_ATOMICS_H_
#define MOBULA_CUDA_ATOMICS_H_

#include "../atomic.h"
#include "halves.h"
#include "vectors.h"

namespace mobula_cuda {

template <typename T, typename Change>
MOBULA_INLINE T update(T* address, const Change& change) {
  T seen = *address, expected;
  do {
    expected = seen;
    seen = mobula_ops::mobula_detail::compare_exchange(address, expected, T(change(expected)));
  } while (!(seen == expected || (seen != seen && expected != expected)));
  return seen;
}

}  // namespace mobula_cuda

template <typename T>
MOBULA_INLINE T atomicCAS(T* address, std::common_type_t<T> expected, std::common_type_t<T> value) {
  return mobula_ops::mobula_detail::compare_exchange(address, expected, value);
}

template <typename T>
MOBULA_INLINE T atomicAdd(T* address, std::common_type_t<T> value) {
  if constexpr (std::is_convertible_v<T, double>) {
    return mobula_ops::atomic_add<T>(value, address);
  } else if constexpr (sizeof value == 2 * sizeof value.x) {
    return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y)};
  } else {
    return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y),
            atomicAdd(&address->z, value.z), atomicAdd(&address->w, value.w)};
  }
}

template <typename T>
MOBULA_INLINE T atomicSub(T* address, std::common_type_t<T> value) {
  return mobula_ops::atomic_add<T>(-value, address);
}

#define MOBULA_CUDA_ATOMIC(name, expression)                                                 \
  template <typename T>                                                                      \
  MOBULA_INLINE T atomic##name(T* address, std::common_type_t<T> value) {                    \
    return mobula_cuda::update(address, [&]([[maybe_unused]] T old) { return expression; }); \
  }
MOBULA_CUDA_ATOMIC(Exch, value)
MOBULA_CUDA_ATOMIC(Min, value < old ? value : old)
MOBULA_CUDA_ATOMIC(Max, old < value ? value : old)
MOBULA_CUDA_ATOMIC(And, (old)&value)
MOBULA_CUDA_ATOMIC(Or, old | value)
MOBULA_CUDA_ATOMIC(Xor, old ^ value)
MOBULA_CUDA_ATOMIC(Inc, old >= value ? 0 : old + 1)
MOBULA_CUDA_ATOMIC(Dec, old == 0 || old > value ? value : old - 1)
#undef MOBULA_CUDA_ATOMIC

// A CPU's atomics have one scope.
#define MOBULA_CUDA_SCOPED(name, scope)                               \
  template <typename T, typename... Values>                           \
  MOBULA_INLINE T atomic##name##scope(T* address, Values... values) { \
    return atomic##name(address, values...);                          \
  }
#define MOBULA_CUDA_SCOPES(name) MOBULA_CUDA_SCOPED(name, _block) MOBULA_CUDA_SCOPED(name, _system)
MOBULA_CUDA_SCOPES(Add)
MOBULA_CUDA_SCOPES(Sub)
MOBULA_CUDA_SCOPES(CAS)
MOBULA_CUDA_SCOPES(Exch)
MOBULA_CUDA_SCOPES(Min)
MOBULA_CUDA_SCOPES(Max)
MOBULA_CUDA_SCOPES(And)
MOBULA_CUDA_SCOPES(Or)
MOBULA_CUDA_SCOPES(Xor)
MOBULA_CUDA_SCOPES(Inc)
MOBULA_CUDA_SCOPES(Dec)
#undef MOBULA_CUDA_SCOPES
#undef MOBULA_CUDA_SCOPED

#endif  // MOBULA_CUDA_ATOMICS_H_
