// How threads share a loop whose iterations may update the same elements.
//
// An array gets private sums or atomics. If those would cost more than the threads save, one thread
// runs the loop. Costs are in the unit of a kernel's work, which is one simple operation.
#ifndef MOBULA_SHARING_H_
#define MOBULA_SHARING_H_

#include <cstdint>

#include "atomic.h"
#include "base.h"
#include "gradient/sums.h"
#include "gradient/team.h"
#include "parallel.h"

namespace mobula_ops::gradient {

// Debug mode can tell an update from a race only if the update is atomic.
constexpr bool kIsAlwaysAtomic = MOBULA_WATCHED;

// What some updates of one array add to each thread's work.
class Overhead {
 public:
  // With `bytes`, the array may have private sums of that size.
  MOBULA_INLINE explicit Overhead(double updates, double bytes = __builtin_inf())
      : atomics_(kAtomic * updates / get_num_threads()),
        copies_(bytes * (get_num_threads() - 1) <= kMostBytesOfSums ? kByte * bytes
                                                                    : __builtin_inf()) {}

  MOBULA_INLINE bool prefers_atomics() const { return atomics_ < copies_; }
  MOBULA_INLINE double least() const { return prefers_atomics() ? atomics_ : copies_; }

 private:
  // The cost of an atomic update, and that of clearing and then adding one byte of private sums.
  static constexpr double kAtomic = 50, kByte = 2;
  double atomics_, copies_;
};

// A maximum, or any update like it, is written only if it changes the element. With values in no
// special order, that happens a few times for each element.
MOBULA_INLINE double likely_changes(double updates, double size) {
  return updates < 4 * size ? updates : 4 * size;
}

// element = join(element, value), where no other thread can meet this one.
template <typename Value, typename T, typename Join>
MOBULA_INLINE void update(T& element, Value value, Join join) {
  element = T(join(Value(element), value));
}

// An addition that only the other members of a group can meet. On a CPU, they take turns.
template <typename T>
MOBULA_INLINE void add_as_member(T& element, acc_t<T> term) {
  if (MOBULA_ON_GPU || kIsAlwaysAtomic) {
    mobula_detail::add_atomically(T(term), &element);
  } else {
    element += term;
  }
}

// The threads that run one such loop. Every thread constructs it, gives `count(n)` to its parfor,
// and then calls finish() with the loop's Sums.
class LoopTeam : public Team {
 public:
  MOBULA_INLINE LoopTeam(double work, double overhead)
      : Team(MOBULA_FOR_GPU || kIsAlwaysAtomic || work / get_num_threads() + overhead < work
                 ? kAnyNumber
                 : 1) {
#if !MOBULA_FOR_GPU
    // An iteration may now fall to another thread than it did in the loop before.
    __syncthreads();
    // A parfor that seems to be inside another runs all its iterations.
    if (is_alone()) mobula_detail::worker().loop_count = 0;
#endif
  }

  MOBULA_INLINE int64_t count(int64_t n) const { return is_idle() ? 0 : n; }

  template <typename T>
  MOBULA_INLINE Sums<T> sums(T* total, int64_t size, Overhead overhead) const {
    return {*this, total, size, kIsAlwaysAtomic || (!is_alone() && overhead.prefers_atomics())};
  }

  // This is for an array that cannot have private sums, because the loop does more with it.
  template <typename T>
  MOBULA_INLINE void add(T& element, acc_t<T> term) const {
    if (is_alone()) {
      element += term;
    } else {
      T* const address = &element;
      mobula_detail::out_of_line([=] { mobula_detail::add_atomically(T(term), address); });
    }
  }

  template <typename Value, typename T, typename Join>
  MOBULA_INLINE void update(T& element, Value value, Join join) const {
    if (is_alone()) {
      gradient::update(element, value, join);
    } else {
      T* const address = &element;
      mobula_detail::out_of_line([=] {
        mobula_detail::update_atomically(address,
                                         [&](T old) { return T(join(Value(old), value)); });
      });
    }
  }

  template <typename... Types>
  MOBULA_INLINE void finish(const Sums<Types>&... sums) const {
#if MOBULA_ON_GPU
    (sums.finish(), ...);
    // The next loop's sums may take the same shared memory.
    if (sizeof...(sums) > 0) MOBULA_BLOCK_BARRIER();
#elif !MOBULA_FOR_GPU
    mobula_detail::worker().loop_count = -1;
    (sums.finish(), ...);
    __syncthreads();
#endif
  }

 private:
  MOBULA_INLINE bool is_alone() const { return size() == 1 && !kIsAlwaysAtomic; }
};

}  // namespace mobula_ops::gradient

#endif  // MOBULA_SHARING_H_
