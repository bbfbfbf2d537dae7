// How a GPU's threads share one iteration of a printed kernel's parallel loop, which is a *row*.
// Neighbouring threads take neighbouring *columns* of its inner loops, so their accesses coalesce.
#ifndef MOBULA_GRADIENT_ROWS_H_
#define MOBULA_GRADIENT_ROWS_H_

#include <cstdint>

#include "../gpu/pack.h"
#include "../gpu/sums.h"
#include "../join.h"
#include "team.h"

#define MOBULA_ON_ROW __device__ inline __attribute__((always_inline))

namespace mobula_ops::gradient {

template <int Width, typename T>
MOBULA_ON_ROW auto load_pack(const T* first) {
  return *reinterpret_cast<const mobula_detail::gpu::Pack<T, Width>*>(first);
}

template <typename T, typename... Items>
MOBULA_ON_ROW void store_pack(T* first, Items... items) {
  mobula_detail::gpu::Pack<T, sizeof...(Items)> pack;
  T* next = pack.items;
  ((*next++ = items), ...);
  *reinterpret_cast<decltype(pack)*>(first) = pack;
}

// Runs of neighbouring columns with gaps between them, for a range-based `for`.
template <typename Index>
struct Runs {
  using Counter = Overrunning<Index, 1>;
  struct Position {
    Counter index;
    int gap, last_in_run;
    MOBULA_ON_ROW Index operator*() const { return Index(index); }
    MOBULA_ON_ROW void operator++() { index += (index & last_in_run) == last_in_run ? gap + 1 : 1; }
    MOBULA_ON_ROW bool operator!=(Counter end) const { return index < end; }
  };
  Position first;
  Counter stop;

  MOBULA_ON_ROW Position begin() const { return first; }
  MOBULA_ON_ROW Counter end() const { return stop; }
};

// The threads that run a row together: a part of a warp, a warp, or a block. Every thread of the
// team constructs it with the same length.
class RowTeam {
 public:
  // A pack has `width` columns, which is a power of two.
  MOBULA_ON_ROW RowTeam(const Team& team, int64_t length, int width = 1) : team_(team) {
    // Any other launch is still right, because each thread then has rows of its own.
    if (blockDim.x != kBlock || team.size() % kBlock != 0) return;
    while (size() < (length < kLongRow ? kWarp : kBlock) && 2 * size() <= length) ++digits_;
    if (length % width != 0 || length < width * size()) return;
    while (1 << run_digits_ < width) ++run_digits_;
  }

  // Each of so many rows gets a team of its own, of whole blocks. Those cannot wait or join.
  MOBULA_ON_ROW static RowTeam of_blocks(const Team& team, int64_t length, int64_t rows) {
    constexpr int kFewestColumns = 4;
    RowTeam row(team, kLongRow);
    while (2 * row.size() * rows <= team.size() && 2 * row.size() * kFewestColumns <= length) {
      ++row.digits_;
    }
    return row;
  }

  MOBULA_ON_ROW int size() const { return 1 << digits_; }
  MOBULA_ON_ROW int id() const { return team_.id() & (size() - 1); }
  // The team's own number, which is that of its first row.
  MOBULA_ON_ROW int number() const { return team_.id() >> digits_; }
  MOBULA_ON_ROW bool has_packs() const { return run_digits_ > 0; }

  // How many columns this thread has in its runs before this one of its own.
  MOBULA_ON_ROW int round_of(int column) const {
    return column >> (digits_ + run_digits_) << run_digits_ | (column & (run() - 1));
  }
  // No thread has more of so many columns than this.
  MOBULA_ON_ROW int64_t most_rounds(int64_t n) const {
    return (n + size() * run() - 1) >> (digits_ + run_digits_) << run_digits_;
  }

  template <typename Index>
  MOBULA_ON_ROW Share<Index, 1> rows(int64_t n) const {
    return {number(), team_.size() >> digits_, n};
  }

  template <typename Index>
  MOBULA_ON_ROW Share<Index, 1> columns(int64_t n) const {
    return {id(), size(), n};
  }

  // The columns that this thread would have in whole packs.
  template <typename Index>
  MOBULA_ON_ROW Runs<Index> runs(int64_t n) const {
    using Counter = typename Runs<Index>::Counter;
    return {{Counter(id() * run()), (size() - 1) * run(), run() - 1}, Counter(n > 0 ? n : 0)};
  }

  MOBULA_ON_ROW void wait() const {
    meet_in_warp();
    if (size() > kWarp) meet_in_block();
  }

  // All get the same result of joining their values with op(a, b).
  template <typename T, typename Op>
  MOBULA_ON_ROW T join(T own, Op op) const {
    meet_in_warp();
    for (int distance = 1; distance < size() && distance < kWarp; distance *= 2) {
      const T other = value_in(threadIdx.x ^ distance, own);
      own = T(threadIdx.x & distance ? op(other, own) : op(own, other));
    }
    if (size() <= kWarp) return own;
    uint64_t* const slots = slots_of_warps();
    meet_in_block();
    if (threadIdx.x % kWarp == 0) mobula_detail::put_in_slot(slots[threadIdx.x / kWarp], own);
    meet_in_block();
    own = mobula_detail::in_slot<T>(slots[0]);
    for (int k = 1; k < kBlock / kWarp; ++k) own = T(op(own, mobula_detail::in_slot<T>(slots[k])));
    return own;
  }

  // Shared memory for so many numbers of each thread's own, or null if too little is left.
  template <typename T>
  MOBULA_ON_ROW T* room_for(int64_t count) const {
#if MOBULA_ON_GPU
    if (count <= kLongRow) return team_.room.take<T>(count * blockDim.x);
#endif
    return nullptr;
  }

 private:
  static constexpr int kWarp = mobula_detail::gpu::kGroup, kBlock = mobula_detail::gpu::kBlock;
  // A row of this length keeps a block busy.
  static constexpr int kLongRow = 2 * kBlock;

  MOBULA_ON_ROW int run() const { return 1 << run_digits_; }

  // All joins use the same. With 4 KiB of shared memory, a kernel would seem to have a barrier.
  MOBULA_ON_ROW static uint64_t* slots_of_warps() {
    __shared__ uint64_t slots[kBlock / kWarp];
    return slots;
  }

  // Those of this warp that belong to this row.
  MOBULA_ON_ROW unsigned lanes() const {
    return size() >= kWarp ? ~0u : ((1u << size()) - 1) << (threadIdx.x % kWarp - id());
  }

  // If one has ended at a failed check, the others end here.
  MOBULA_ON_ROW void meet_in_warp() const {
    if (size() > 1 && !MOBULA_MEET_LANES(lanes())) MOBULA_END_THREAD();
  }

  // If one has ended for want of memory, the others must not go on to fail a check on stale values.
  MOBULA_ON_ROW static void meet_in_block() {
    MOBULA_BLOCK_BARRIER();
    if (mobula_detail::gpu::block().is_abandoned) MOBULA_END_THREAD();
  }

  template <typename T>
  MOBULA_ON_ROW T value_in(int thread, T own) const {
    unsigned words[(sizeof(T) + 3) / 4] = {};
    __builtin_memcpy(words, &own, sizeof own);
    for (unsigned& word : words) word = MOBULA_SHUFFLE_AMONG(lanes(), word, thread % kWarp);
    __builtin_memcpy(static_cast<void*>(&own), words, sizeof own);
    return own;
  }

  const Team& team_;
  // The binary logarithms of the team's size, and of the length of each thread's runs of columns.
  int digits_ = 0, run_digits_ = 0;
};

// An array to whose element j the rows add only in column j, such as a bias's gradient. A thread
// has the same columns in all its rows, so it sums them alone, and makes one atomic addition each.
template <typename T>
class ColumnSums {
 public:
  MOBULA_ON_ROW ColumnSums(const RowTeam& row, T* total, int64_t size)
      : row_(row), total_(total), size_(total ? size : 0) {
    own_ = row.room_for<T>(row.most_rounds(size_));
    for (const int64_t column : row.runs<int>(own_ ? size_ : 0)) sum_of(column) = 0;
  }

  MOBULA_ON_ROW void add(int64_t column, T term) const {
    if (own_) {
      sum_of(column) += term;
    } else {
      mobula_detail::gpu::atomic_add(term, total_ + column);
    }
  }

  MOBULA_ON_ROW void finish() const {
    for (const int64_t column : row_.runs<int>(own_ ? size_ : 0)) {
      if (sum_of(column) != 0) mobula_detail::gpu::atomic_add(sum_of(column), total_ + column);
    }
  }

 private:
  MOBULA_ON_ROW T& sum_of(int64_t column) const {
    return own_[row_.round_of(column) * blockDim.x + threadIdx.x];
  }

  const RowTeam& row_;
  T *total_, *own_;
  int64_t size_;
};

}  // namespace mobula_ops::gradient

#undef MOBULA_ON_ROW

#endif  // MOBULA_GRADIENT_ROWS_H_
