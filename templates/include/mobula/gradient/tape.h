// The memory that one thread keeps off its stack: what it remembers of a loop's iterations, so that
// it can go back through them, and its large local arrays.
#ifndef MOBULA_GRADIENT_TAPE_H_
#define MOBULA_GRADIENT_TAPE_H_

#include <cstdint>

#include "../atomic.h"
#include "../base.h"
#include "../failure.h"

// A kernel may have hundreds of these calls, and inlining them all would take most of its build.
#if MOBULA_FOR_GPU
#define MOBULA_APART __host__ __device__ __attribute__((noinline))
#else
#define MOBULA_APART __attribute__((noinline))
#endif

namespace mobula_ops::gradient {

// Where tapes get their memory. On a CPU that is the heap. A GPU's heap is too small, so there it
// is an array that all threads take from. If that runs out, the thread ends and leaves `*used`
// above `size`, and the caller runs the kernel again with a larger array.
struct Arena {
  int64_t* words;
  int64_t size;
  int64_t* used;

  template <typename T>
  MOBULA_APART T* grown(T* old, int64_t count, int64_t capacity) const {
#if MOBULA_ON_GPU
    if (!used) mobula_detail::fail(__FILE__, __LINE__, "On a GPU, this kernel needs an arena.");
    const int64_t wanted = (capacity * sizeof(T) + 7) / 8, start = atomic_add(wanted, used);
    if (start + wanted > size) MOBULA_END_THREAD();
    T* const items = reinterpret_cast<T*>(words + start);
    for (int64_t k = 0; k < count; ++k) items[k] = old[k];
    return items;
#else
    void* const items = __builtin_realloc(old, capacity * sizeof(T));
    if (!items) mobula_detail::fail(__FILE__, __LINE__, "Out of memory in a derived gradient.");
    return static_cast<T*>(items);
#endif
  }
};

// Elements from an arena. They serve a tape, or a local array that is too large for the stack.
template <typename T>
class Storage {
 public:
  MOBULA_INLINE explicit Storage(const Arena& arena) : arena_(arena) {}
  Storage(const Storage&) = delete;
  MOBULA_INLINE ~Storage() {
#if !MOBULA_ON_GPU
    __builtin_free(items_);
#endif
  }

  // Returns so many zeros, in the same memory each time.
  MOBULA_INLINE T* zeros(int64_t size) {
    if (size > capacity_) grow(0, size);
    T* const items = items_;
    for (int64_t k = 0; k < size; ++k) items[k] = T(0);
    return items;
  }

 protected:
  MOBULA_INLINE void grow(int64_t kept, int64_t capacity) {
    items_ = arena_.grown(items_, kept, capacity);
    capacity_ = capacity;
  }

  const Arena& arena_;
  T* items_ = nullptr;
  int64_t capacity_ = 0;
};

// A stack, which keeps its memory from one use to the next.
template <typename T>
class Tape : Storage<T> {
 public:
  MOBULA_INLINE explicit Tape(const Arena& arena) : Storage<T>(arena) {}

  MOBULA_INLINE void push(T item) {
    if (__builtin_expect(size_ == this->capacity_, 0)) this->grow(size_, size_ ? 2 * size_ : 8);
    this->items_[size_++] = item;
  }
  MOBULA_INLINE T pop() { return this->items_[--size_]; }
  MOBULA_INLINE int64_t size() const { return size_; }
  MOBULA_INLINE void clear() { size_ = 0; }

 private:
  int64_t size_ = 0;
};

// The old values of an array's elements, with which writes to it can be taken back.
template <typename T>
class UndoLog {
 public:
  MOBULA_INLINE explicit UndoLog(const Arena& arena) : entries_(arena) {}

  // Call this before each write.
  MOBULA_APART void save(const T* array, int64_t index) { entries_.push({index, array[index]}); }
  MOBULA_INLINE int64_t mark() const { return entries_.size(); }
  MOBULA_APART void undo(T* array, int64_t mark) {
    while (entries_.size() > mark) {
      const Entry entry = entries_.pop();
      array[entry.index] = entry.value;
    }
  }
  MOBULA_INLINE void clear() { entries_.clear(); }

 private:
  struct Entry {
    int64_t index;
    T value;
  };
  Tape<Entry> entries_;
};

}  // namespace mobula_ops::gradient

#undef MOBULA_APART

#endif  // MOBULA_GRADIENT_TAPE_H_
