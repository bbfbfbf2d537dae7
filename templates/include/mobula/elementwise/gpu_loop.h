// Runs a formula on a GPU, over arrays that broadcast, and sums the broadcast inputs' gradients.
//
// A thread takes a pack of neighbouring elements of one row, which is 16 bytes of the result. If
// the pack is full and aligned in every array, each array's part moves in one instruction.
// Otherwise the thread takes the elements one by one. layout.h describes the accessors.
#ifndef MOBULA_ELEMENTWISE_GPU_LOOP_H_
#define MOBULA_ELEMENTWISE_GPU_LOOP_H_

#include <cstdint>
#include <type_traits>

#include "../gpu/sums.h"
#include "../parallel.h"
#include "layout.h"

#define MOBULA_ON_THREAD __device__ inline __attribute__((always_inline))

namespace mobula_ops::mobula_detail::elementwise {

constexpr int kPackBytes = 16;

template <typename S, int Width>
struct alignas(Width * sizeof(S) < kPackBytes ? Width * sizeof(S) : kPackBytes) Pack {
  S items[Width];

  static MOBULA_ON_THREAD bool can_start_at(const S* address) {
    return reinterpret_cast<uintptr_t>(address) % alignof(Pack) == 0;
  }
};

// A pack's place in the result. Any axes of length 1 in front only pad the layout to a rank that
// more calls can share, so no arithmetic is spent on them.
template <int Rank>
class Place {
 public:
  // A row is a run along the last axis. `padding` is the number of those axes in front.
  MOBULA_ON_THREAD Place(const Layout<Rank>& layout, int padding, int64_t row, int64_t column)
      : layout_(layout), padding_(padding), row_(row), column_(column) {
    for (int d = Rank - 2; d >= 0 && d >= padding; --d) {
      index_[d] = d == padding ? row : row % layout.lengths[d];
      if (d > padding) row /= layout.lengths[d];
    }
  }

  MOBULA_ON_THREAD void advance() { ++column_; }

  // Whether the array that `mask` describes has the last axis, and is not broadcast along it.
  static MOBULA_ON_THREAD bool moves(uint64_t mask) { return mask >> (Rank - 1) & 1; }

  // The offset in an array of the result's shape, and in one that `mask` describes.
  MOBULA_ON_THREAD int64_t offset() const { return row_ * layout_.lengths[Rank - 1] + column_; }
  MOBULA_ON_THREAD int64_t offset(uint64_t mask) const {
    int64_t at = 0;
    for (int d = 0; d < Rank - 1; ++d) {
      if (d >= padding_ && mask >> d & 1) at = at * layout_.lengths[d] + index_[d];
    }
    return moves(mask) ? at * layout_.lengths[Rank - 1] + column_ : at;
  }

 private:
  const Layout<Rank>& layout_;
  int padding_;
  int64_t row_, column_, index_[Rank] = {};
};

// Each accessor below opens a pack for the formula to read or write, and closes it afterwards. This
// base holds the steps at which most of them have nothing to do.
struct Accessor {
  template <typename P, typename Items>
  MOBULA_ON_THREAD void close(const P&, const Items&) const {}
  MOBULA_ON_THREAD void finish() const {}
};

template <typename S>
struct Whole : Accessor {
  template <int Width>
  using Items = Pack<std::remove_const_t<S>, Width>;

  MOBULA_ON_THREAD explicit Whole(S* data) : data(data) {}

  template <int Width, typename P>
  MOBULA_ON_THREAD bool is_aligned(const P& place) const {
    return Items<Width>::can_start_at(data + place.offset());
  }

  template <int Width, typename P>
  MOBULA_ON_THREAD Items<Width> open(const P& place) const {
    if constexpr (!std::is_const_v<S>) return {};
    return *reinterpret_cast<const Items<Width>*>(data + place.offset());
  }

  template <typename P, int Width>
  MOBULA_ON_THREAD void close(const P& place, const Items<Width>& pack) const {
    if constexpr (!std::is_const_v<S>)
      *reinterpret_cast<Items<Width>*>(data + place.offset()) = pack;
  }

  S* data;
};

template <typename S>
struct Repeated : Accessor {
  MOBULA_ON_THREAD Repeated(const S* data, uint64_t mask) : data(data), mask(mask) {}

  template <int Width, typename P>
  MOBULA_ON_THREAD bool is_aligned(const P& place) const {
    return !P::moves(mask) || Pack<S, Width>::can_start_at(data + place.offset(mask));
  }

  template <int Width, typename P>
  MOBULA_ON_THREAD Pack<S, Width> open(const P& place) const {
    const S* const first = data + place.offset(mask);
    if (P::moves(mask)) return *reinterpret_cast<const Pack<S, Width>*>(first);
    Pack<S, Width> pack;
    for (S& item : pack.items) item = *first;
    return pack;
  }

  const S* data;
  uint64_t mask;
};

// A CPU's threads add to several copies of the sums, but a GPU's have only one.
template <typename V>
struct Summed {
  MOBULA_ON_THREAD Summed(double* total, uint64_t mask, int64_t) : total(total), mask(mask) {}

  double* total;
  uint64_t mask;
};

// What a Summed becomes while the loop runs.
template <typename V>
struct Summing {
  template <int Width, typename P>
  MOBULA_ON_THREAD bool is_aligned(const P&) const {
    return true;
  }

  template <int Width, typename P>
  MOBULA_ON_THREAD Pack<V, Width> open(const P&) const {
    return {};
  }

  template <typename P, int Width>
  MOBULA_ON_THREAD void close(const P& place, const Pack<V, Width>& terms) const {
    const int64_t first = place.offset(mask);
    if (P::moves(mask)) {
      for (int k = 0; k < Width; ++k) sums.add_alone(first + k, terms.items[k]);
    } else {
      double sum = 0;
      for (const V term : terms.items) sum += term;
      sums.add(first, sum);
    }
  }

  MOBULA_ON_THREAD void finish() const { sums.finish(); }

  gpu::BlockSums<double> sums;
  uint64_t mask;
};

template <typename A, int Rank>
MOBULA_ON_THREAD A started(const A& accessor, const Layout<Rank>&, gpu::Room&) {
  return accessor;
}
template <typename V, int Rank>
MOBULA_ON_THREAD Summing<V> started(const Summed<V>& summed, const Layout<Rank>& layout,
                                    gpu::Room& room) {
  return {{summed.total, layout.size(summed.mask), get_num_threads(), room}, summed.mask};
}

template <int Width, typename P, typename Element, typename... Accessors>
MOBULA_ON_THREAD void run_pack(const P& place, const Element& element,
                               const Accessors&... accessors) {
  const auto run = [&](auto... packs) {
    element(Width, packs.items...);
    (accessors.close(place, packs), ...);
  };
  run(accessors.template open<Width>(place)...);
}

// S is the type of the result's elements.
template <typename S, int Rank, typename Element, typename... Accessors>
MOBULA_ON_THREAD void for_each_element(const Layout<Rank>& layout, const Element& element,
                                       const Accessors&... given) {
  constexpr int kWidth = kPackBytes / sizeof(S);
  const int64_t length = layout.lengths[Rank - 1], packs = (length + kWidth - 1) / kWidth;
  int padding = 0;
  for (int d = 0; d < Rank - 1; ++d) padding += padding == d && layout.lengths[d] == 1;

  const auto run = [&](const auto&... accessors) {
    parfor(layout.size(~uint64_t{0} >> 1 >> (64 - Rank)) * packs, [&](int64_t k) {
      const int64_t row = Rank == 1 ? 0 : k / packs, first = (k - row * packs) * kWidth;
      Place<Rank> place(layout, padding, row, first);
      if (first + kWidth <= length && (accessors.template is_aligned<kWidth>(place) && ...)) {
        return run_pack<kWidth>(place, element, accessors...);
      }
#pragma unroll 1
      for (int64_t j = first; j < first + kWidth && j < length; ++j, place.advance()) {
        run_pack<1>(place, element, accessors...);
      }
    });
    (accessors.finish(), ...);
  };
  gpu::Room room;
  run(started(given, layout, room)...);
}

}  // namespace mobula_ops::mobula_detail::elementwise

#undef MOBULA_ON_THREAD

#endif  // MOBULA_ELEMENTWISE_GPU_LOOP_H_
