// Finds the integer type in which a loop counts, from the function that is its body.
#ifndef MOBULA_LOOP_INDEX_H_
#define MOBULA_LOOP_INDEX_H_

#include <cstdint>
#include <type_traits>

namespace mobula_ops::mobula_detail {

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

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_LOOP_INDEX_H_
