// What goes across lanes: joining their numbers, and going through them one at a time.
#ifndef MOBULA_LANES_ACROSS_H_
#define MOBULA_LANES_ACROSS_H_

#include "values.h"

namespace mobula_ops::lanes {

// Indexing puts a vector in memory. This takes a copy, so that the original stays in its register.
template <typename T>
MOBULA_INLINE T at(Lanes<T> x, int lane) {
  return x[lane];
}

// Each lane gets the number of the lane that is `Distance` away, in the same register.
template <int Distance, typename T, int... K>
MOBULA_INLINE Lanes<T> swapped(Lanes<T> x, Sequence<K...>) {
  MOBULA_BY_PARTS(T, shuffle<(K ^ Distance)...>(x.parts[part], x.parts[part]));
}

// Joins pairs of lanes, then pairs of pairs, and so on.
template <int Distance = kCount / 2, typename T, typename Join>
MOBULA_INLINE T joined(Lanes<T> x, Join join) {
  if constexpr (std::is_same_v<T, bool>) {
    return joined(cast<int32_t>(x), join) != 0;
  } else if constexpr (Distance == 0) {
    return x[0];
  } else if constexpr (Lanes<T>::kParts == 2 && Distance == kCount / 2) {
    Lanes<T> other = x;
    other.parts[0] = x.parts[1];
    return joined<Distance / 2>(join(x, other), join);
  } else {
    const Lanes<T> other = swapped<Distance>(x, Below<kCount / Lanes<T>::kParts>());
    return joined<Distance / 2>(join(x, other), join);
  }
}

// Compilers turn each of these into one instruction.
template <typename T>
MOBULA_INLINE Lanes<T> greater(Lanes<T> a, Lanes<T> b) {
  MOBULA_BY_PARTS(T, a.parts[part] > b.parts[part] ? a.parts[part] : b.parts[part]);
}
template <typename T>
MOBULA_INLINE Lanes<T> lesser(Lanes<T> a, Lanes<T> b) {
  MOBULA_BY_PARTS(T, a.parts[part] < b.parts[part] ? a.parts[part] : b.parts[part]);
}

#define MOBULA_JOIN(name, expression)                                                           \
  template <typename T>                                                                         \
  MOBULA_INLINE T name(Lanes<T> x) {                                                            \
    return joined(x, [](auto a, auto b) __attribute__((always_inline)) { return expression; }); \
  }
MOBULA_JOIN(sum_of, a + b)
MOBULA_JOIN(product_of, a* b)
MOBULA_JOIN(and_of, a& b)
MOBULA_JOIN(or_of, a | b)
MOBULA_JOIN(xor_of, a ^ b)
MOBULA_JOIN(largest_of, greater(a, b))
MOBULA_JOIN(smallest_of, lesser(a, b))
// A NaN loses in these.
MOBULA_JOIN(fmax_of, select((b > a) | (a != a), b, a))
MOBULA_JOIN(fmin_of, select((b < a) | (a != a), b, a))
#undef MOBULA_JOIN

// A NaN wins in these. The joins need not wait for the test.
template <typename T>
MOBULA_INLINE T max_of(Lanes<T> x) {
  return __builtin_expect(any(x != x), 0) ? at(x, lowest(bits(x != x))) : largest_of(x);
}
template <typename T>
MOBULA_INLINE T min_of(Lanes<T> x) {
  return __builtin_expect(any(x != x), 0) ? at(x, lowest(bits(x != x))) : smallest_of(x);
}

// The lanes whose bits are set, for a range-based `for`.
template <bool kIsUpwards>
struct Ordered {
  uint32_t bits;

  MOBULA_INLINE explicit Ordered(uint32_t bits) : bits(bits) {}
  MOBULA_INLINE Ordered begin() const { return *this; }
  MOBULA_INLINE uint32_t end() const { return 0; }
  MOBULA_INLINE bool operator!=(uint32_t end) const { return bits != end; }
  MOBULA_INLINE int operator*() const {
    return kIsUpwards ? lowest(bits) : 31 - __builtin_clz(bits);
  }
  MOBULA_INLINE void operator++() { bits &= kIsUpwards ? bits - 1 : ~(1u << **this); }
};
using Upwards = Ordered<true>;
using Downwards = Ordered<false>;

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_ACROSS_H_
