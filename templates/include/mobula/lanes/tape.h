// A derived gradient's tape, where each lane has a stack of its own.
#ifndef MOBULA_LANES_TAPE_H_
#define MOBULA_LANES_TAPE_H_

#include "../gradient/tape.h"
#include "memory.h"

namespace mobula_ops::lanes {

// Row k has item k of every lane. So while the stacks are equally high, a push is one store.
template <typename T>
class Tape {
  using Item = std::conditional_t<std::is_same_v<T, bool>, int32_t, Stored<T>>;

 public:
  MOBULA_INLINE explicit Tape(const gradient::Arena& arena) : arena_(arena) {}
  Tape(const Tape&) = delete;
  MOBULA_INLINE ~Tape() { __builtin_free(items_); }

  MOBULA_INLINE void push(Lanes<T> x, Mask mask) {
    if (__builtin_expect(any(heights_ >= rows_), 0)) grow();
    if (const int row = common_row(mask); __builtin_expect(row >= 0, 1)) {
      store<1>(items_ + int64_t(row) * kCount, as_items(x), mask);
    } else {
      push_unevenly(items_, heights_, as_items(x), mask);
    }
    heights_ = select(mask, heights_ + 1, heights_);
  }

  MOBULA_INLINE Lanes<T> pop(Mask mask) {
    heights_ = select(mask, heights_ - 1, heights_);
    const int row = common_row(mask);
    return from_items(__builtin_expect(row >= 0, 1) ? load<1>(items_ + int64_t(row) * kCount, mask)
                                                    : pop_unevenly(items_, heights_, mask));
  }

 private:
  // The height of all these lanes' stacks, or -1 if they differ.
  MOBULA_INLINE int common_row(Mask mask) const {
    const int row = at(heights_, lowest(bits(mask) | 1u << (kCount - 1)));
    return any(mask & (heights_ != row)) ? -1 : row;
  }

  MOBULA_INLINE void grow() {
    if (rows_ > INT32_MAX / 2)
      mobula_detail::fail(__FILE__, __LINE__, "A derived gradient's loop is too long.");
    const int64_t count = int64_t(rows_) * kCount;
    rows_ = rows_ ? 2 * rows_ : 8;
    items_ = arena_.grown(items_, count, int64_t(rows_) * kCount);
  }

  __attribute__((noinline)) static void push_unevenly(Item* items, Lanes<int32_t> rows,
                                                      Lanes<Item> x, Mask mask) {
    for (const int lane : Upwards(bits(mask))) items[int64_t(rows[lane]) * kCount + lane] = x[lane];
  }

  __attribute__((noinline)) static Lanes<Item> pop_unevenly(const Item* items, Lanes<int32_t> rows,
                                                            Mask mask) {
    Item popped[kCount] = {};
    for (const int lane : Upwards(bits(mask)))
      popped[lane] = items[int64_t(rows[lane]) * kCount + lane];
    return load_all(popped);
  }

  MOBULA_INLINE static Lanes<Item> as_items(Lanes<T> x) {
    if constexpr (std::is_same_v<T, bool>) {
      return cast<Item>(x);
    } else {
      return reinterpret<Item>(x);
    }
  }

  MOBULA_INLINE static Lanes<T> from_items(Lanes<Item> items) {
    if constexpr (std::is_same_v<T, bool>) {
      return items != 0;
    } else {
      return reinterpret<T>(items);
    }
  }

  const gradient::Arena& arena_;
  Item* items_ = nullptr;
  int32_t rows_ = 0;
  Lanes<int32_t> heights_ = 0;
};

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_TAPE_H_
