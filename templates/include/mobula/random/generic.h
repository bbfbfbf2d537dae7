// What lets one piece of code draw either a single number or a number in each SIMD lane.
//
// The algorithms are templates in the namespace `generic`. Their parameter U is uint64_t, or
// Lanes<uint64_t> from lanes/values.h. This file gives plain numbers the functions that Lanes have.
// Call them without a namespace, so that C++ finds those of Lanes through the arguments.
//
// Lanes cannot branch apart. So a loop goes on while `any` lane needs it, and `select` keeps the
// results of the lanes that have finished. For a single number, that is an ordinary loop.
#ifndef MOBULA_RANDOM_GENERIC_H_
#define MOBULA_RANDOM_GENERIC_H_

#include <cstdint>

#include "../math.h"

namespace mobula_ops::random_draws {

using std::int32_t, std::int64_t, std::uint32_t, std::uint64_t;

namespace generic {

template <typename T, typename Example>
struct Rebound {
  using type = T;
};
template <typename T, template <typename> class Many, typename Other>
struct Rebound<T, Many<Other>> {
  using type = Many<T>;
};
// T if the example is a single number, and Lanes<T> if it is Lanes.
template <typename T, typename Example>
using Like = typename Rebound<T, Example>::type;

MOBULA_INLINE bool any(bool condition) { return condition; }

template <typename T>
MOBULA_INLINE T select(bool condition, T a, T b) {
  return condition ? a : b;
}

template <typename To, typename From>
MOBULA_INLINE To cast(From x) {
  return To(x);
}

MOBULA_INLINE double floor(double x) { return __builtin_floor(x); }
using math::abs, math::exp, math::log, math::log1p, math::min, math::sqrt;

}  // namespace generic
}  // namespace mobula_ops::random_draws

#endif  // MOBULA_RANDOM_GENERIC_H_
