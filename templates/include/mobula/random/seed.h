// What a wrapper passes for a parameter of type Random.
#ifndef MOBULA_RANDOM_SEED_H_
#define MOBULA_RANDOM_SEED_H_

#include "../random.h"

namespace mobula_ops::mobula_detail {

// The seed is either a number, or an array of its two halves. That array may be in a GPU's memory,
// so it is read only when the kernel starts.
struct Seed {
  const std::int32_t* halves;
  std::uint64_t number;

  MOBULA_INLINE operator Random() const {
    if (!halves) return Random(number);
    return Random(std::uint64_t(std::uint32_t(halves[1])) << 32 | std::uint32_t(halves[0]));
  }
};

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_RANDOM_SEED_H_
