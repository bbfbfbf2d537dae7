// The size of a GPU's arena, which is a guess. mobula/gpu/arena.h is the kernel's side.
#ifndef MOBULA_EXPORT_ARENA_H_
#define MOBULA_EXPORT_ARENA_H_

#include "call.h"

namespace exported {

class Arena {
 public:
  // A plan remembers how many words of 8 bytes it has last needed for each element of its
  // arguments.
  using Memory = std::atomic<double>;

  Arena(Call& call, Memory& words_for_each) : call_(call), words_for_each_(words_for_each) {
    for (const Array& array : call.arrays) elements_ += array ? array.shape.size() : 0;
    const int64_t guess = std::min<double>(words_for_each * elements_, kLargestGuess + elements_);
    size = larger(guess, call.least_arena);
    is_last_try = call.device().is_capturing();
  }

  // Has the plan run again, if its kernel has asked for more than there was.
  void check(const Array& counter) {
    if (is_last_try) return;
    int64_t needed;
    call_.device().read(&needed, counter.data, sizeof needed);
    if (needed <= size) return;
    call_.least_arena = 2 * needed;
    words_for_each_ = 2.0 * needed / elements_;
  }

  int64_t size;
  bool is_last_try;

 private:
  static constexpr int64_t kLargestGuess = 1 << 25;
  Call& call_;
  Memory& words_for_each_;
  int64_t elements_ = 1;
};

}  // namespace exported

#endif  // MOBULA_EXPORT_ARENA_H_
