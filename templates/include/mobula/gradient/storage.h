// The arrays that one thread keeps off its stack: its tapes, and its large local arrays.
#ifndef MOBULA_GRADIENT_STORAGE_H_
#define MOBULA_GRADIENT_STORAGE_H_

#include <cstdint>

#include "../base.h"
#include "../failure.h"
#if MOBULA_FOR_GPU
#include "../gpu/arena.h"
#endif

namespace mobula_ops::gradient {

#if MOBULA_FOR_GPU
using mobula_detail::gpu::Arena;
template <typename T>
using Items = mobula_detail::gpu::Interleaved<T>;
#else
template <typename T>
using Items = T*;

// Takes memory from the heap, and frees it all in the end. The arguments are a GPU's.
class Arena {
 public:
  MOBULA_INLINE Arena(int64_t* = nullptr, int64_t = 0, int64_t* = nullptr, int = 0) {}
  Arena(const Arena&) = delete;
  MOBULA_INLINE ~Arena() {
    while (blocks_) release(blocks_ + 1);
  }

  // Moves the first `kept` items of `old`, which may be null, to new memory for `count` items.
  template <typename T>
  MOBULA_INLINE T* moved(T* old, int64_t kept, int64_t count) const {
    return static_cast<T*>(moved(old, kept, count, sizeof(T)));
  }

 private:
  // This stands just before the items, which thereby suit the widest vector.
  struct alignas(64) Block {
    Block* next;
    void* allocation;
  };

  // A kernel may have hundreds of these calls, and inlining them all would take most of its build.
  __attribute__((noinline, cold)) void* moved(void* old, int64_t kept, int64_t count,
                                              int64_t item_size) const {
    // SIMD lanes work out an index in 32 bits.
    if (count > INT32_MAX) {
      mobula_detail::fail(__FILE__, __LINE__, "An array in a kernel needs 2**31 elements or more.");
    }
    void* const allocation = __builtin_malloc(count * item_size + 2 * sizeof(Block));
    if (!allocation) mobula_detail::fail(__FILE__, __LINE__, "Out of memory in a kernel.");
    Block* const block =
        reinterpret_cast<Block*>((uintptr_t(allocation) | (sizeof(Block) - 1)) + 1);
    *block = {blocks_, allocation};
    blocks_ = block;
    if (kept) __builtin_memcpy(block + 1, old, kept * item_size);
    if (old) release(old);
    return block + 1;
  }

  MOBULA_INLINE void release(void* items) const {
    Block *const block = static_cast<Block*>(items) - 1, **link = &blocks_;
    while (*link != block) link = &(*link)->next;
    *link = block->next;
    __builtin_free(block->allocation);
  }

  mutable Block* blocks_ = nullptr;
};
#endif

// The memory of one array, which stays from one use of that array to the next.
template <typename T>
class Storage {
 public:
  MOBULA_INLINE explicit Storage(const Arena& arena) : arena_(arena) {}
  Storage(const Storage&) = delete;

  // Returns at least so many elements, of which the earlier ones are as they were.
  MOBULA_INLINE Items<T> reserve(int64_t size) {
    if (__builtin_expect(size > capacity_, 0)) {
      const int64_t doubled = capacity_ < INT32_MAX / 2 ? 2 * capacity_ : INT32_MAX;
      const int64_t capacity = size > doubled ? size : doubled;
      items_ = arena_.moved(items_, capacity_, capacity);
      capacity_ = capacity;
    }
    return items_;
  }

  MOBULA_INLINE Items<T> zeros(int64_t size) {
    const Items<T> items = reserve(size);
    for (int64_t k = 0; k < size; ++k) items[k] = T(0);
    return items;
  }

 private:
  const Arena& arena_;
  Items<T> items_{};
  int64_t capacity_ = 0;
};

}  // namespace mobula_ops::gradient

#endif  // MOBULA_GRADIENT_STORAGE_H_
