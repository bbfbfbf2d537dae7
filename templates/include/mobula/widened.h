// mobula_Widened gives a call float32 copies of its narrower arrays, and afterwards rounds what has
// changed into those arrays. Arrays that overlap get copies that overlap in the same way.
#ifndef MOBULA_WIDENED_H_
#define MOBULA_WIDENED_H_

#include <cstdint>
#include <type_traits>

#include "base.h"
#include "call.h"
#include "narrow_floats.h"
#include "parallel.h"
#include "view.h"

namespace mobula_ops::mobula_detail {

// One array and its copy. Calling this is a kernel that converts the one into the other.
struct WideCopy {
  void* narrow;
  int64_t size;
  // The position of its type among those that operator() lists, and that type's size.
  int format, item_bytes;
  bool is_written, is_going_back;
  float* wide;
  // What a written array held before the call. Another argument may write to the same memory.
  void* before;

  template <typename T>
  static constexpr int kFormatOf = std::is_same_v<T, half>            ? 0
                                   : std::is_same_v<T, bfloat16>      ? 1
                                   : std::is_same_v<T, float8_e4m3fn> ? 2
                                                                      : 3;

  template <typename T, typename Word = std::conditional_t<sizeof(T) == 2, uint16_t, uint8_t>>
  MOBULA_INLINE void convert() const {
    Word* __restrict__ const array = static_cast<Word*>(narrow), * __restrict__ const old =
                                                                     static_cast<Word*>(before);
    float* __restrict__ const copy = wide;
    if (is_going_back) {
      parfor(size, [=](int64_t k) {
        const T rounded = T(copy[k]);
        Word bits;
        __builtin_memcpy(&bits, &rounded, sizeof bits);
        array[k] = bits == old[k] ? array[k] : bits;
      });
      return;
    }
    parfor(size, [=](int64_t k) {
      T value;
      __builtin_memcpy(static_cast<void*>(&value), array + k, sizeof value);
      copy[k] = float(value);
    });
    parfor(is_written ? size : 0, [=](int64_t k) { old[k] = array[k]; });
  }

  MOBULA_DEVICE void operator()() const {
    if (format == kFormatOf<half>) convert<half>();
    if (format == kFormatOf<bfloat16>) convert<bfloat16>();
    if (format == kFormatOf<float8_e4m3fn>) convert<float8_e4m3fn>();
    if (format == kFormatOf<float8_e5m2>) convert<float8_e5m2>();
  }
};

// The wrapper adds each of at most `Most` arrays, starts, calls its kernel, and finishes.
template <int Most>
class mobula_Widened {
 public:
  explicit mobula_Widened(const Call& call) : call_(call) {}
  mobula_Widened(const mobula_Widened&) = delete;
  ~mobula_Widened() { release(); }

  template <typename T>
  void mobula_add(T* array, int64_t size) {
    if (array == nullptr || size == 0) return;
    int k = count_++;
    for (; k > 0 && uintptr_t(copies_[k - 1].narrow) > uintptr_t(array); --k) {
      copies_[k] = copies_[k - 1];
    }
    [[maybe_unused]] constexpr int format = WideCopy::kFormatOf<std::remove_const_t<T>>;
    copies_[k] = {(void*)array,        size,  format,  sizeof(T),
                  !std::is_const_v<T>, false, nullptr, nullptr};
  }
  template <typename T, int N>
  void mobula_add(const View<T, N>& view) {
    mobula_add(view.data(), view.size());
  }

  void mobula_start() {
    // The arrays are in the order of their addresses. Each is laid out after those before it.
    int64_t starts[Most], floats = 0, kept = 0;
    for (int k = 0; k < count_; ++k) {
      starts[k] = (floats + kAlignment - 1) / kAlignment * kAlignment;
      for (int j = 0; j < k; ++j) {
        const int64_t distance =
            (uintptr_t(copies_[k].narrow) - uintptr_t(copies_[j].narrow)) / copies_[j].item_bytes;
        if (distance < copies_[j].size) starts[k] = starts[j] + distance;
      }
      if (floats < starts[k] + copies_[k].size) floats = starts[k] + copies_[k].size;
      kept += copies_[k].is_written ? copies_[k].size : 0;
    }
    if (count_ == 0) return;
    allocate(4 * floats + 2 * kept);
    uint16_t* before = reinterpret_cast<uint16_t*>(static_cast<float*>(memory_) + floats);
    for (int k = 0; k < count_; ++k) {
      copies_[k].wide = static_cast<float*>(memory_) + starts[k], copies_[k].before = before;
      before += copies_[k].is_written ? copies_[k].size : 0;
      run(copies_[k]);
    }
  }

  template <typename T, typename Wide = std::conditional_t<std::is_const_v<T>, const float, float>>
  Wide* mobula_copy_of(T* array) const {
    for (int k = 0; k < count_; ++k) {
      if (uintptr_t(copies_[k].narrow) == uintptr_t(array)) return copies_[k].wide;
    }
    return nullptr;
  }
  template <typename T, int N>
  auto mobula_copy_of(const View<T, N>& view) const {
    int64_t shape[N + 1];
    for (int d = 0; d < N; ++d) shape[d] = view.shape(d);
    auto* const copy = mobula_copy_of(view.data());
    return View<std::remove_reference_t<decltype(*copy)>, N>(copy, shape);
  }

  void mobula_finish() {
    for (int k = 0; k < count_; ++k) {
      copies_[k].is_going_back = true;
      if (copies_[k].is_written) run(copies_[k]);
    }
  }

 private:
  static constexpr int64_t kAlignment = 16;

  const Call& call_;
  WideCopy copies_[Most];
  int count_ = 0;
  void* memory_ = nullptr;

#if MOBULA_FOR_GPU
  gpu::StreamMemory owner_{call_.device_, call_.mobula_stream};

  void allocate(size_t bytes) { memory_ = owner_.allocate(bytes); }
  void release() {}
  void run(const WideCopy& copy) const {
    call_.mobula_launch(copy.size, gpu::Needs{}, gpu::kernel_run<WideCopy>, copy);
  }
#else
  void allocate(size_t bytes) {
    memory_ = __builtin_malloc(bytes);
    if (!memory_) throw Failure("there is no memory for float32 copies of its arrays.");
  }
  void release() { __builtin_free(memory_); }
  void run(const WideCopy& copy) const { call_.mobula_launch(copy.size, copy, 4.0 * copy.size); }
#endif
};

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_WIDENED_H_
