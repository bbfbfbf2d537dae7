// The arrays that one thread keeps off its stack: its tapes, and its large local arrays.
#ifndef MOBULA_GRADIENT_STORAGE_H_
#define MOBULA_GRADIENT_STORAGE_H_

#include <cstdint>

#include "../atomic.h"
#include "../base.h"
#include "../failure.h"

// A kernel may have hundreds of these calls, and inlining them all would take most of its build.
#if MOBULA_FOR_GPU
#define MOBULA_APART __host__ __device__ __attribute__((noinline))
#else
#define MOBULA_APART __attribute__((noinline, cold))
#endif

namespace mobula_ops::gradient {

// Where those arrays get their memory. On a CPU that is the heap. A GPU's heap is too small, so
// there it is an array that all threads take from. If that runs out, the thread ends and leaves
// `*used` above `size`, and the caller runs the kernel again with a larger array.
class Arena {
 public:
  MOBULA_INLINE Arena(int64_t* words = nullptr, int64_t size = 0, int64_t* used = nullptr)
      : words_(words), size_(size), used_(used) {}
  Arena(const Arena&) = delete;
  MOBULA_INLINE ~Arena() {
#if !MOBULA_ON_GPU
    while (blocks_) release(blocks_ + 1);
#endif
  }

  // Moves the first `kept` items of `old`, which may be null, to new memory for `count` items.
  MOBULA_APART void* moved(void* old, int64_t kept, int64_t count, int64_t item_size) const {
    // SIMD lanes work out an index in 32 bits.
    if (count > INT32_MAX) {
      mobula_detail::fail(__FILE__, __LINE__, "An array in a kernel needs 2**31 elements or more.");
    }
    void* const items = taken(count * item_size);
    if (kept) __builtin_memcpy(items, old, kept * item_size);
#if !MOBULA_ON_GPU
    if (old) release(old);
#endif
    return items;
  }

 private:
  // This stands just before the items, which thereby suit the widest vector.
  struct alignas(64) Block {
    Block* next;
    void* allocation;
  };

  MOBULA_INLINE void* taken(int64_t bytes) const {
#if MOBULA_ON_GPU
    if (!used_) mobula_detail::fail(__FILE__, __LINE__, "On a GPU, this kernel needs an arena.");
    const int64_t wanted = (bytes + 7) / 8, start = atomic_add(wanted, used_);
    if (start + wanted > size_) {
      mobula_detail::gpu::block().is_abandoned = true;
      MOBULA_END_THREAD();
    }
    return words_ + start;
#else
    void* const allocation = __builtin_malloc(bytes + 2 * sizeof(Block));
    if (!allocation) mobula_detail::fail(__FILE__, __LINE__, "Out of memory in a kernel.");
    Block* const block =
        reinterpret_cast<Block*>((uintptr_t(allocation) | (sizeof(Block) - 1)) + 1);
    *block = {blocks_, allocation};
    return (blocks_ = block) + 1;
#endif
  }

#if !MOBULA_ON_GPU
  MOBULA_INLINE void release(void* items) const {
    Block *const block = static_cast<Block*>(items) - 1, **link = &blocks_;
    while (*link != block) link = &(*link)->next;
    *link = block->next;
    __builtin_free(block->allocation);
  }
#endif

  [[maybe_unused]] int64_t *words_, size_, *used_;
  [[maybe_unused]] mutable Block* blocks_ = nullptr;
};

// The memory of one array, which stays from one use of that array to the next.
template <typename T>
class Storage {
 public:
  MOBULA_INLINE explicit Storage(const Arena& arena) : arena_(arena) {}
  Storage(const Storage&) = delete;

  // Returns at least so many elements, of which the earlier ones are as they were.
  MOBULA_INLINE T* reserve(int64_t size) {
    if (__builtin_expect(size > capacity_, 0)) {
      const int64_t doubled = capacity_ < INT32_MAX / 2 ? 2 * capacity_ : INT32_MAX;
      const int64_t capacity = size > doubled ? size : doubled;
      items_ = static_cast<T*>(arena_.moved(items_, capacity_, capacity, sizeof(T)));
      capacity_ = capacity;
    }
    return items_;
  }

  MOBULA_INLINE T* zeros(int64_t size) {
    T* const items = reserve(size);
    for (int64_t k = 0; k < size; ++k) items[k] = T(0);
    return items;
  }

 private:
  const Arena& arena_;
  T* items_ = nullptr;
  int64_t capacity_ = 0;
};

}  // namespace mobula_ops::gradient

#undef MOBULA_APART

#endif  // MOBULA_GRADIENT_STORAGE_H_
