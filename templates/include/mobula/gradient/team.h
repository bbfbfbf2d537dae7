// How the threads of a printed kernel divide their work.
#ifndef MOBULA_GRADIENT_TEAM_H_
#define MOBULA_GRADIENT_TEAM_H_

#include <cstdint>
#include <type_traits>

#include "../atomic.h"
#include "../base.h"
#include "../join.h"
#include "../math/bits.h"
#include "../parallel.h"
#if MOBULA_ON_GPU
#include "../gpu/sums.h"
#endif

namespace mobula_ops::gradient {

// All the threads' private sums together take at most this much.
constexpr int64_t kMostBytesOfSums = int64_t(256) << 20;
constexpr int kAnyNumber = 0x7fffffff;

// How many threads may work, if all but the first need this many bytes. A GPU's need none.
MOBULA_INLINE int most_threads(int64_t bytes) {
  return MOBULA_FOR_GPU || bytes == 0 ? kAnyNumber : int(1 + kMostBytesOfSums / bytes);
}

// A counter that can go one stride past either end of a loop. 32 bits spare a GPU's registers.
template <typename Index, int Direction>
using Overrunning = std::conditional_t<MOBULA_FOR_GPU && std::is_same_v<Index, int>,
                                       std::conditional_t<(Direction > 0), unsigned, int>, int64_t>;

// The iterations of a parfor that one thread runs, for a range-based `for`.
template <typename Index, int Direction>
struct Share {
  using Counter = Overrunning<Index, Direction>;
  struct Position {
    Counter index, stride;
    MOBULA_INLINE Index operator*() const { return Index(index); }
    MOBULA_INLINE void operator++() { index += Direction * (MOBULA_ON_GPU ? stride : 1); }
    MOBULA_INLINE bool operator!=(Counter end) const {
      return Direction > 0 ? index < end : index > end;
    }
  };
  Position first;
  Counter stop;

  MOBULA_INLINE Share(int64_t start, int stride, int64_t end)
      : first{Counter(start), Counter(stride)},
        stop(std::is_unsigned_v<Counter> && end < 0 ? 0 : end) {}
  MOBULA_INLINE Position begin() const { return first; }
  MOBULA_INLINE Counter end() const { return stop; }
};

// Returns an element of an output's gradient, and leaves zero in its place.
template <typename T>
MOBULA_INLINE T take(T& element) {
  const T value = element;
  element = 0;
  return value;
}

// The same where several threads may have stored one value, of which only one may get the gradient.
template <typename T>
MOBULA_INLINE T take_atomically(T& element) {
#if MOBULA_ON_GPU
  using Word = std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;
  const Word bits = atomicExch(reinterpret_cast<Word*>(&element), Word(0));
  return math::mobula_detail::reinterpret<T>(bits);
#else
  T zero = 0, value;
  __atomic_exchange(&element, &zero, &value, __ATOMIC_RELAXED);
  return value;
#endif
}

// The threads that work. Any others must return at once.
class Team {
 public:
  MOBULA_INLINE explicit Team(int most = kAnyNumber)
      : id_(own_id()), size_(get_num_threads() < most ? get_num_threads() : most) {}

  MOBULA_INLINE int id() const { return id_; }
  MOBULA_INLINE int size() const { return size_; }
  MOBULA_INLINE bool is_idle() const { return id_ >= size_; }

  // Whether this thread is the first member of its group in a parfor_group.
  MOBULA_INLINE bool leads_group() const {
#if MOBULA_ON_GPU
    return size_ % mobula_detail::gpu::kGroup != 0 || id_ % mobula_detail::gpu::kGroup == 0;
#else
    return true;
#endif
  }

  // Every thread gets the result of joining all the threads' values with op(a, b).
  MOBULA_NO_EXEC_CHECK
  template <typename T, typename Op>
  MOBULA_INLINE T join(T own, Op op) const {
    return mobula_detail::join(own, id_, size_, op);
  }

  template <typename T>
  MOBULA_INLINE T take(T& element) const {
    return size_ > 1 ? take_atomically(element) : gradient::take(element);
  }

  // This divides the iterations as parfor does.
  template <typename Index>
  MOBULA_INLINE Share<Index, 1> share(int64_t n) const {
    int64_t start = id_, end = n;
    if (!MOBULA_ON_GPU) get_parfor_range(n, size_, id_, &start, &end);
    return {start, size_, end};
  }

  MOBULA_INLINE int64_t first_of(int64_t n) const { return share<int64_t>(n).first.index; }

  template <typename Index>
  MOBULA_INLINE Share<Index, -1> share_backwards(int64_t n) const {
    const auto [first, end] = share<int64_t>(n > 0 ? n : 0);
    const int64_t last = end - 1 - (MOBULA_ON_GPU && end > id_ ? (end - 1 - id_) % size_ : 0);
    return {last, size_, first.index - 1};
  }

#if MOBULA_ON_GPU
  // The shared memory that the team's Sums divide among them.
  mutable mobula_detail::gpu::Room room;
#endif

 private:
  // Debug mode looks for fewer races in a thread that has called get_thread_num().
  MOBULA_INLINE static int own_id() {
#if MOBULA_WATCHED
    return mobula_detail::worker().id;
#else
    return get_thread_num();
#endif
  }

  int id_, size_;
};

// element = join(element, value), which other threads may do at the same time.
template <typename T, typename Join>
MOBULA_INLINE void join_atomically(T& element, std::common_type_t<T> value, Join join) {
  mobula_detail::update_atomically(&element, [&](T old) { return join(old, value); });
}

}  // namespace mobula_ops::gradient

#endif  // MOBULA_GRADIENT_TEAM_H_
