// A group in debug mode. It computes what lanes.h does, in the same order, and tells debug/watch.h
// which member is at work, so that a fault which only a GPU would show is found on a CPU.
#ifndef MOBULA_GROUP_WATCHED_H_
#define MOBULA_GROUP_WATCHED_H_

#include <cstdint>
#include <type_traits>

#include "../debug/watch.h"
#include "lanes.h"

namespace mobula_ops::mobula_detail {

namespace debug {

// Marks the body of parfor_group, for as long as it lives.
class GroupScope {
 public:
  MOBULA_UNINSTRUMENTED GroupScope() : outer_(self().group_state) {
    if (outer_ == kOutsideGroup) self().group_state = kBetweenCalls;
  }
  MOBULA_UNINSTRUMENTED ~GroupScope() { self().group_state = outer_; }

 private:
  GroupState outer_;
};

// Marks one call of the function that a group call was given, for as long as it lives.
class MemberScope {
 public:
  MOBULA_UNINSTRUMENTED MemberScope(GroupState state, int64_t member, const void* frame) {
    record_pending_write();
    self().group_state = state, self().member = member;
    self().locals_from = reinterpret_cast<uintptr_t>(frame);
  }
  MOBULA_UNINSTRUMENTED ~MemberScope() {
    record_pending_write();
    self().group_state = kBetweenCalls, self().locals_from = self().locals_to;
  }
};

MOBULA_UNINSTRUMENTED inline void begin_group_call() {
  ++self().group_calls;
  if (self().watch && self().group_state > kBetweenCalls)
    report(kNestedGroupCall, nullptr, 0, kNone);
}

}  // namespace debug

class Members {
 public:
  template <typename Group, typename Index, typename Body>
  static void for_each_group(int64_t n, Body& body, const char* file, int line) {
    auto watched = [&](Index i, Group group) {
      const debug::GroupScope scope;
      body(i, group);
    };
    Lanes::for_each_group<Group, Index>(n, watched, file, line);
  }

  template <typename Index, typename F>
  void each(Index n, F& f) const {
    auto member = begin_call(f, debug::kInWritingCall);
    Lanes().each(n, member);
  }

  template <typename Index, typename F, typename Op, typename T>
  T fold(Index n, F& f, Op op, T identity) const {
    auto member = begin_call(f, debug::kInReadingCall);
    return Lanes().fold(n, member, op, identity);
  }

  template <typename Index, typename F, typename Op, typename T>
  T reduce(Index n, F& f, Op op, T init) const {
    auto member = begin_call(f, debug::kInReadingCall);
    return Lanes().reduce(n, member, op, init);
  }

  template <typename Index, typename F, typename Op, typename T, typename Store>
  void scan(Index n, F& f, Op op, T init, Store& store) const {
    auto member = begin_call(f, debug::kInWritingCall);
    Member<Store> storing{store, debug::kInWritingCall};
    Lanes().scan(n, member, op, init, storing);
  }

  template <typename F>
  auto once(F& f) const {
    auto without_index = [&](int) { return f(); };
    return begin_call(without_index, debug::kInWritingCall)(0);
  }

 private:
  // Calls a function as the member that has index j.
  template <typename F>
  struct Member {
    F& f;
    debug::GroupState state;

    // Everything on the stack above this frame belongs to the code around the group call.
    template <typename Index, typename... Rest>
    __attribute__((noinline)) auto operator()(Index j, Rest... rest) const {
      if constexpr (std::is_void_v<decltype(f(j, rest...))>) {
        const debug::MemberScope scope(state, j, __builtin_frame_address(0));
        f(j, rest...);
      } else {
        // The result is returned through the caller's frame, so that must wait for the scope's end.
        const void* const frame = __builtin_frame_address(0);
        const auto result = [&] {
          const debug::MemberScope scope(state, j, frame);
          return f(j, rest...);
        }();
        __asm__ volatile("" : : "r"(&result) : "memory");  // This keeps the copy.
        return decltype(result)(result);
      }
    }
  };

  template <typename F>
  static Member<F> begin_call(F& f, debug::GroupState state) {
    debug::begin_group_call();
    return {f, state};
  }
};

}  // namespace mobula_ops::mobula_detail

#endif  // MOBULA_GROUP_WATCHED_H_
