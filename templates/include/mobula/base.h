// The markers that kernel sources use, and the namespace that holds our names.
#ifndef MOBULA_BASE_H_
#define MOBULA_BASE_H_

#define USING_CUDA 0
#define USING_HIP 0
#ifdef _OPENMP
#define USING_OPENMP 1
#else
#define USING_OPENMP 0
#endif

// None of these says `inline`, because sources add that themselves.
#define MOBULA_KERNEL void
#define MOBULA_FUNC
// A call left in a loop stops the loop from vectorising. With g++, parfor inlines every call below
// it. clang++ can do that for one level only, but lets a recursive function be always_inline.
#ifdef __clang__
#define MOBULA_DEVICE __attribute__((always_inline))
#else
#define MOBULA_DEVICE
#endif

#define MOBULA_INLINE inline __attribute__((always_inline))

// Our names live in `mobula_ops` and reach `mobula` through a using-directive. A source that
// defines one of them again in `namespace mobula` then hides ours instead of clashing with it.
namespace mobula_ops {}
namespace mobula {
using namespace ::mobula_ops;
}

#endif  // MOBULA_BASE_H_
