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

// Like<U, T> is T or Lanes<T>, and Flag<U> is bool or a Mask.
using math::mobula_detail::Flag, math::mobula_detail::Like;

using math::abs, math::exp, math::log, math::log1p, math::min, math::sqrt;
using math::mobula_detail::cast;

MOBULA_INLINE double floor(double x) { return __builtin_floor(x); }
MOBULA_INLINE bool any(bool condition) { return condition; }

// Unlike the one in math/bits.h, this lets the compiler branch, and skip the unused side.
MOBULA_INLINE double select(bool condition, double a, double b) { return condition ? a : b; }

}  // namespace generic
}  // namespace mobula_ops::random_draws

#endif  // MOBULA_RANDOM_GENERIC_H_
