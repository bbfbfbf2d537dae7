// The arrays and the numbers of a call, and the slots that a kernel gets for them.
#ifndef MOBULA_EXPORT_ARGUMENTS_H_
#define MOBULA_EXPORT_ARGUMENTS_H_

#include <cmath>
#include <cstdio>
#include <cstring>

#include "lengths.h"

namespace exported {

struct DType {
  const char* name;
  int64_t bytes;
};
// These are in the order of mobula_dtype, after one that stands for an absent array.
extern const DType kDTypes[];
extern const int kDTypeCount;
constexpr auto kAbsent = mobula_dtype(0);

struct Array {
  explicit operator bool() const { return dtype != kAbsent; }
  int64_t bytes() const { return product(shape.size(), kDTypes[dtype].bytes); }
  // A kernel expects null for an empty array.
  int64_t address() const { return shape.size() ? reinterpret_cast<int64_t>(data) : 0; }

  bool overlaps(const Array& other) const {
    const int64_t a = address(), b = other.address();
    return a && b && a < b + other.bytes() && b < a + bytes();
  }

  // `form` is the array as the signature writes it, such as "x[*n, c]".
  void require_rank(int rank, bool may_have_more, const char* name, const char* form) const {
    if (shape.rank() == rank || (may_have_more && shape.rank() > rank)) return;
    fail("'", name, "' has the shape ", shape.text(), ", but ", form, " needs rank ",
         std::to_string(rank), may_have_more ? " or more." : ".");
  }

  const Array& require(mobula_dtype wanted, const Shape& expected, const char* name) const {
    if (dtype != wanted) {
      fail("'", name, "' is ", kDTypes[dtype].name, ", but must be ", kDTypes[wanted].name, ".");
    }
    if (shape != expected) {
      fail("'", name, "' has the shape ", shape.text(), ", but the call needs ", expected.text(),
           ".");
    }
    return *this;
  }

  // For floats. The sign of each is in its last byte.
  void require_zeros(const char* message) const {
    for (int64_t k = 0, end = bytes(), item = kDTypes[dtype].bytes; k < end; ++k) {
      if (static_cast<const uint8_t*>(data)[k] & ((k + 1) % item ? 0xff : 0x7f)) fail(message);
    }
  }

  void* data = nullptr;
  mobula_dtype dtype = kAbsent;
  Shape shape;
};

class Number {
 public:
  Number() = default;
  Number(int64_t value) : kind_(kInteger), integer_(value), real_(double(value)) {}
  Number(double value) : kind_(kReal), real_(value) {}
  template <typename T>
  Number(const T* optional) : Number(optional ? Number(*optional) : Number()) {}

  explicit operator bool() const { return kind_ != kLeftOut; }
  Number or_else(Number other) const { return *this ? *this : other; }

  // These two give a slot, if the number fits the kernel's parameter. If it is left out, that is 0.

  int64_t integer(const char* name, int64_t lowest, int64_t highest) const {
    const bool is_whole =
        kind_ != kReal || (real_ == std::floor(real_) && std::abs(real_) < 0x1p63);
    if (!is_whole) refuse(name, "which is not a whole number of 64 bits");
    const int64_t value = kind_ == kReal ? int64_t(real_) : integer_;
    if (value < lowest || value > highest) {
      refuse(name, "but must be from " + std::to_string(lowest) + " to " + std::to_string(highest));
    }
    return value;
  }

  int64_t real(const char* name, double underflow, double overflow) const {
    const double size = std::abs(real_);
    if (size >= overflow && !std::isinf(size)) refuse(name, "which is too large for its type");
    if (size > 0 && size <= underflow) refuse(name, "which would become 0 in its type");
    int64_t slot;
    std::memcpy(&slot, &real_, sizeof slot);
    return slot;
  }

 private:
  [[noreturn]] void refuse(const char* name, const std::string& reason) const {
    char digits[32];
    std::snprintf(digits, sizeof digits, "%.17g", real_);
    fail("'", name, "' is ", kind_ == kReal ? digits : std::to_string(integer_), ", ", reason, ".");
  }

  enum { kLeftOut, kInteger, kReal } kind_ = kLeftOut;
  int64_t integer_ = 0;
  double real_ = 0;
};

}  // namespace exported

#endif  // MOBULA_EXPORT_ARGUMENTS_H_
