// A group on a GPU: 32 neighbouring threads, which exchange values by shuffles. group.h describes
// each call.
#ifndef MOBULA_GROUP_WARP_H_
#define MOBULA_GROUP_WARP_H_

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "../base.h"
#include "../failure.h"
#include "../gpu/threads.h"

#define MOBULA_ON_WARP __device__ inline __attribute__((always_inline))

namespace mobula_ops::mobula_detail {

class Members {
 public:
  template <typename Group, typename Index, typename Body>
  static MOBULA_ON_WARP void for_each_group(int64_t n, Body& body, const char* file, int line) {
    const uint8_t outer = gpu::flags();
    const bool is_nested = outer & gpu::kInLoop;
    // A launch without whole warps is still right, because each thread is then a group by itself.
    const int threads = is_nested ? 1 : gpu::block().threads;
    const int size = threads % gpu::kGroup == 0 ? gpu::kGroup : 1;
    gpu::flags() = gpu::kInLoop;
    const Members members(size);
    for (int64_t i = is_nested ? 0 : gpu::thread_id() / size; i < n; i += threads / size) {
      body(Index(i), Group(members));
    }
    if (gpu::flags() & gpu::kMetBarrier) fail(file, line, MOBULA_MISPLACED_BARRIER);
    gpu::flags() = outer;
  }

  template <typename Index, typename F>
  MOBULA_ON_WARP void each(Index n, F& f) const {
    meet();
    gpu::grid_stride<Index>(n, size_, rank_, f);
    meet();
  }

  template <typename Index, typename F, typename Op, typename T>
  MOBULA_ON_WARP T fold(Index n, F& f, Op op, T identity) const {
    meet();
    T own = identity;
    const auto add = [&](Index j) { op(own, T(f(Index(j)))); };
    gpu::grid_stride<Index>(n, size_, rank_, add);
    return joined(own, size_, op);
  }

  template <typename Index, typename F, typename Op, typename T>
  MOBULA_ON_WARP T reduce(Index n, F& f, Op op, T init) const {
    meet();
    if (n == 0) return init;
    T own = init;
    if (uint64_t(rank_) < uint64_t(n)) own = T(f(Index(rank_)));
    for (uint64_t j = rank_ + size_; j < uint64_t(n); j += size_) op(own, T(f(Index(j))));
    op(init, joined(own, uint64_t(n) < uint64_t(size_) ? int(n) : size_, op));
    return init;
  }

  // Scans one term for each member at a time, and carries the total on to the next such stretch.
  template <typename Index, typename F, typename Op, typename T, typename Store>
  MOBULA_ON_WARP void scan(Index n, F& f, Op op, T total, Store& store) const {
    meet();
    for (uint64_t first = 0; first < uint64_t(n); first += size_) {
      const uint64_t j = first + rank_;
      const bool has_term = j < uint64_t(n);
      T own = total;
      if (has_term) own = T(f(Index(j)));
      meet();
      for (int distance = 1; distance < size_; distance *= 2) {
        T earlier = value_of(rank_ - distance, own);
        if (has_term && rank_ >= distance) op(earlier, own), own = earlier;
      }
      if (has_term) op(total, own), store(Index(j), T(total));
      meet();
      total = value_of(size_ - 1, total);
    }
  }

  template <typename F>
  MOBULA_ON_WARP auto once(F& f) const {
    using T = std::decay_t<decltype(f())>;
    meet();
    if constexpr (std::is_void_v<T>) {
      if (rank_ == 0) f();
      meet();
    } else {
      Words<T> result{};
      if (rank_ == 0) result.put(f());
      meet();
      return value_of(0, result).get();
    }
  }

 private:
  // A value in the form that a shuffle moves. T itself need not have a default constructor.
  template <typename T>
  struct alignas(alignof(T) > 4 ? alignof(T) : 4) Words {
    static_assert(std::is_trivially_destructible_v<T>,
                  "A group can share only numbers, and plain structs of numbers.");
    unsigned words[(sizeof(T) + 3) / 4];

    MOBULA_ON_WARP void put(const T& value) { memcpy(words, &value, sizeof(T)); }
    MOBULA_ON_WARP T get() const {
      union Holder {
        __device__ Holder() {}
        T value;
      } holder;
      memcpy(static_cast<void*>(&holder.value), words, sizeof(T));
      return holder.value;
    }
  };

  MOBULA_ON_WARP explicit Members(int size) : size_(size), rank_(threadIdx.x % size) {}

  // Waits for all members. If one has ended at a failed CHECK, the others end here.
  MOBULA_ON_WARP void meet() const {
    if (size_ > 1 && !MOBULA_MEET_WARP()) MOBULA_END_THREAD();
  }

  // What the member with this rank passes as `own`. A rank outside the group wraps round.
  template <typename T>
  MOBULA_ON_WARP T value_of(int rank, const T& own) const {
    if (size_ == 1) return own;
    Words<T> value{};
    value.put(own);
    for (unsigned& word : value.words) word = MOBULA_SHUFFLE(word, rank & (gpu::kGroup - 1));
    return value.get();
  }

  // Folds the values of the first `count` members. All get the first member's result, because an
  // operation may round or break a tie differently when its operands are swapped.
  template <typename T, typename Op>
  MOBULA_ON_WARP T joined(T own, int count, Op& op) const {
    meet();
    for (int distance = gpu::kGroup / 2; distance > 0; distance /= 2) {
      const T other = value_of(rank_ + distance, own);
      if (rank_ < distance && rank_ + distance < count) op(own, other);
    }
    meet();
    return value_of(0, own);
  }

  int size_, rank_;
};

}  // namespace mobula_ops::mobula_detail

#undef MOBULA_ON_WARP

#endif  // MOBULA_GROUP_WARP_H_
