// Runs a formula on a GPU, over arrays that broadcast, and sums the broadcast inputs' gradients.
//
// A thread takes a pack of neighbouring elements of a row, which is 16 bytes of the result if all
// the arrays are aligned, and otherwise one element. It then goes down the rows, and keeps its
// columns. So it needs no more divisions, and can sum a broadcast row's gradient in its registers.
// layout.h describes the accessors.
#ifndef MOBULA_ELEMENTWISE_GPU_LOOP_H_
#define MOBULA_ELEMENTWISE_GPU_LOOP_H_

#include <cstdint>
#include <type_traits>

#include "../gpu/pack.h"
#include "../gpu/sums.h"
#include "../parallel.h"
#include "layout.h"

#define MOBULA_ON_THREAD __device__ inline __attribute__((always_inline))

namespace mobula_ops::mobula_detail::elementwise {

using gpu::Pack;

// A thread's place in an array that has the axes in some mask.
template <typename Index>
struct Place {
  Index offset, step;
  // Whether the array has the last axis, and is not broadcast along it.
  bool moves;
};

// Each accessor below opens a pack for the formula to read or write, and closes it afterwards. This
// base holds the steps at which most of them have nothing to do.
struct Accessor {
  // Whether a thread may take several rows along this axis.
  MOBULA_ON_THREAD bool allows_rows(uint64_t) const { return true; }
  template <typename P, typename Items>
  MOBULA_ON_THREAD void close(const P&, const Items&) const {}
  // This follows a thread's last row.
  template <int Width, typename P>
  MOBULA_ON_THREAD void leave(const P&) const {}
  MOBULA_ON_THREAD void finish() const {}
};

template <typename S>
struct Whole : Accessor {
  template <int Width>
  using Items = Pack<std::remove_const_t<S>, Width>;

  MOBULA_ON_THREAD explicit Whole(S* data) : data(data) {}

  template <int Width, typename P>
  MOBULA_ON_THREAD Items<Width> open(const P& place) const {
    if constexpr (!std::is_const_v<S>) return {};
    return *reinterpret_cast<const Items<Width>*>(data + place.offset);
  }

  template <typename P, int Width>
  MOBULA_ON_THREAD void close(const P& place, const Items<Width>& pack) const {
    if constexpr (!std::is_const_v<S>) *reinterpret_cast<Items<Width>*>(data + place.offset) = pack;
  }

  S* data;
  static constexpr uint64_t mask = ~uint64_t{0};
};

template <typename S>
struct Repeated : Accessor {
  MOBULA_ON_THREAD Repeated(const S* data, uint64_t mask) : data(data), mask(mask) {}

  template <int Width, typename P>
  MOBULA_ON_THREAD Pack<S, Width> open(const P& place) const {
    const S* const first = data + place.offset;
    if (place.moves) return *reinterpret_cast<const Pack<S, Width>*>(first);
    Pack<S, Width> pack;
    for (S& item : pack.items) item = *first;
    return pack;
  }

  const S* data;
  uint64_t mask;
};

// The number stands in for an array that is null. It is not rounded to 16 bits, so V may be wider.
template <typename S, typename V>
struct Either : Repeated<S> {
  MOBULA_ON_THREAD Either(const S* data, uint64_t mask, V number)
      : Repeated<S>(data, mask), number(number) {}

  template <int Width, typename P>
  MOBULA_ON_THREAD Pack<V, Width> open(const P& place) const {
    const auto given = this->data ? Repeated<S>::template open<Width>(place) : Pack<S, Width>{};
    Pack<V, Width> pack;
    for (int k = 0; k < Width; ++k) pack.items[k] = this->data ? V(given.items[k]) : number;
    return pack;
  }

  V number;
};

// A CPU's threads add to several copies of the sums, but a GPU's have only one.
template <typename V>
struct Summed {
  MOBULA_ON_THREAD Summed(double* total, uint64_t mask, int64_t) : total(total), mask(mask) {}

  double* total;
  uint64_t mask;
};

// What a Summed becomes while the loop runs. A thread's rows all add to the same elements.
template <typename V, int MostWidth>
struct Summing {
  MOBULA_ON_THREAD bool allows_rows(uint64_t axis) const { return !(mask & axis); }

  template <int Width, typename P>
  MOBULA_ON_THREAD Pack<V, Width> open(const P&) const {
    return {};
  }

  template <typename P, int Width>
  MOBULA_ON_THREAD void close(const P&, const Pack<V, Width>& terms) {
    for (int k = 0; k < Width; ++k) own[k] += terms.items[k];
  }

  template <int Width, typename P>
  MOBULA_ON_THREAD void leave(const P& place) const {
    if (place.moves) {
      for (int k = 0; k < Width; ++k) sums.add_alone(place.offset + k, own[k]);
    } else {
      double sum = 0;
      for (int k = 0; k < Width; ++k) sum += own[k];
      sums.add(place.offset, sum);
    }
  }

  MOBULA_ON_THREAD void finish() const { sums.finish(); }

  gpu::BlockSums<double> sums;
  uint64_t mask;
  V own[MostWidth];
  // It moves no packs, so it counts as aligned.
  static constexpr V* data = nullptr;
};

template <int Width, typename A, int Rank>
MOBULA_ON_THREAD A started(const A& accessor, const Layout<Rank>&, gpu::Room&) {
  return accessor;
}
template <int Width, typename V, int Rank>
MOBULA_ON_THREAD Summing<V, Width> started(const Summed<V>& summed, const Layout<Rank>& layout,
                                           gpu::Room& room) {
  return {{summed.total, layout.size(summed.mask), get_num_threads(), room}, summed.mask, {}};
}

// An accessor, and a thread's place in its array.
template <typename A, typename Index>
struct Cursor {
  A array;
  Place<Index> place;
};

// Runs one pack of the first of so many rows, and of every `turns`th after it.
// Keep to one generic lambda. In nested ones, nvcc pairs a pack with the wrong accessor.
template <int Width, typename Index, typename Element, typename... Accessors>
MOBULA_ON_THREAD void go_down(Index rows, Index turns, const Element& element,
                              Cursor<Accessors, Index>... cursors) {
  const auto run = [&](auto... packs) {
    element(Width, packs.items...);
    (cursors.array.close(cursors.place, packs), ...);
  };
#pragma unroll 1
  for (;; rows -= turns) {
    run(cursors.array.template open<Width>(cursors.place)...);
    if (rows <= turns) break;
    ((cursors.place.offset += cursors.place.step), ...);
  }
  (cursors.array.template leave<Width>(cursors.place), ...);
}

// Runs so many packs of every row, from the column `first` on.
template <int Width, typename Index, int Rank, typename Element, typename... Accessors>
MOBULA_ON_THREAD void run_columns(const Layout<Rank>& layout, Index first, Index packs,
                                  const Element& element, const Accessors&... accessors) {
  if constexpr (Rank == 1) {
    parfor(packs, [&](int64_t k) {
      const Place<Index> place{first + k * Width, 0, true};
      go_down<Width, Index>(1, 1, element, Cursor<Accessors, Index>{accessors, place}...);
    });
  } else if (packs > 0) {
    // So many threads take turns at the rows of one column. The most rows for each limit the
    // rounding of its sums, and the fewest turns keep the threads about equally busy.
    constexpr Index kMostRows = 128, kFewestTurns = 8;
    const Index rows = layout.lengths[Rank - 2], length = layout.lengths[Rank - 1];
    const Index columns = layout.size(~uint64_t{0} >> 2 >> (64 - Rank)) * packs;
    const Index fitting = Index(get_num_threads()) / columns;
    Index turns = fitting > kFewestTurns ? fitting : kFewestTurns;
    turns *= (rows - 1) / (turns * kMostRows) + 1;
    if (turns > rows || !(accessors.allows_rows(uint64_t{1} << (Rank - 2)) && ...)) turns = rows;
    // Python asks for whole blocks, so the step need not take a register.
#pragma unroll 1
    for (Index k = get_thread_num(); k < columns * turns; k += gridDim.x * blockDim.x) {
      Index index[Rank] = {k};
      for (int d = Rank - 1; d > 0; --d) {
        const Index count = d == Rank - 1 ? packs : d == Rank - 2 ? turns : layout.lengths[d];
        index[d] = index[0] % count, index[0] /= count;
      }
      index[Rank - 1] = first + index[Rank - 1] * Width;
      const auto place_in = [&](uint64_t mask) -> Place<Index> {
        const bool moves = mask >> (Rank - 1) & 1, descends = mask >> (Rank - 2) & 1;
        return {layout.offset(index, mask), descends ? turns * (moves ? length : 1) : 0, moves};
      };
      go_down<Width>(rows - index[Rank - 2], turns, element,
                     Cursor<Accessors, Index>{accessors, place_in(accessors.mask)}...);
    }
  }
}

// S is the type of the result's elements.
template <typename S, int Rank, typename Element, typename... Accessors>
MOBULA_ON_THREAD void for_each_element(const Layout<Rank>& layout, const Element& element,
                                       const Accessors&... given) {
  // Python gives a call that broadcasts the rank 4 only if it has fewer than 2**31 elements.
  using Index = std::conditional_t<Rank == 4, uint32_t, int64_t>;
  constexpr int kWidth = gpu::kPackBytes / sizeof(S);
  const Index length = layout.lengths[Rank - 1];
  const auto is_aligned = [](const auto& array) {
    return !(array.mask >> (Rank - 1) & 1) || gpu::can_start_pack<kWidth>(array.data);
  };
  const auto run = [&](const auto&... accessors) {
    const bool has_packs = (Rank == 1 || length % kWidth == 0) && (is_aligned(accessors) && ...);
    const Index packed = has_packs ? length / kWidth * kWidth : 0;
    run_columns<kWidth, Index>(layout, 0, packed / kWidth, element, accessors...);
    run_columns<1, Index>(layout, packed, length - packed, element, accessors...);
    (accessors.finish(), ...);
  };
  gpu::Room room;
  run(started<kWidth>(given, layout, room)...);
}

}  // namespace mobula_ops::mobula_detail::elementwise

#undef MOBULA_ON_THREAD

#endif  // MOBULA_ELEMENTWISE_GPU_LOOP_H_
