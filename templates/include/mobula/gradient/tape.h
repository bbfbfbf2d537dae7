// Stacks, with which a kernel can go back through a loop's iterations. Backward kernels that users
// have copied from `mobula inspect` have them.
#ifndef MOBULA_GRADIENT_TAPE_H_
#define MOBULA_GRADIENT_TAPE_H_

#include <cstdint>

#include "storage.h"

namespace mobula_ops::gradient {

template <typename T>
class Tape {
 public:
  MOBULA_INLINE explicit Tape(const Arena& arena) : storage_(arena) {}

  MOBULA_INLINE void push(T item) {
    items_ = storage_.reserve(size_ + 1);
    items_[size_++] = item;
  }
  MOBULA_INLINE T pop() { return items_[--size_]; }
  MOBULA_INLINE int64_t size() const { return size_; }
  MOBULA_INLINE void clear() { size_ = 0; }

 private:
  Storage<T> storage_;
  T* items_ = nullptr;
  int64_t size_ = 0;
};

// The old values of an array's elements, with which writes to it can be taken back.
template <typename T>
class UndoLog {
 public:
  MOBULA_INLINE explicit UndoLog(const Arena& arena) : entries_(arena) {}

  // Call this before each write.
  MOBULA_INLINE void save(const T* array, int64_t index) { entries_.push({index, array[index]}); }
  MOBULA_INLINE int64_t mark() const { return entries_.size(); }
  MOBULA_INLINE void undo(T* array, int64_t mark) {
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

#endif  // MOBULA_GRADIENT_TAPE_H_
