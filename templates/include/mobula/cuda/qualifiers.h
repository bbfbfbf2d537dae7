// CUDA's qualifiers and cache hints, which mean nothing to a CPU.
#ifndef MOBULA_CUDA_QUALIFIERS_H_
#define MOBULA_CUDA_QUALIFIERS_H_

#include <type_traits>

#include "../base.h"

#define __host__
#define __device__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))

// Starts a function that is not generic, but must give way to a source's own.
#define MOBULA_CUDA_WORD     \
  template <typename = void> \
  MOBULA_INLINE

#define MOBULA_CUDA_HINT(load, store)                                 \
  template <typename T>                                               \
  MOBULA_INLINE T load(const T* address) {                            \
    return *address;                                                  \
  }                                                                   \
  template <typename T>                                               \
  MOBULA_INLINE void store(T* address, std::common_type_t<T> value) { \
    *address = value;                                                 \
  }
MOBULA_CUDA_HINT(__ldca, __stwb)
MOBULA_CUDA_HINT(__ldcg, __stcg)
MOBULA_CUDA_HINT(__ldcs, __stcs)
MOBULA_CUDA_HINT(__ldcv, __stwt)
#undef MOBULA_CUDA_HINT
#define __ldg __ldca
#define __ldlu __ldca

#endif  // MOBULA_CUDA_QUALIFIERS_H_
