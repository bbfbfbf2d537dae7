// The indices of a loop: each thread's share of them, and the integer type that they have.
#ifndef MOBULA_LOOP_INDEX_H_
#define MOBULA_LOOP_INDEX_H_

#include <cstdint>
#include <type_traits>

#include "base.h"

namespace mobula_ops {

// The share [*start, *end) of n iterations that thread `id` of `threads` gets.
template <typename Index>
MOBULA_INLINE void get_parfor_range(int64_t n, int threads, int id, Index* start, Index* end) {
  const int64_t count = n > 0 ? n : 0;
  const int64_t share = count / threads, spare = count % threads;
  const int64_t first = share * id + (id < spare ? id : spare);
  *start = static_cast<Index>(first);
  *end = static_cast<Index>(first + share + (id < spare));
}

namespace mobula_detail {

// These overloads find the type of the first parameter that a loop's body declares.
template <typename R, typename F, typename A, typename... Rest>
A argument_of(R (F::*)(A, Rest...) const);
template <typename R, typename F, typename A, typename... Rest>
A argument_of(R (F::*)(A, Rest...));
template <typename R, typename A, typename... Rest>
A argument_of(R (*)(A, Rest...));

template <typename F>
auto declared_index(F*, int) -> decltype(argument_of(&F::operator()));
template <typename F>
auto declared_index(F* function, int) -> decltype(argument_of(*function));
template <typename F>
int64_t declared_index(F*, long);

// The loop counts in the type that its body takes, because a loop that narrows its counter on every
// iteration does not vectorise.
template <typename Body,
          typename Declared =
              std::decay_t<decltype(declared_index(static_cast<std::decay_t<Body>*>(nullptr), 0))>>
using LoopIndex = std::conditional_t<std::is_integral_v<Declared>, Declared, int64_t>;

}  // namespace mobula_detail
}  // namespace mobula_ops

#endif  // MOBULA_LOOP_INDEX_H_
