// View: a dense, row-major array that knows its shape, and checks each index against it.
//
// A kernel that our compiler has read gets its checks from the compiler, and uses only data() and
// shape(). The checks here serve the code that runs as it was written.
#ifndef MOBULA_VIEW_H_
#define MOBULA_VIEW_H_

#include <cstdint>
#include <type_traits>

#include "base.h"
#include "gradient/checks.h"

namespace mobula_ops {

namespace mobula_detail {

// A View's first index or its axis, with the place where that is written.
struct Located {
  template <typename Index>
  MOBULA_INLINE Located(Index given, const char* in = __builtin_FILE(), int at = __builtin_LINE())
      : index(static_cast<int64_t>(given)), file(in), line(at) {
    static_assert(std::is_integral_v<decltype(+given)>, "A View's indices must be integers.");
  }

  int64_t index;
  const char* file;
  int line;
};

}  // namespace mobula_detail

template <typename T, int N>
class View {
  static_assert(N >= 0, "A View's rank cannot be negative.");

 public:
  View() = default;

  MOBULA_INLINE View(T* data, const int64_t* shape) : data_(data) {
    for (int d = 0; d < N; ++d) shape_[d] = shape[d];
  }

  template <typename U, typename = std::enable_if_t<std::is_same_v<const U, T>>>
  MOBULA_INLINE View(const View<U, N>& other) : data_(other.data()) {
    for (int d = 0; d < N; ++d) shape_[d] = other.shape_[d];
#ifndef MOBULA_IS_BEING_READ
    name_ = other.name_;
#endif
  }

  MOBULA_INLINE int64_t size() const {
    int64_t count = 1;
    for (int d = 0; d < N; ++d) count *= shape_[d];
    return count;
  }

  MOBULA_INLINE T* data() const { return data_; }

#ifdef MOBULA_IS_BEING_READ
  // The reader gives these their meaning, and takes a View for a pointer and its lengths.
  template <typename... Index>
  T& operator()(Index...) const {
    static_assert(sizeof...(Index) == N && (std::is_integral_v<Index> && ...));
    return *data_;
  }
  int64_t shape(int d) const { return shape_[d]; }
  void mobula_name(const char*) {}
#else
  template <typename... Index>
  MOBULA_INLINE T& operator()(mobula_detail::Located first, Index... others) const {
    return mobula_element<false>(first, others...);
  }
  MOBULA_INLINE T& operator()() const {
    static_assert(N == 0, "A View takes one index for each of its dimensions.");
    return *data_;
  }

  // A negative axis counts from the end.
  MOBULA_INLINE int64_t shape(mobula_detail::Located axis) const {
    const int64_t d = axis.index;
    if (d < -N || d >= N) {
      gradient::fail_check(axis.file, axis.line, "'", name(), "' has rank ", N, ", and no shape(",
                           d, ").");
    }
    return shape_[d < 0 ? d + N : d];
  }

  // With `ForAddress`, an index may also equal its axis's length.
  template <bool ForAddress, typename... Index>
  MOBULA_INLINE T& mobula_element(mobula_detail::Located first, Index... others) const {
    static_assert(sizeof...(Index) + 1 == N, "A View takes one index for each of its dimensions.");
    static_assert((std::is_integral_v<Index> && ...), "A View's indices must be integers.");
    int64_t offset = 0;
    int d = 0;
    offset = step<ForAddress>(offset, d++, first.index, first);
    ((offset = step<ForAddress>(offset, d++, static_cast<int64_t>(others), first)), ...);
    return data_[offset];
  }

  // A GPU cannot read a name that is in the host's memory.
  MOBULA_INLINE void mobula_name(const char* name) {
    name_ = MOBULA_FOR_GPU && !MOBULA_ON_GPU ? nullptr : name;
  }
#endif

 private:
  template <typename, int>
  friend class View;

  T* data_ = nullptr;
  int64_t shape_[N > 0 ? N : 1] = {};

#ifndef MOBULA_IS_BEING_READ
  template <bool ForAddress>
  MOBULA_INLINE int64_t step(int64_t offset, int d, int64_t index,
                             mobula_detail::Located place) const {
    if (__builtin_expect(uint64_t(index) >= uint64_t(shape_[d]) + ForAddress, 0)) {
      gradient::fail_check(place.file, place.line, "index ", index, " is out of bounds for axis ",
                           d, " of '", name(), "', whose length is ", shape_[d], ".");
    }
    return offset * shape_[d] + index;
  }
  MOBULA_INLINE const char* name() const { return name_ ? name_ : "View"; }

  // That of the kernel's parameter.
  const char* name_ = nullptr;
#endif
};

#ifndef MOBULA_IS_BEING_READ
namespace mobula_detail {

template <typename Any>
constexpr bool kIsView = false;
template <typename T, int N>
constexpr bool kIsView<View<T, N>> = true;

template <typename Viewed>
struct ViewForAddress {
  template <typename... Index>
  MOBULA_INLINE auto& operator()(Located first, Index... others) const {
    return view.template mobula_element<true>(first, others...);
  }
  MOBULA_INLINE auto& operator()() const { return view(); }

  const Viewed& view;
};

// _build/addresses.py turns `&x(i)` into `&mobula_for_address(x)(i)`, whatever x is.
template <typename Callee>
MOBULA_INLINE decltype(auto) mobula_for_address(Callee& callee) {
  if constexpr (kIsView<std::remove_cv_t<Callee>>) {
    return ViewForAddress<Callee>{callee};
  } else {
    return callee;
  }
}

}  // namespace mobula_detail
#endif

}  // namespace mobula_ops

#endif  // MOBULA_VIEW_H_
