// Stands in for mobula/parallel.h while a kernel is read to derive its gradient. Nothing here is
// ever compiled. _gradient/reading/library.py gives each function without a body its meaning.
#ifndef MOBULA_PARALLEL_H_
#define MOBULA_PARALLEL_H_

#include <cstdint>
#include <limits>
#include <type_traits>

#include "base.h"
#include "failure.h"
#include "team.h"

namespace mobula_ops {

int get_num_threads();
int get_thread_num();
void __syncthreads();
// A GPU's preprocessor replaces __syncthreads with this.
void mobula_syncthreads();

template <typename Index>
void get_parfor_range(int64_t n, int threads, int id, Index* start, Index* end) {
  *start = n * id / threads;
  *end = n * (id + 1) / threads;
}

namespace mobula_detail {

template <typename R, typename F, typename A>
A argument_of(R (F::*)(A) const);
template <typename R, typename F, typename A>
A argument_of(R (F::*)(A));
template <typename F>
auto declared_index(F*, int) -> decltype(argument_of(&F::operator()));
template <typename F>
int64_t declared_index(F*, long);

template <typename Body,
          typename Declared =
              std::decay_t<decltype(declared_index(static_cast<std::decay_t<Body>*>(nullptr), 0))>>
using LoopIndex = std::conditional_t<std::is_integral_v<Declared>, Declared, int64_t>;

// The reader puts this body in a parallel loop up to `i`, and gives it the counter instead.
template <typename Index, typename Body>
void for_each_index(Index i, Body& body) {
  body(Index{i});
}

}  // namespace mobula_detail

template <typename Body>
void parfor(int64_t n, Body&& body) {
  mobula_detail::for_each_index(mobula_detail::LoopIndex<Body>(n), body);
}

}  // namespace mobula_ops

#endif  // MOBULA_PARALLEL_H_
