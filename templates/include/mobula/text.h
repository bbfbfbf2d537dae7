// A minimal string builder, so that a lean build need not spend time compiling <sstream>.
#ifndef MOBULA_TEXT_H_
#define MOBULA_TEXT_H_

#include <cstddef>
#include <type_traits>

// Marks code that formats an error. It stays out of the hot loop, and is quick to compile.
#if defined(__clang__) || defined(__CUDACC__)
#define MOBULA_COLD __attribute__((noinline, cold))
#else
#define MOBULA_COLD __attribute__((noinline, cold, optimize("O0")))
#endif

namespace mobula_ops::mobula_detail {

class Text {
 public:
  Text() = default;
  MOBULA_COLD Text(const Text& other) { *this << other.c_str(); }
  Text& operator=(const Text&) = delete;
  ~Text() { __builtin_free(data_); }

  const char* c_str() const { return data_ ? data_ : ""; }
  bool empty() const { return size_ == 0; }
  void clear() { size_ = 0, *this << ""; }

  MOBULA_COLD Text& operator<<(const char* text) {
    const std::size_t length = text ? __builtin_strlen(text) : 0;
    if (char* const grown = static_cast<char*>(__builtin_realloc(data_, size_ + length + 1))) {
      __builtin_memcpy(grown + size_, text ? text : "", length + 1);
      data_ = grown, size_ += length;
    }
    return *this;
  }

  // Formats a number as std::ostream does.
  template <typename T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  MOBULA_COLD Text& operator<<(T number) {
    char digits[32];
    if constexpr (std::is_floating_point_v<T>) {
      __builtin_snprintf(digits, sizeof digits, "%Lg", static_cast<long double>(number));
    } else if constexpr (sizeof(T) == 1 && !std::is_same_v<T, bool>) {
      digits[0] = number, digits[1] = 0;
    } else if constexpr (std::is_signed_v<T>) {
      __builtin_snprintf(digits, sizeof digits, "%lld", static_cast<long long>(number));
    } else {
      __builtin_snprintf(digits, sizeof digits, "%llu", static_cast<unsigned long long>(number));
    }
    return *this << static_cast<const char*>(digits);
  }

 private:
  char* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_TEXT_H_
