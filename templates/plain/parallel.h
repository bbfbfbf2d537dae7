// Stands in for mobula/parallel.h while a kernel is read. Nothing here is ever compiled.
// _compiler/reading/ gives each function without a body its meaning.
#ifndef MOBULA_PARALLEL_H_
#define MOBULA_PARALLEL_H_

#include <cstdint>
#include <limits>

#include "base.h"
#include "failure.h"
#include "loop_index.h"
#include "team.h"

namespace mobula_ops {

int get_num_threads();
int get_thread_num();
void __syncthreads();
// A GPU's preprocessor replaces __syncthreads with this.
void mobula_syncthreads();

namespace mobula_detail {

template <typename Index>
Index as_count(int64_t n);

// The reader puts this body in a parallel loop up to `i`, and gives it the counter instead.
template <typename Index, typename Body>
void for_each_index(Index i, Body& body) {
  body(Index{i});
}

}  // namespace mobula_detail

template <typename Body>
void parfor(int64_t n, Body&& body) {
  mobula_detail::for_each_index(mobula_detail::as_count<mobula_detail::LoopIndex<Body>>(n), body);
}

}  // namespace mobula_ops

#endif  // MOBULA_PARALLEL_H_
