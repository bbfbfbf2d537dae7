// The lengths of a call, as mobula_ops/_kernels/lengths.py works them out in Python.
#ifndef MOBULA_EXPORT_LENGTHS_H_
#define MOBULA_EXPORT_LENGTHS_H_

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string>

namespace exported {

// Each host turns this into an error of its own, and puts the operator's name in front.
struct Failure {
  std::string text;
};

template <typename... Parts>
[[noreturn]] __attribute__((cold, noinline)) void fail(const Parts&... parts) {
  std::string text;
  throw Failure{((text += parts), ...)};
}

// The arithmetic of a signature, which is Python's.

inline int64_t fitting(bool overflows, const int64_t& result) {
  if (overflows) fail("a length is too large.");
  return result;
}
inline int64_t sum(int64_t a, int64_t b) { return fitting(__builtin_add_overflow(a, b, &a), a); }
inline int64_t product(int64_t a, int64_t b) {
  return fitting(__builtin_mul_overflow(a, b, &a), a);
}
inline int64_t difference(int64_t a, int64_t b) {
  return fitting(__builtin_sub_overflow(a, b, &a), a);
}
inline int64_t negative(int64_t a) { return difference(0, a); }
inline int64_t quotient(int64_t a, int64_t b) {
  if (b == 0) fail("the expression of a length divides by zero.");
  return b == -1 ? negative(a) : a / b - (a % b != 0 && (a < 0) != (b < 0));
}
inline int64_t modulo(int64_t a, int64_t b) { return difference(a, product(quotient(a, b), b)); }
inline int64_t smaller(int64_t a, int64_t b) { return std::min(a, b); }
inline int64_t larger(int64_t a, int64_t b) { return std::max(a, b); }

// `subject` names the length and quotes its expression.
inline int64_t natural(int64_t length, const char* subject) {
  if (length < 0) fail(subject, " is ", std::to_string(length), ", but cannot be negative.");
  return length;
}

class Shape {
 public:
  // Each part is the length of one axis, or a Shape with any number of them.
  template <typename... Parts>
  static Shape of(const Parts&... parts) {
    Shape shape;
    (shape.append(parts), ...);
    return shape;
  }

  static Shape from(const int64_t* first, int64_t rank) {
    Shape shape;
    for (int64_t d = 0; d < rank; ++d) shape.append(natural(first[d], "the length of an axis"));
    return shape;
  }

  static Shape ones(int rank) {
    Shape shape;
    while (rank--) shape.append(1);
    return shape;
  }

  // The length of an axis that is counted from the end, where -1 is the last.
  int64_t& from_end(int axis) { return lengths_[rank_ + axis]; }
  int64_t from_end(int axis) const { return rank_ + axis < 0 ? 1 : lengths_[rank_ + axis]; }

  int rank() const { return rank_; }
  const int64_t* begin() const { return lengths_; }
  const int64_t* end() const { return lengths_ + rank_; }
  bool operator!=(const Shape& other) const {
    return !std::equal(begin(), end(), other.begin(), other.end());
  }

  int64_t size() const {
    int64_t size = std::count(begin(), end(), 0) ? 0 : 1;
    for (const int64_t length : *this) size = product(size, length);
    return size;
  }

  std::string text() const {
    std::string text;
    for (const int64_t length : *this) text += (text.empty() ? "" : ", ") + std::to_string(length);
    return "(" + text + ")";
  }

 private:
  void append(int64_t length) {
    if (rank_ == MOBULA_MOST_AXES) fail("an array has over ", std::to_string(rank_), " axes.");
    lengths_[rank_++] = length;
  }
  void append(const Shape& axes) {
    for (const int64_t length : axes) append(length);
  }

  int rank_ = 0;
  int64_t lengths_[MOBULA_MOST_AXES];
};

// A name in a signature. The first value that it is offered is the one that it keeps.
struct Length {
  void offer(int64_t given) {
    if (!is_known) value = given, is_known = true;
  }

  // A negative axis counts from the end.
  void offer(const Shape& shape, int axis) {
    offer(axis < 0 ? shape.end()[axis] : shape.begin()[axis]);
  }

  // For a starred name, which has so many other axes before it and after it.
  void offer(const Shape& shape, int before, int after) {
    if (!is_known) axes = Shape::from(shape.begin() + before, shape.rank() - before - after);
    offer(axes.size());
  }

  int64_t value = 0;
  bool is_known = false;
  Shape axes;
};

}  // namespace exported

#endif  // MOBULA_EXPORT_LENGTHS_H_
