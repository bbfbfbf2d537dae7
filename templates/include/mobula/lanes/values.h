// Lanes<T> holds a T for each lane, and has T's operators. Comparing two gives a Mask.
//
// Some lanes may be switched off and hold anything, so no operation here fails, whatever its
// operands are. Signed integers wrap round.
#ifndef MOBULA_LANES_VALUES_H_
#define MOBULA_LANES_VALUES_H_

#include "vectors.h"
#if MOBULA_VECTOR_BYTES == 64
#include "avx512.h"
#else
#include "portable.h"
#endif

namespace mobula_ops::lanes {

// A narrow integer takes 32 bits in its lane, and so do the bits of a 16-bit float.
template <typename T>
using Stored = std::conditional_t<(sizeof(T) >= 4), T,
                                  std::conditional_t<std::is_integral_v<T>, int32_t, uint32_t>>;

template <typename T>
struct Lanes;
using Mask = Lanes<bool>;
// Printed kernels write `lanes::Of<float>`.
template <typename T>
using Of = Lanes<T>;

// A function's body, which returns the Lanes<T> whose register `part` is this expression.
#define MOBULA_BY_PARTS(T, ...)                \
  Lanes<T> result;                             \
  {                                            \
    constexpr int part = 0;                    \
    result.parts[part] = (__VA_ARGS__);        \
  }                                            \
  if constexpr (Lanes<T>::kParts == 2) {       \
    constexpr int part = Lanes<T>::kParts - 1; \
    result.parts[part] = (__VA_ARGS__);        \
  }                                            \
  return result

template <>
struct Lanes<bool> {
  native::Flags flags;

  Lanes() = default;
  MOBULA_INLINE Lanes(bool is_set) : flags(native::flags_below(is_set ? kCount : 0)) {}
  MOBULA_INLINE static Mask of(native::Flags flags) {
    Mask mask;
    mask.flags = flags;
    return mask;
  }
  MOBULA_INLINE bool operator[](int lane) const { return native::bits_of(flags) >> lane & 1; }

  friend MOBULA_INLINE Mask operator!(Mask a) { return of(native::inverted(a.flags)); }
  friend MOBULA_INLINE Mask operator&(Mask a, Mask b) { return of(native::both(a.flags, b.flags)); }
  friend MOBULA_INLINE Mask operator|(Mask a, Mask b) {
    return of(native::either(a.flags, b.flags));
  }
  friend MOBULA_INLINE Mask operator^(Mask a, Mask b) {
    return of(native::just_one(a.flags, b.flags));
  }
  friend MOBULA_INLINE Mask operator!=(Mask a, Mask b) { return a ^ b; }
  friend MOBULA_INLINE Mask operator==(Mask a, Mask b) { return !(a ^ b); }
  friend MOBULA_INLINE Mask select(Mask mask, Mask a, Mask b) { return (mask & a) | ((!mask) & b); }
};

template <typename T>
struct Lanes {
  // Numbers of 64 bits need two registers.
  static constexpr int kParts = sizeof(Stored<T>) / 4;
  using Register = Vector<Stored<T>>;
  Register parts[kParts];

  Lanes() = default;
  // The same number in every lane. Subtracting zero keeps the sign of a zero.
  MOBULA_INLINE Lanes(T number) {
    parts[0] = stored(number) - Register{};
    parts[kParts - 1] = parts[0];
  }

  MOBULA_INLINE T operator[](int lane) const {
    const Stored<T> number =
        kParts == 1 ? parts[0][lane] : parts[lane / (kCount / 2)][lane % (kCount / 2)];
    if constexpr (std::is_arithmetic_v<T>) {
      return T(number);
    } else {
      return T::from_bits(typename T::Word(number));
    }
  }

#define MOBULA_ARITHMETIC(symbol)                                                \
  friend MOBULA_INLINE Lanes operator symbol(Lanes a, Lanes b) {                 \
    MOBULA_BY_PARTS(T, wrapped(Ring(a.parts[part]) symbol Ring(b.parts[part]))); \
  }                                                                              \
  MOBULA_INLINE Lanes& operator symbol## = (Lanes b) { return *this = *this symbol b; }
  MOBULA_ARITHMETIC(+)
  MOBULA_ARITHMETIC(-)
  MOBULA_ARITHMETIC(*)
  MOBULA_ARITHMETIC(&)
  MOBULA_ARITHMETIC(|)
  MOBULA_ARITHMETIC(^)
  MOBULA_ARITHMETIC(<<)
#undef MOBULA_ARITHMETIC

  friend MOBULA_INLINE Lanes operator-(Lanes a) {
    MOBULA_BY_PARTS(T, wrapped(-Ring(a.parts[part])));
  }
  friend MOBULA_INLINE Lanes operator~(Lanes a) {
    MOBULA_BY_PARTS(T, wrapped(~Ring(a.parts[part])));
  }
  friend MOBULA_INLINE Lanes operator>>(Lanes a, Lanes b) {
    MOBULA_BY_PARTS(T, a.parts[part] >> b.parts[part]);
  }
  friend MOBULA_INLINE Lanes operator>>(Lanes a, int b) { MOBULA_BY_PARTS(T, a.parts[part] >> b); }
  friend MOBULA_INLINE Lanes operator<<(Lanes a, int b) {
    MOBULA_BY_PARTS(T, wrapped(Ring(a.parts[part]) << b));
  }

  // integers.h has `quotient` and `rest_of`.
  friend MOBULA_INLINE Lanes operator/(Lanes a, Lanes b) {
    if constexpr (std::is_floating_point_v<T>) {
      MOBULA_BY_PARTS(T, a.parts[part] / b.parts[part]);
    } else {
      return quotient(a, b);
    }
  }
  friend MOBULA_INLINE Lanes operator%(Lanes a, Lanes b) { return rest_of(a, b); }

#define MOBULA_COMPARISON(symbol, how, first, second)           \
  friend MOBULA_INLINE Mask operator symbol(Lanes a, Lanes b) { \
    return compare<Comparison::how>(first, second);             \
  }
  MOBULA_COMPARISON(==, kEqual, a, b)
  MOBULA_COMPARISON(!=, kUnequal, a, b)
  MOBULA_COMPARISON(<, kLess, a, b)
  MOBULA_COMPARISON(<=, kAtMost, a, b)
  MOBULA_COMPARISON(>, kLess, b, a)
  MOBULA_COMPARISON(>=, kAtMost, b, a)
#undef MOBULA_COMPARISON

  // mask ? a : b, in each lane.
  friend MOBULA_INLINE Lanes select(Mask mask, Lanes a, Lanes b) {
    MOBULA_BY_PARTS(T, native::blend(native::part_of<Register, part>(mask.flags), a.parts[part],
                                     b.parts[part]));
  }

 private:
  // Integers are added and multiplied without a sign, so that an overflow is defined.
  using Word = std::conditional_t<kParts == 1, uint32_t, uint64_t>;
  using Ring = Vector<std::conditional_t<std::is_floating_point_v<T>, T, Word>>;

  MOBULA_INLINE static Register wrapped(Ring values) {
    if constexpr (sizeof(T) >= 4) {
      return Register(values);
    } else if constexpr (std::is_signed_v<T>) {
      return Register(values << (32 - 8 * sizeof(T))) >> (32 - 8 * sizeof(T));
    } else {
      return Register(values & T(-1));
    }
  }

  template <Comparison kHow>
  MOBULA_INLINE static Mask compare(Lanes a, Lanes b) {
    const auto low = native::compare<kHow>(a.parts[0], b.parts[0]);
    if constexpr (kParts == 1) {
      return Mask::of(low);
    } else {
      return Mask::of(native::joined(low, native::compare<kHow>(a.parts[1], b.parts[1])));
    }
  }

  MOBULA_INLINE static Stored<T> stored(T number) {
    if constexpr (std::is_arithmetic_v<T>) {
      return number;
    } else {
      return number.bits;
    }
  }
};

// The same as `select`, for printed kernels, in which a variable may have that name.
template <typename T>
MOBULA_INLINE Lanes<T> where(Mask mask, Lanes<T> a, Lanes<T> b) {
  return select(mask, a, b);
}

// Bit k is set if lane k is.
MOBULA_INLINE uint32_t bits(Mask mask) { return native::bits_of(mask.flags); }
MOBULA_INLINE bool any(Mask mask) { return bits(mask) != 0; }
MOBULA_INLINE bool all(Mask mask) { return bits(mask) == (1u << kCount) - 1; }
// The first lane that is set in some bits.
MOBULA_INLINE int lowest(uint32_t bits) { return __builtin_ctz(bits); }

// The first `count` lanes. The count may be negative, or more than there are.
MOBULA_INLINE Mask first(int64_t count) {
  return Mask::of(native::flags_below(int(count < 0 ? 0 : count < kCount ? count : kCount)));
}

// The same bits, as another type of the same size.
template <typename To, typename From>
MOBULA_INLINE Lanes<To> reinterpret(Lanes<From> x) {
  static_assert(sizeof(Lanes<To>) == sizeof x);
  MOBULA_BY_PARTS(To, typename Lanes<To>::Register(x.parts[part]));
}

// narrow_floats.h has these two.
template <typename Half>
MOBULA_INLINE Lanes<float> widened(Lanes<Half> x);
template <typename Half, typename From>
MOBULA_INLINE Lanes<Half> rounded(Lanes<From> x);

// To(x), in each lane.
template <typename To, typename From>
MOBULA_INLINE Lanes<To> cast(Lanes<From> x) {
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (std::is_same_v<From, bool>) {
    return select(x, Lanes<To>(To(1)), Lanes<To>(To(0)));
  } else if constexpr (!std::is_arithmetic_v<From>) {
    return cast<To>(widened(x));
  } else if constexpr (!std::is_arithmetic_v<To>) {
    return rounded<To>(x);
  } else if constexpr (std::is_same_v<To, bool>) {
    return x != From(0);
  } else {
    // The compilers convert a vector well even if it is longer than a register.
    Vector<Stored<From>, kCount> before;
    __builtin_memcpy(&before, &x, sizeof x);
    const auto after = __builtin_convertvector(before, Vector<Stored<To>, kCount>);
    Lanes<To> result;
    __builtin_memcpy(&result, &after, sizeof result);
    // Adding wraps a narrow integer round.
    if constexpr (sizeof(To) < 4) result += To(0);
    return result;
  }
}

template <int... Lane>
MOBULA_INLINE Lanes<int32_t> numbers(Sequence<Lane...>) {
  MOBULA_BY_PARTS(int32_t, Vector<int32_t>{Lane...});
}
// Each lane's own number.
MOBULA_INLINE Lanes<int32_t> numbers() { return numbers(Below<kCount>()); }

// A copy of `x` with another number in one lane.
template <typename T>
MOBULA_INLINE Lanes<T> with(Lanes<T> x, int lane, T number) {
  return select(numbers() == lane, Lanes<T>(number), x);
}

// function(x...), one lane after another. This serves where there is no vector instruction.
template <typename Function, typename... T>
__attribute__((noinline)) auto lane_by_lane(Function function, Lanes<T>... x) {
  using Result = decltype(function(x[0]...));
  static_assert(sizeof(Result) >= 4);
  Result results[kCount];
  for (int lane = 0; lane < kCount; ++lane) results[lane] = function(x[lane]...);
  Lanes<Result> together;
  __builtin_memcpy(&together, results, sizeof together);
  return together;
}

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_VALUES_H_
