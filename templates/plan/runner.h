// Runs a plan: a list of kernel calls, whose arrays are filled in for each item of a batch.
// mobula_ops/_kernels/native.py writes the words that this reads.
#ifndef MOBULA_PLAN_RUNNER_H_
#define MOBULA_PLAN_RUNNER_H_

#include <cstdint>
#include <vector>

namespace plan {

// A slot that takes the address of one of the plan's arrays.
struct Gap {
  int64_t slot, array;
};

// One kernel call. Its gaps follow it in memory, and then its slots.
struct Step {
  const char* (*call)(int entry, const int64_t* slots, void* result);
  int64_t entry, gap_count, slot_count;
  // What goes before the text of a failure.
  const char* label;

  const Gap* gaps() const { return reinterpret_cast<const Gap*>(this + 1); }
  const int64_t* slots() const { return reinterpret_cast<const int64_t*>(gaps() + gap_count); }
  const Step* next() const { return reinterpret_cast<const Step*>(slots() + slot_count); }
};

// The GPU and the stream, for a caller that knows them only when the plan runs.
struct Queue {
  int64_t device, stream;
};

class Runner {
 public:
  // `words` are the number of steps, and then the steps.
  explicit Runner(const int64_t* words, const Queue* queue = nullptr)
      : count_(words[0]), first_(reinterpret_cast<const Step*>(words + 1)), queue_(queue) {}

  // `address_of(item, k)` is the address of an item's array k.
  // Returns false if a step has failed. No later step or item then runs.
  template <typename AddressOf>
  bool run(int64_t item, int64_t end, AddressOf address_of) {
    for (; item < end; ++item) {
      for (position = 0, step = first_; position < count_; ++position, step = step->next()) {
        slots_.assign(step->slots(), step->slots() + step->slot_count);
        if (uses_one_thread) slots_[0] = 1;
        if (queue_) slots_[1] = queue_->device, slots_[2] = queue_->stream;
        for (const Gap* gap = step->gaps(); gap < step->gaps() + step->gap_count; ++gap) {
          slots_[gap->slot] = address_of(item, gap->array);
        }
        int64_t unused_result;
        failure = step->call(int(step->entry), slots_.data(), &unused_result);
        if (failure) return false;
      }
    }
    return true;
  }

  bool uses_one_thread = false;

  // The step that has failed, its position, and what it said.
  const Step* step = nullptr;
  int64_t position = 0;
  const char* failure = nullptr;

 private:
  int64_t count_;
  const Step* first_;
  const Queue* queue_;
  std::vector<int64_t> slots_;
};

}  // namespace plan

#endif  // MOBULA_PLAN_RUNNER_H_
