// Loads and stores for lanes. No lane whose mask is clear writes, or reads outside its array.
#ifndef MOBULA_LANES_MEMORY_H_
#define MOBULA_LANES_MEMORY_H_

#include "across.h"
#include "values.h"

namespace mobula_ops::lanes {

// An element as it is in memory. Only one of 4 or 8 bytes is the same in a lane.
template <typename T>
using Element = std::conditional_t<std::is_arithmetic_v<T> && !std::is_same_v<T, bool>, T,
                                   std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>>;

template <typename T>
constexpr bool kIsHalf = !std::is_arithmetic_v<T> && sizeof(T) == 2;

template <typename T, int... Lane>
MOBULA_INLINE Lanes<T> spread(Vector<Element<T>, kCount> narrow, Sequence<Lane...>) {
  if constexpr (std::is_same_v<T, bool>) {
    return spread<uint8_t>(narrow, Below<kCount>()) != 0;
  } else {
    MOBULA_BY_PARTS(T, typename Lanes<T>::Register{narrow[Lane]...});
  }
}

// from[0], from[1] and so on.
template <typename T>
MOBULA_INLINE Lanes<T> load_all(const T* from) {
  if constexpr (sizeof(T) < 4) {
    Vector<Element<T>, kCount> narrow;
    __builtin_memcpy(&narrow, from, sizeof narrow);
    return spread<T>(narrow, Below<kCount>());
  } else {
    MOBULA_BY_PARTS(T, *reinterpret_cast<const Unaligned<T>*>(from + part * kCount / 2));
  }
}

template <typename T>
MOBULA_INLINE void store_all(T* to, Lanes<T> x) {
  if constexpr (std::is_same_v<T, bool>) {
    store_all(reinterpret_cast<uint8_t*>(to), cast<uint8_t>(x));
  } else if constexpr (sizeof(T) < 4) {
    const auto narrow = __builtin_convertvector(x.parts[0], Vector<Element<T>, kCount>);
    __builtin_memcpy(static_cast<void*>(to), &narrow, sizeof narrow);
  } else {
    *reinterpret_cast<Unaligned<T>*>(to) = x.parts[0];
    if constexpr (sizeof(T) == 8) *reinterpret_cast<Unaligned<T>*>(to + kCount / 2) = x.parts[1];
  }
}

// array[indices], in each lane.
template <typename T>
MOBULA_INLINE Lanes<T> gather(const T* array, Lanes<int32_t> indices, Mask mask = true) {
  if constexpr (sizeof(T) >= 4) {
    using Register = typename Lanes<T>::Register;
    MOBULA_BY_PARTS(T, native::gather<Register, part>(array, indices.parts[0], mask.flags));
  } else {
    T elements[kCount] = {};
    for (const int lane : Upwards(bits(mask))) elements[lane] = array[indices[lane]];
    return load_all(elements);
  }
}

// array[indices] along with array[indices + 1], for elements of 32 bits.
template <typename T>
MOBULA_INLINE Lanes<uint64_t> gather_pairs(const T* array, Lanes<int32_t> indices,
                                           Mask mask = true) {
  MOBULA_BY_PARTS(uint64_t, native::gather<Vector<uint64_t>, part, sizeof(T)>(
                                array, indices.parts[0], mask.flags));
}

template <typename T, int Which, int... Lane>
MOBULA_INLINE Lanes<T> of_pairs(Lanes<uint64_t> pairs, Sequence<Lane...>) {
  MOBULA_BY_PARTS(
      T, shuffle<2 * Lane + Which...>(Vector<T>(pairs.parts[0]), Vector<T>(pairs.parts[1])));
}
// The first or the second of each pair.
template <typename T, int Which>
MOBULA_INLINE Lanes<T> of_pairs(Lanes<uint64_t> pairs) {
  return of_pairs<T, Which>(pairs, Below<kCount>());
}

// Of two lanes with the same index, the later wins.
template <typename T>
MOBULA_INLINE void scatter(T* array, Lanes<int32_t> indices, Lanes<T> x) {
#pragma GCC unroll 4
  for (int lane = 0; lane < kCount; ++lane) array[indices[lane]] = x[lane];
}
template <typename T>
MOBULA_INLINE void scatter(T* array, Lanes<int32_t> indices, Lanes<T> x, Mask mask) {
  for (const int lane : Upwards(bits(mask))) array[indices[lane]] = x[lane];
}

// Picks the elements that a load, which begins at `Start`, has for the result's register. The
// others stay as in `earlier`, which for load number 1 is just what load 0 gave.
template <int Step, int Before, int Load, int Start, typename V, int... K>
MOBULA_INLINE V picked_from(V earlier, V loaded, Sequence<K...>) {
  constexpr int count = sizeof...(K);
  constexpr auto source = [](int k, int at) {
    return at >= Start && at < Start + count ? count + at - Start : Load == 1 ? at % count : k;
  };
  return shuffle<source(K, K * Step + Before)...>(earlier, loaded);
}

// So many elements, which are `Step` apart, from whole loads. These begin `Before` elements before
// the first, and end `After` after the last. So all the fields of a record can have the same loads.
template <int Step, int Before, int After, int Count, int Load = Step - 1, typename T>
MOBULA_INLINE Vector<T, Count> every(const T* from) {
  constexpr int latest = Before + Step * (Count - 1) + After + 1 - Count;
  constexpr int start = Load * Count < latest ? Load * Count : latest;
  Vector<T, Count> loaded;
  __builtin_memcpy(&loaded, from - Before + start, sizeof loaded);
  if constexpr (Load == 0) {
    return loaded;
  } else {
    const auto earlier = every<Step, Before, After, Count, Load - 1>(from);
    return picked_from<Step, Before, Load, start>(earlier, loaded, Below<Count>());
  }
}

// The opposite. Each register's worth of memory gets one masked store.
template <int Step, int Store = 0, typename T, int... K>
MOBULA_INLINE void store_every(T* to, Vector<T> values, Sequence<K...> lanes) {
  constexpr int start = Store * sizeof...(K);
  constexpr unsigned flags = ((unsigned((start + K) % Step == 0) << K) | ...);
  native::store(to + start, shuffle<(start + K) / Step...>(values, values), flags);
  if constexpr (Store + 1 < Step) store_every<Step, Store + 1>(to, values, lanes);
}

template <typename T, int... K>
MOBULA_INLINE Lanes<T> reversed(Lanes<T> x, Sequence<K...>) {
  constexpr int last = Lanes<T>::kParts - 1;
  MOBULA_BY_PARTS(
      T, shuffle<int(sizeof...(K)) - 1 - K...>(x.parts[last - part], x.parts[last - part]));
}

template <typename T>
MOBULA_INLINE Lanes<T> reversed(Lanes<T> x) {
  if constexpr (std::is_same_v<T, bool>) {
    return reversed(cast<int32_t>(x)) != 0;
  } else {
    return reversed(x, Below<kCount / Lanes<T>::kParts>());
  }
}

// from[0], from[Step], from[2 * Step] and so on. `every` describes the other parameters.
template <int Step, int Before = 0, int After = 0, typename T>
MOBULA_INLINE Lanes<T> load(const T* from) {
  if constexpr (Step == 1) {
    return load_all(from);
  } else if constexpr (Step == -1) {
    return reversed(load_all(from + 1 - kCount));
  } else if constexpr (kIsHalf<T> && Step % 2 == 0 && (Before % 2 || After)) {
    // Two neighbouring fields share one word.
    const auto* words = reinterpret_cast<const uint32_t*>(from - Before % 2);
    const auto both = load<Step / 2, Before / 2, (After + Before % 2 - 1) / 2>(words);
    return reinterpret<T>(Before % 2 ? both >> 16 : both & 0xffff);
  } else if constexpr (sizeof(T) < 4) {
    return spread<T>(every<Step, Before, After, kCount>(reinterpret_cast<const Element<T>*>(from)),
                     Below<kCount>());
  } else {
    MOBULA_BY_PARTS(
        T, every<Step, Before, After, kCount / Lanes<T>::kParts>(from + part * Step * kCount / 2));
  }
}

template <int Step, typename T>
MOBULA_INLINE void store(T* to, Lanes<T> x) {
  if constexpr (Step == 1) {
    store_all(to, x);
  } else if constexpr (Step == -1) {
    store_all(to + 1 - kCount, reversed(x));
  } else if constexpr (MOBULA_VECTOR_BYTES == 64 && sizeof(T) >= 4) {
    constexpr int count = kCount / Lanes<T>::kParts;
    store_every<Step>(to, x.parts[0], Below<count>());
    if constexpr (sizeof(T) == 8) store_every<Step>(to + Step * count, x.parts[1], Below<count>());
  } else {
    for (int lane = 0; lane < kCount; ++lane) to[lane * Step] = x[lane];
  }
}

// The same, for only some lanes. The first lane's element may then be outside the array.
template <typename T>
__attribute__((noinline)) Lanes<T> load_some(const T* from, int step, Mask mask) {
  const int first = any(mask) ? lowest(bits(mask)) : 0;
  return gather(from + first * step, (numbers() - first) * step, mask);
}

template <typename T>
__attribute__((noinline)) void store_some(T* to, int step, Lanes<T> x, Mask mask) {
  scatter(to, numbers() * step, x, mask);
}

// Asks for the vector that lies a page of memory further on.
template <typename T>
MOBULA_INLINE void prefetch(const T* address) noexcept {
  for (unsigned byte = 0; byte < kCount * sizeof(T); byte += 64) {
    __builtin_prefetch(reinterpret_cast<const char*>(address) + 4096 + byte);
  }
}

// Some processors do not foresee what masked accesses will need, and then take three times as long.
MOBULA_INLINE void fetch_ahead(const void* address) noexcept {
  __builtin_prefetch(static_cast<const char*>(address) + 256);
}

template <int Step, int Before = 0, int After = 0, typename T>
MOBULA_INLINE Lanes<T> load(const T* from, Mask mask) {
  if constexpr (Step == 1 && sizeof(T) >= 4) {
    using Register = typename Lanes<T>::Register;
    fetch_ahead(from);
    MOBULA_BY_PARTS(T, native::load<Register>(from + part * kCount / 2,
                                              native::part_of<Register, part>(mask.flags)));
  } else {
    return __builtin_expect(all(mask), 1) ? load<Step, Before, After>(from)
                                          : load_some(from, Step, mask);
  }
}

template <int Step, typename T>
MOBULA_INLINE void store(T* to, Lanes<T> x, Mask mask) {
  if constexpr (Step == 1 && sizeof(T) >= 4) {
    using Register = typename Lanes<T>::Register;
    fetch_ahead(to);
    native::store(to, x.parts[0], native::part_of<Register, 0>(mask.flags));
    if constexpr (sizeof(T) == 8) {
      native::store(to + kCount / 2, x.parts[1], native::part_of<Register, 1>(mask.flags));
    }
  } else if (__builtin_expect(all(mask), 1)) {
    store<Step>(to, x);
  } else {
    store_some(to, Step, x, mask);
  }
}

// The register that begins `Start` elements into some records, with its fields up to `Field`.
template <int Start, int Field, typename T, int Count, int... K>
MOBULA_INLINE Vector<T> woven(const Lanes<T> (&fields)[Count], int part, Sequence<K...> lanes) {
  if constexpr (Field == 0) {
    return fields[0].parts[part];
  } else {
    constexpr auto source = [](int k, int at) {
      return at % Count == Field ? int(sizeof...(K)) + at / Count : Field == 1 ? at / Count : k;
    };
    return shuffle<source(K, Start + K)...>(woven<Start, Field - 1>(fields, part, lanes),
                                            fields[Field].parts[part]);
  }
}

template <typename T, int Count, int... Store>
MOBULA_INLINE void store_fields(T* to, const Lanes<T> (&fields)[Count], Sequence<Store...>) {
  constexpr int width = kCount / Lanes<T>::kParts;
  for (int part = 0; part < Lanes<T>::kParts; ++part) {
    ((*reinterpret_cast<Unaligned<T>*>(to + (part * Count + Store) * width) =
          woven<Store * width, Count - 1>(fields, part, Below<width>())),
     ...);
  }
}

template <typename T, int Count, int... Word>
MOBULA_INLINE void store_in_words(T* to, const Lanes<T> (&fields)[Count], Sequence<Word...> all) {
  const Lanes<uint32_t> words[] = {reinterpret<uint32_t>(fields[2 * Word]) |
                                   reinterpret<uint32_t>(fields[2 * Word + 1]) << 16 ...};
  store_fields(reinterpret_cast<uint32_t*>(to), words, all);
}

// Each lane stores a whole record. Its elements have 4 or 8 bytes, or are pairs of 16-bit floats.
template <typename T, int Count>
MOBULA_INLINE void store_fields(T* to, const Lanes<T> (&fields)[Count], Mask mask = true) {
  if (!__builtin_expect(all(mask), 1)) {
    for (int k = 0; k < Count; ++k) store_some(to + k, Count, fields[k], mask);
  } else if constexpr (kIsHalf<T>) {
    store_in_words(to, fields, Below<Count / 2>());
  } else {
    store_fields(to, fields, Below<Count>());
  }
}

// Whether a few registers can hold all that a gather needs, so that it becomes a permutation.
template <typename T>
constexpr bool kCanPermute = sizeof(T) == 4 && kCount > 4;
constexpr int kWindow = 4 * kCount;

// from[places], where no place is above `last`, and that is below kWindow.
template <typename T>
MOBULA_INLINE Lanes<T> from_window(const T* from, Lanes<uint32_t> places, int last) {
  const auto from_two = [&](int offset) __attribute__((always_inline)) {
    const auto loaded = [&](int start) __attribute__((always_inline)) {
      return native::load<Vector<T>>(from + start, first(last + 1 - start).flags);
    };
    MOBULA_BY_PARTS(T, native::permuted(loaded(offset), loaded(offset + kCount), places.parts[0]));
  };
  fetch_ahead(from), fetch_ahead(from + kCount);
  const Lanes<T> near = from_two(0);
  return last < 2 * kCount ? near : select(places < 2 * kCount, near, from_two(2 * kCount));
}

// The same for a whole array. With no masked load, the compiler can keep that in registers.
template <int Length, typename T>
MOBULA_INLINE Lanes<T> from_array(const T* array, Lanes<uint32_t> places) {
  Vector<T> loaded[kWindow / kCount] = {};
  __builtin_memcpy(loaded, array, Length * sizeof(T));
  const auto from_two = [&](int k) __attribute__((always_inline)) {
    MOBULA_BY_PARTS(T, native::permuted(loaded[k], loaded[k + 1], places.parts[0]));
  };
  return Length <= 2 * kCount ? from_two(0) : select(places < 2 * kCount, from_two(0), from_two(2));
}

// The indices first, first + step, first + 2 * step and so on. They may wrap round.
MOBULA_INLINE Lanes<int32_t> spaced(uint32_t first, uint32_t step) {
  return numbers() * int32_t(step) + int32_t(first);
}

// These two take such indices, and are quick for a small step.
template <typename T>
MOBULA_INLINE Lanes<T> load_spaced(const T* array, uint32_t first, uint32_t step,
                                   Mask mask = true) {
  if constexpr (kCanPermute<T>) {
    if (step <= kWindow / kCount && all(mask)) {
      return from_window(array + first, cast<uint32_t>(spaced(0, step)), step * (kCount - 1));
    }
  }
  return gather(array, spaced(first, step), mask);
}

// Inlining each of its cases would take long to compile.
template <typename T>
__attribute__((noinline)) void store_spaced(T* array, uint32_t first, uint32_t step, Lanes<T> x,
                                            Mask mask = true) {
  if (all(mask)) {
    if (step == 3) return store<3>(array + first, x);
    if (step == 2) return store<2>(array + first, x);
    if (step == 4) return store<4>(array + first, x);
    if (step == 1) return store<1>(array + first, x);
  }
  scatter(array, spaced(first, step), x, mask);
}

// This is quick if the indices are close together, and quickest if they rise.
template <typename Array>
MOBULA_INLINE auto gather_rising(const Array& array, Lanes<int32_t> indices, Mask mask = true) {
  using T = std::remove_cv_t<std::remove_reference_t<decltype(*array)>>;
  constexpr int length = std::extent_v<Array>;
  if constexpr (kCanPermute<T> && length > 0 && length <= kWindow) {
    return from_array<length>(array, cast<uint32_t>(indices));
  } else if constexpr (kCanPermute<T>) {
    constexpr uint32_t ends = 1 | 1 << (kCount - 1);
    int32_t least = indices[0];
    Lanes<uint32_t> places = cast<uint32_t>(indices - least);
    uint32_t last = places[kCount - 1];
    if ((bits(mask) & ends) != ends || any(mask & (places > last)) || last > INT32_MAX) {
      least = smallest_of(select(mask, indices, INT32_MAX));
      places = cast<uint32_t>(indices - least);
      last = any(mask) ? largest_of(select(mask, places, 0)) : kWindow;
    }
    if (last < kWindow) return from_window(array + least, places, int(last));
  }
  return gather(array, indices, mask);
}

template <typename T>
__attribute__((noinline)) void add_in_turn(T* array, Lanes<int32_t> indices, Lanes<T> x,
                                           Mask mask) {
  for (const int lane : Upwards(bits(mask))) array[indices[lane]] += x[lane];
}

MOBULA_INLINE bool are_consecutive(Lanes<int32_t> indices, Mask mask) {
  return __builtin_expect(!any(mask & (indices != numbers() + indices[0])), 1);
}

// These are for indices that are mostly consecutive.
template <typename T>
MOBULA_INLINE Lanes<T> gather_near(const T* array, Lanes<int32_t> indices, Mask mask = true) {
  if (are_consecutive(indices, mask)) return load<1>(array + indices[0], mask);
  return gather(array, indices, mask);
}

template <typename T>
MOBULA_INLINE void scatter_near(T* array, Lanes<int32_t> indices, Lanes<T> x, Mask mask = true) {
  if (are_consecutive(indices, mask)) return store<1>(array + indices[0], x, mask);
  scatter(array, indices, x, mask);
}

template <typename T>
MOBULA_INLINE void add_near(T* array, Lanes<int32_t> indices, Lanes<T> x, Mask mask = true) {
  T* const first = array + indices[0];
  if (are_consecutive(indices, mask)) return store<1>(first, load<1>(first, mask) + x, mask);
  add_in_turn(array, indices, x, mask);
}

// A local array of which each lane has its own. Going through all of a short one is quicker than
// going through the lanes, and lets it stay in registers.
template <typename T, int Length>
constexpr bool kIsSearched = Length <= 16 || sizeof(T) < 4;

template <typename T, int Length>
MOBULA_INLINE Lanes<T> gather(Lanes<T> (&array)[Length], Lanes<int32_t> indices, Mask mask = true) {
  if constexpr (kIsSearched<T, Length>) {
    Lanes<T> x = array[0];
    for (int k = 1; k < Length; ++k) x = select(indices == k, array[k], x);
    return x;
  } else {
    return gather(reinterpret_cast<const T*>(array), indices * kCount + numbers(), mask);
  }
}

template <typename T, int Length>
MOBULA_INLINE void scatter(Lanes<T> (&array)[Length], Lanes<int32_t> indices, Lanes<T> x,
                           Mask mask = true) {
  if constexpr (kIsSearched<T, Length>) {
    for (int k = 0; k < Length; ++k) array[k] = select(mask & (indices == k), x, array[k]);
  } else {
    scatter(reinterpret_cast<T*>(array), indices * kCount + numbers(), x, mask);
  }
}

// The same for one on the heap. It may be too long for a gather's 32-bit offsets.
template <typename T>
__attribute__((noinline)) Lanes<T> gather(Lanes<T>* const& array, Lanes<int32_t> indices,
                                          Mask mask = true) {
  Lanes<T> x{};
  for (const int lane : Upwards(bits(mask))) x = select(numbers() == lane, array[indices[lane]], x);
  return x;
}

template <typename T>
__attribute__((noinline)) void scatter(Lanes<T>* const& array, Lanes<int32_t> indices, Lanes<T> x,
                                       Mask mask = true) {
  for (const int lane : Upwards(bits(mask))) {
    array[indices[lane]] = select(numbers() == lane, x, array[indices[lane]]);
  }
}

}  // namespace mobula_ops::lanes

#endif  // MOBULA_LANES_MEMORY_H_
