// What sources written for MobulaOP take for granted.
#ifndef MOBULA_COMPAT_H_
#define MOBULA_COMPAT_H_

#include <algorithm>
#include <array>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <iomanip>
#include <iostream>
#include <map>
#include <memory>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "base.h"
#include "failure.h"

namespace mobula_ops {

// The very functions of `std`, so `using namespace std;` makes nothing ambiguous. Without them,
// abs(-0.7f) is C's integer function and gives 0.
using std::abs;
using std::max;
using std::min;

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

// The conversion of the first argument makes this lose to a source's own UNUSED.
template <typename... Rest>
MOBULA_INLINE void UNUSED(mobula_detail::Anything = 0, const Rest&...) {}

// Never empty, so that it can hold the result of a Reduce over nothing.
template <typename T>
MOBULA_DEVICE T* new_array(size_t n) {
  T* const array = new T[n > 0 ? n : 1];
  // A GPU's heap is small, and gives null instead of throwing.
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
