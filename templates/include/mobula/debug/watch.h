// Debug mode's bounds checker and race detector. For one call, it records which iteration has
// accessed each element of each array.
//
// A debug build has a call to a thread-sanitiser hook before every memory access, and hooks.h
// forwards those calls here. So nothing in this file may be instrumented, or call instrumented
// code.
#ifndef MOBULA_DEBUG_WATCH_H_
#define MOBULA_DEBUG_WATCH_H_

#include <cstdint>

#include "../per_thread.h"

#if defined(__clang__) && __clang_major__ >= 14
#define MOBULA_UNINSTRUMENTED __attribute__((disable_sanitizer_instrumentation, noinline))
#else
#define MOBULA_UNINSTRUMENTED __attribute__((no_sanitize("thread"), noinline))
#endif

// Called when a fault is found, so that a debugger can break on it.
extern "C" MOBULA_UNINSTRUMENTED __attribute__((used)) inline void mobula_fault() { __asm__(""); }

namespace mobula_ops::mobula_detail::debug {

// Declared here because <csetjmp> would take names from every source.
extern "C" int mobula_set_jump(void*) __asm__("_setjmp") __attribute__((returns_twice));
extern "C" [[noreturn]] void mobula_jump(void*, int) __asm__("_longjmp");

// mobula_ops/_debug/watch.py has the same numbers and layouts.
enum Action : int64_t { kNone, kRead, kWrite, kAtomic };
enum Kind : int64_t {
  kNoFault,
  kOutside,
  kNull,
  kConstant,
  kRace,
  // These break the rules for groups.
  kMemberRace,
  kWriteByAllMembers,
  kWriteToLocal,
  kNestedGroupCall,
  kThreadNumberInGroup,
};

// The copy of an array that the kernel works on. It occupies [begin, end), and the rest of [low,
// high) is an unused margin.
struct Region {
  uintptr_t low, begin, end, high;
  uint64_t element_size;
  // One Cell for each element, or null if the array is const. The first list records the accesses
  // of iterations, and the second those of the members within one group call.
  struct Cell *cells, *member_cells;
};

struct Fault {
  Kind kind;
  int64_t region, offset;
  // The faulting access and, for a race, the earlier access. The iteration is -1 outside parfor.
  // In a race between members, `other_iteration` is the other member's index.
  int64_t action, iteration, member, other_action, other_iteration;
};

// What Python passes in for one call, and the first fault that the call has found.
struct Watch {
  Region* regions;
  int64_t count;
  // True if the source has its own locks or threads. We cannot see how those order its accesses, so
  // races are not checked.
  int64_t synchronises;
  // True if the source has atomic operations other than atomic_add.
  int64_t has_own_atomics;
  // How many kernels a host function has started with KERNEL_RUN.
  int64_t kernels_started;
  Fault fault;
};

struct Access {
  int64_t iteration : 48;
  uint64_t thread : 14, action : 2;
  // `epoch` counts the barriers passed so far. `owner` is the thread that would run this iteration
  // in the largest team that the kernel allows, which lets one real thread find races.
  uint32_t epoch, owner;
};

// The recorded accesses to one element, and the value that was last written to it.
struct Cell {
  Access writer, readers[2];
  uint64_t value;
  bool is_locked;
};
static_assert(sizeof(Cell) == 64);

constexpr uint32_t kNoOwner = ~0u;
// The distance between the first epochs of two kernels that one host function starts. It is odd and
// large, so that their epochs do not meet when the count wraps round.
constexpr uint32_t kEpochsPerKernel = 2654435761u;

// Where a thread is: outside parfor_group, in its body, or in the function of a group call.
enum GroupState { kOutsideGroup, kBetweenCalls, kInReadingCall, kInWritingCall };

// What one thread of the call is doing.
struct Thread {
  Watch* watch;
  int id;
  uint64_t most_threads;
  int64_t iteration;
  uint32_t epoch, owner;
  // Set once the thread calls get_thread_num(). It may then be using per-thread storage, which its
  // iterations can share without a race.
  bool knows_thread_num;
  GroupState group_state;
  // The number of group calls so far, and the index that the latest one's function was given.
  uint32_t group_calls;
  int64_t member;
  // While such a function runs, this part of the stack holds the variables that it may capture.
  uintptr_t locals_from, locals_to;
  // The pending write. A hook runs before its store, so the write is recorded later, when the
  // stored value can be read.
  Region* written;
  uintptr_t written_from, written_to;
  alignas(16) char jump_buffer[512];
};
inline __attribute__((always_inline)) Thread& self() { return per_thread<Thread>(); }

MOBULA_UNINSTRUMENTED inline void report(Kind kind, const Region* region, uintptr_t address,
                                         Action action, const Access* other = nullptr) {
  Fault& fault = self().watch->fault;
  int64_t expected = kNoFault;
  if (!__atomic_compare_exchange_n(reinterpret_cast<int64_t*>(&fault.kind), &expected, kind, false,
                                   __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    return;
  }
  fault.region = region ? region - self().watch->regions : -1;
  fault.offset = region ? address - region->begin : address;
  fault.action = action, fault.iteration = self().iteration, fault.member = self().member;
  if (other) fault.other_action = other->action, fault.other_iteration = other->iteration;
  mobula_fault();
}

// Races are looked for among parfor's iterations, and among the members within one group call.
enum Rivals { kIterations, kMembers };

// Whether, for some thread count, `other` could run at the same time as this thread's next access.
MOBULA_UNINSTRUMENTED inline bool is_concurrent(const Access& other, Rivals rivals) {
  if (rivals == kMembers) {
    return other.action != kNone && other.epoch == self().group_calls &&
           int(other.thread) == self().id && other.iteration != self().member;
  }
  if (other.action == kNone || other.epoch != self().epoch) return false;
  if (int(other.thread) != self().id) return true;
  return !self().knows_thread_num && other.owner != self().owner && other.owner != kNoOwner &&
         self().owner != kNoOwner;
}

MOBULA_UNINSTRUMENTED inline void stamp(Access& entry, Action action, Rivals rivals) {
  entry.thread = self().id, entry.action = action, entry.owner = self().owner;
  entry.iteration = rivals == kMembers ? self().member : self().iteration;
  entry.epoch = rivals == kMembers ? self().group_calls : self().epoch;
}

// Whether a write or atomic update races with a concurrent plain read. An atomic update does not if
// the source has its own atomics, because a compare-and-swap loop starts with a plain read.
MOBULA_UNINSTRUMENTED inline bool conflicts_with_reads(Action action) {
  return action == kWrite || !self().watch->has_own_atomics;
}

// Records an access in `cell`. Returns the earlier access that it races with, or null.
MOBULA_UNINSTRUMENTED inline const Access* record_in_cell(Cell& cell, Action action, uint64_t value,
                                                          Rivals rivals) {
  const bool has_concurrent_writer = is_concurrent(cell.writer, rivals);
  if (action == kRead) {
    if (has_concurrent_writer && conflicts_with_reads(Action(cell.writer.action)))
      return &cell.writer;
    // Keeping two readers is enough. If they are concurrent with each other, any later writer is
    // concurrent with at least one of them.
    const bool is_second = is_concurrent(cell.readers[0], rivals);
    stamp(cell.readers[is_second], kRead, rivals);
    return nullptr;
  }
  const bool is_harmless =
      cell.writer.action == action && (action == kAtomic || cell.value == value);
  if (has_concurrent_writer && !is_harmless) return &cell.writer;
  for (int k = 0; k < 2 && conflicts_with_reads(action); ++k) {
    if (is_concurrent(cell.readers[k], rivals)) return &cell.readers[k];
  }
  stamp(cell.writer, action, rivals);
  cell.value = value;
  return nullptr;
}

MOBULA_UNINSTRUMENTED inline void record(Region& region, uintptr_t from, uintptr_t to,
                                         Action action) {
  const uint64_t size = region.element_size;
  for (uint64_t k = (from - region.begin) / size; region.begin + k * size < to; ++k) {
    const auto* const bytes = reinterpret_cast<const volatile uint8_t*>(region.begin + k * size);
    uint64_t value = 0;
    for (uint64_t b = 0; b < size && action == kWrite; ++b) value = value << 8 | bytes[b];
    Cell& cell = region.cells[k];
    while (__atomic_test_and_set(&cell.is_locked, __ATOMIC_ACQUIRE)) {
    }
    if (const Access* other = record_in_cell(cell, action, value, kIterations)) {
      report(kRace, &region, region.begin + k * size, action, other);
    }
    if (self().group_state > kBetweenCalls) {
      if (const Access* other = record_in_cell(region.member_cells[k], action, value, kMembers)) {
        report(kMemberRace, &region, region.begin + k * size, action, other);
      }
    }
    __atomic_clear(&cell.is_locked, __ATOMIC_RELEASE);
  }
}

MOBULA_UNINSTRUMENTED inline void record_pending_write() {
  if (self().written) record(*self().written, self().written_from, self().written_to, kWrite);
  self().written = nullptr;
}

// Checks one memory access. The compiler assumes that hooks do not throw, so an invalid access is
// stopped with longjmp and not with an exception.
MOBULA_UNINSTRUMENTED inline void access(const volatile void* place, uint64_t size, Action action) {
  Watch* const watch = self().watch;
  if (watch == nullptr || size == 0) return;
  const uintptr_t from = reinterpret_cast<uintptr_t>(place), to = from + size;
  // An address within 64 KiB of zero, on either side, counts as a null pointer.
  if (from + (1 << 16) < (1 << 17)) {
    report(kNull, nullptr, from, action);
    mobula_jump(self().jump_buffer, 1);
  }
  if (action != kRead && self().locals_from <= from && from < self().locals_to) {
    report(kWriteToLocal, nullptr, from, action);
  }
  for (Region* region = watch->regions; region < watch->regions + watch->count; ++region) {
    if (from < region->low || from >= region->high) continue;
    if (from < region->begin || to > region->end || to < from) {
      report(kOutside, region, from < region->begin || from > region->end ? from : region->end,
             action);
      // If the source has locks, a jump could leave one held. So an access that stays inside the
      // margin is allowed to happen, where it does no harm.
      const bool is_near = to > from && from > region->low + 4096 && to + 4096 < region->high;
      if (!(watch->synchronises && is_near)) mobula_jump(self().jump_buffer, 1);
    } else if (region->cells == nullptr) {
      if (action != kRead) report(kConstant, region, from, action);
    } else if (action != kRead &&
               (self().group_state == kBetweenCalls || self().group_state == kInReadingCall)) {
      report(kWriteByAllMembers, region, from, action);
    } else if (watch->synchronises ||
               (self().most_threads < 2 && self().group_state == kOutsideGroup)) {
    } else if (action == kWrite) {
      record_pending_write();
      self().written = region, self().written_from = from, self().written_to = to;
    } else {
      record(*region, from, to, action);
    }
    return;
  }
}

// parfor calls this before each iteration, and with -1 after the last.
MOBULA_UNINSTRUMENTED inline void begin_iteration(int64_t iteration, int64_t count) {
  record_pending_write();
  self().iteration = iteration;
  if (iteration < 0 || self().watch == nullptr) {
    self().owner = kNoOwner;
    return;
  }
  // The inverse of get_parfor_range.
  const uint64_t share = count / self().most_threads, spare = count % self().most_threads;
  const uint64_t longer = spare * (share + 1), i = iteration;
  self().owner = i < longer ? i / (share + 1) : spare + (i - longer) / share;
}

MOBULA_UNINSTRUMENTED inline void pass_barrier() {
  record_pending_write();
  ++self().epoch;
}

MOBULA_UNINSTRUMENTED inline void note_thread_num_call() {
  self().knows_thread_num = true;
  if (self().watch && self().group_state != kOutsideGroup) {
    report(kThreadNumberInGroup, nullptr, 0, kNone);
  }
}

// `frame` is the top of the stack that the kernel will use.
MOBULA_UNINSTRUMENTED inline void* begin_thread(Watch* watch, int id, uint64_t most_threads,
                                                const void* frame) {
  self().group_state = kOutsideGroup;
  self().locals_from = self().locals_to = reinterpret_cast<uintptr_t>(frame);
  self().watch = watch, self().id = id, self().most_threads = most_threads;
  self().iteration = -1, self().owner = kNoOwner;
  self().epoch = watch ? uint32_t(watch->kernels_started) * kEpochsPerKernel : 0;
  self().knows_thread_num = false, self().written = nullptr;
  return self().jump_buffer;
}

// Sets aside the state of a host function's thread while that thread takes part in a kernel. The
// kernel's start and its end both count as barriers.
class Interruption {
 public:
  MOBULA_UNINSTRUMENTED Interruption() {
    record_pending_write();
    copy(&host_, &self());
    if (self().watch) ++self().watch->kernels_started;
  }
  MOBULA_UNINSTRUMENTED ~Interruption() { copy(&self(), &host_); }

 private:
  // An assignment might call memcpy, which is watched.
  MOBULA_UNINSTRUMENTED static void copy(Thread* to, const Thread* from) {
    const auto* const bytes = reinterpret_cast<const volatile char*>(from);
    for (uint64_t k = 0; k < sizeof(Thread); ++k)
      reinterpret_cast<volatile char*>(to)[k] = bytes[k];
  }

  Thread host_;
};

struct Stopped {};

// Runs one thread's part of a call. A fault is left in `watch`, and Python writes the message.
template <typename Body>
void run_watched(Watch* watch, int id, uint64_t most_threads, const Body& body) {
  struct End {
    MOBULA_UNINSTRUMENTED ~End() { record_pending_write(), self().watch = nullptr; }
  } end;
  void* const jump_buffer = begin_thread(watch, id, most_threads, __builtin_frame_address(0));
  if (mobula_set_jump(jump_buffer) != 0) throw Stopped{};
  body();
}

}  // namespace mobula_ops::mobula_detail::debug

#endif  // MOBULA_DEBUG_WATCH_H_
