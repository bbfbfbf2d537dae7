// The arrays and the numbers of a call, and the slots that a kernel gets for them.
#ifndef MOBULA_EXPORT_ARGUMENTS_H_
#define MOBULA_EXPORT_ARGUMENTS_H_

#include <charconv>
#include <cmath>
#include <cstring>

#include "lengths.h"

namespace exported {

struct DType {
  const char* name;
  int64_t bytes;
  // Its numbers in those hosts.
  int in_onnx, in_xla;
};
// These are in the order of mobula_dtype, after one that stands for an absent array.
extern const DType kDTypes[];
extern const int kDTypeCount;
constexpr auto kAbsent = mobula_dtype(0);

inline mobula_dtype dtype_numbered(int DType::* host, int number) {
  for (int k = 1; k < kDTypeCount; ++k) {
    if (kDTypes[k].*host == number) return mobula_dtype(k);
  }
  fail("an array has a dtype that no kernel takes.");
}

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
    if (!*this) fail("'", name, "' is missing.");
    if (dtype != wanted) {
      fail("'", name, "' is ", kDTypes[dtype].name, ", but must be ", kDTypes[wanted].name, ".");
    }
    if (shape != expected) {
      fail("'", name, "' has the shape ", shape.text(), ", but the call needs ", expected.text(),
           ".");
    }
    return *this;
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
  bool equals(double value) const { return *this && real_ == value; }
  Number or_else(Number other) const { return *this ? *this : other; }

  // These two give a slot, if the number fits the kernel's parameter. If it is left out, that is 0.

  int64_t integer(const char* name, int64_t lowest, int64_t highest) const {
    if (kind_ == kReal && real_ != std::floor(real_)) refuse(name, "which is not a whole number");
    if (kind_ == kReal && std::abs(real_) >= 0x1p53) {
      refuse(name, "and may have been rounded, since it was passed as a double");
    }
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

  std::string text() const {
    char digits[32];
    if (kind_ != kReal) return std::to_string(integer_);
    return {digits, std::to_chars(digits, std::end(digits), real_).ptr};
  }

 private:
  [[noreturn]] void refuse(const char* name, const std::string& reason) const {
    fail("'", name, "' is ", text(), ", ", reason, ".");
  }

  enum { kLeftOut, kInteger, kReal } kind_ = kLeftOut;
  int64_t integer_ = 0;
  double real_ = 0;
};

}  // namespace exported

#endif  // MOBULA_EXPORT_ARGUMENTS_H_
