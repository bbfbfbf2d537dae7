// The standard headers and the helpers that sources written for MobulaOP use without including
// them.
#ifndef MOBULA_COMPAT_H_
#define MOBULA_COMPAT_H_

#include "base.h"
#include "failure.h"

#ifdef MOBULA_WITH_MATH
#include <algorithm>
#include <cmath>
#include <cstdlib>
#endif
#ifdef MOBULA_WITH_C_LIBRARY
#include <cassert>
#include <cfloat>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#endif
#ifndef MOBULA_LEAN
#include <array>
#include <iomanip>
#include <iostream>
#include <map>
#include <memory>
#include <sstream>
#include <string>
#include <utility>
#include <vector>
#endif

namespace mobula_ops {

// Without these, abs(-0.7f) calls C's integer function and gives 0. They are std's own functions
// and not copies, so `using namespace std;` makes nothing ambiguous.
#ifdef MOBULA_WITH_MATH
using std::abs;
using std::max;
using std::min;
#endif

using uint = unsigned int;
using ulong = unsigned long;
using longlong = long long;
using ubyte = unsigned char;

namespace mobula_detail {
struct Anything {
  template <typename T>
  MOBULA_INLINE Anything(const T&) {}
};
}  // namespace mobula_detail

// The first argument needs a conversion, so a source's own UNUSED wins overload resolution.
template <typename... Rest>
MOBULA_INLINE void UNUSED(mobula_detail::Anything = 0, const Rest&...) {}

// Allocates at least one element, so that the array can hold the result of a Reduce with n = 0.
template <typename T>
MOBULA_DEVICE T* new_array(std::size_t n) {
  T* const array = new T[n > 0 ? n : 1]();
  // A GPU's heap is small, and `new` there returns null instead of throwing.
  if (MOBULA_ON_GPU && array == nullptr)
    mobula_detail::fail(__FILE__, __LINE__, "Out of heap memory.");
  return array;
}

template <typename T>
MOBULA_DEVICE void del_array(T* array) {
  delete[] array;
}

}  // namespace mobula_ops

#endif  // MOBULA_COMPAT_H_
