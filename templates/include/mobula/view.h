// View: a dense, row-major array that knows its shape.
#ifndef MOBULA_VIEW_H_
#define MOBULA_VIEW_H_

#include <cstdint>
#include <type_traits>

#include "base.h"
#if MOBULA_DEBUG_BUILD
#include "check.h"
#endif

namespace mobula_ops {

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
    for (int d = 0; d < N; ++d) shape_[d] = other.shape(d);
  }

  template <typename... Index>
  MOBULA_INLINE T& operator()(Index... index) const {
    static_assert(sizeof...(Index) == N, "A View takes one index for each of its dimensions.");
    static_assert((std::is_integral_v<Index> && ...), "A View's indices must be integers.");
#if MOBULA_DEBUG_BUILD
    check({static_cast<int64_t>(index)...});
#endif
    int64_t offset = 0;
    [[maybe_unused]] int d = 0;
    ((offset = offset * shape_[d++] + static_cast<int64_t>(index)), ...);
    return data_[offset];
  }

  // A negative d counts from the end.
  MOBULA_INLINE int64_t shape(int d) const {
#if MOBULA_DEBUG_BUILD
    if (d < -N || d >= N) {
      MOBULA_RAISE("") << "\4" << uintptr_t(data_) << " has rank " << N << ", and no shape(" << d
                       << ").";
    }
#endif
    return shape_[d < 0 ? d + N : d];
  }

  MOBULA_INLINE int64_t size() const {
    int64_t count = 1;
    for (int d = 0; d < N; ++d) count *= shape_[d];
    return count;
  }

  MOBULA_INLINE T* data() const { return data_; }

 private:
#if MOBULA_DEBUG_BUILD
  struct Place {
    int64_t index[N > 0 ? N : 1];
  };

  // A View does not know its parameter's name. So the message holds the byte 4 and the data's
  // address, and Python replaces those with the name.
  MOBULA_DEVICE void check(const Place& place) const {
    bool is_inside = true;
    for (int d = 0; d < N; ++d) is_inside &= uint64_t(place.index[d]) < uint64_t(shape_[d]);
    if (is_inside) return;
    mobula_detail::Message message(__FILE__, __LINE__, "");
    message << "\4" << uintptr_t(data_) << " has the shape (";
    for (int d = 0; d < N; ++d) message << (d > 0 ? ", " : "") << shape_[d];
    message << (N == 1 ? ",)" : ")") << ", so the index (";
    for (int d = 0; d < N; ++d) message << (d > 0 ? ", " : "") << place.index[d];
    (message << (N == 1 ? ",)" : ")") << " is out of range.").raise();
  }
#endif

  T* data_ = nullptr;
  int64_t shape_[N > 0 ? N : 1] = {};
};

}  // namespace mobula_ops

#endif  // MOBULA_VIEW_H_
