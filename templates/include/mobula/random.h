// Random numbers for kernels. They depend on a seed and an index, and never on a thread or a
// device.
#ifndef MOBULA_RANDOM_H_
#define MOBULA_RANDOM_H_

#include <limits>
#include <type_traits>

#include "check.h"
#include "random/draws.h"

namespace mobula_ops {

// The checks of the distributions' parameters. NaN fails each.
namespace random_checks {

// Building the message inside the caller's loop would keep that from being inlined and vectorised.
template <typename T>
#if MOBULA_FOR_GPU
MOBULA_INLINE
#else
[[noreturn]] MOBULA_COLD
#endif
    void refuse_draw(const char* needs, T value) {
  LOG(FATAL) << needs << ", not " << value;
}

MOBULA_INLINE void chance(double p) {
  if (!(p >= 0 && p <= 1)) refuse_draw("bernoulli() needs a chance from 0 to 1", p);
}

MOBULA_INLINE void range(std::int64_t low, std::int64_t high) {
  if (high <= low) refuse_draw("integer() needs a `high` above `low`", high);
}

MOBULA_INLINE void shape(double shape) {
  if (!(shape > 0 && shape <= 1e300))
    refuse_draw("gamma() or beta() needs a shape in (0, 1e300]", shape);
}

MOBULA_INLINE void rate(double rate) {
  if (!(rate >= 0 && rate <= 1e18)) refuse_draw("poisson() needs a rate from 0 to 1e18", rate);
}

}  // namespace random_checks

// A sequence of draws, which `Random::at` gives. A copy goes on from the same place.
class RandomStream {
  // An integer parameter gives a double.
  template <typename T>
  using Real = std::conditional_t<std::is_integral_v<T>, double, T>;

 public:
  MOBULA_INLINE RandomStream(std::uint64_t key, std::uint64_t index) : key_(key), index_(index) {}

  MOBULA_INLINE std::uint32_t bits() { return random_draws::first_word(key_, index_, next()); }

  // In [0, 1), for every T.
  template <typename T>
  MOBULA_INLINE T uniform() {
    static_assert(std::is_floating_point_v<acc_t<T>>, "uniform<T>() needs a floating-point T");
    return random_draws::uniform<T>(key_, index_, next());
  }

  template <typename T>
  MOBULA_INLINE T normal() {
    static_assert(std::is_floating_point_v<acc_t<T>>, "normal<T>() needs a floating-point T");
    return random_draws::normal<T>(key_, index_, next());
  }

  template <typename T>
  MOBULA_INLINE T exponential() {
    static_assert(std::is_floating_point_v<acc_t<T>>, "exponential<T>() needs a floating-point T");
    return random_draws::exponential<T>(key_, index_, next());
  }

  // True with the chance p.
  MOBULA_INLINE bool bernoulli(double p) {
    // If the check came first, g++ would reshape the caller's loop so that it does not vectorise.
    const bool result = random_draws::bernoulli(key_, index_, next(), p);
    random_checks::chance(p);
    return result;
  }

  // From `low` up to `high`, but never `high`.
  MOBULA_INLINE std::int64_t integer(std::int64_t low, std::int64_t high) {
    random_checks::range(low, high);
    const std::uint64_t count = std::uint64_t(high) - std::uint64_t(low);
    return std::int64_t(std::uint64_t(low) + random_draws::below(key_, index_, next(), count));
  }

  // With a scale of 1.
  template <typename T>
  MOBULA_INLINE Real<T> gamma(T shape) {
    random_checks::shape(double(shape));
    return Real<T>(random_draws::gamma(key_, index_, next(), double(shape)));
  }

  template <typename A, typename B>
  MOBULA_INLINE auto beta(A a, B b) {
    random_checks::shape(double(a));
    random_checks::shape(double(b));
    using T = std::conditional_t<std::is_same_v<A, B>, A, decltype(acc_t<A>() + acc_t<B>())>;
    return Real<T>(random_draws::beta(key_, index_, next(2), double(a), double(b)));
  }

  MOBULA_INLINE std::int64_t poisson(double rate) {
    random_checks::rate(rate);
    return random_draws::poisson(key_, index_, next(), rate);
  }

 private:
  // Takes the next positions, and returns the first of them.
  MOBULA_INLINE std::uint64_t next(int count = 1) {
    position_ += count;
    return position_ - count;
  }

  std::uint64_t key_, index_, position_ = 0;
};

class Random {
 public:
  MOBULA_INLINE explicit Random(std::uint64_t seed) : key_(seed) {}

  // Asking again for the same index gives the same draws.
  MOBULA_INLINE RandomStream at(std::int64_t i) const { return RandomStream(key_, i); }
  MOBULA_INLINE RandomStream at(std::int64_t i, std::int64_t j) const { return child(i, 1).at(j); }

  // An independent Random, for a second use of the same indices.
  MOBULA_INLINE Random split(std::int64_t k) const { return child(k, 2); }

  // For the kernels that _compiler prints, which call the functions of random/draws.h.
  friend MOBULA_INLINE std::uint64_t mobula_key(const Random& random) { return random.key_; }

 private:
  // A new key is drawn from the far end of a stream, which its own draws never reach.
  MOBULA_INLINE Random child(std::int64_t index, int from_end) const {
    return Random(random_draws::wide_bits(key_, index, -std::int64_t(from_end)));
  }

  std::uint64_t key_;
};

}  // namespace mobula_ops

#endif  // MOBULA_RANDOM_H_
