// View: a dense, row-major array that knows its shape.
#ifndef MOBULA_VIEW_H_
#define MOBULA_VIEW_H_

#include <cstdint>
#include <type_traits>

#include "base.h"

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
    int64_t offset = 0;
    [[maybe_unused]] int d = 0;
    ((offset = offset * shape_[d++] + static_cast<int64_t>(index)), ...);
    return data_[offset];
  }

  // A negative d counts from the end.
  MOBULA_INLINE int64_t shape(int d) const { return shape_[d < 0 ? d + N : d]; }

  MOBULA_INLINE int64_t size() const {
    int64_t count = 1;
    for (int d = 0; d < N; ++d) count *= shape_[d];
    return count;
  }

  MOBULA_INLINE T* data() const { return data_; }

 private:
  T* data_ = nullptr;
  int64_t shape_[N > 0 ? N : 1] = {};
};

}  // namespace mobula_ops

#endif  // MOBULA_VIEW_H_
