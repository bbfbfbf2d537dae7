// Defines the functions that -fsanitize=thread makes a program call. They replace the sanitiser's
// runtime library, which cannot be loaded into a running Python, and which tracks threads but not
// parfor iterations.
#ifndef MOBULA_DEBUG_HOOKS_H_
#define MOBULA_DEBUG_HOOKS_H_

#include <cstddef>
#include <cstdint>

#include "watch.h"

// Each hook gets its symbol from an asm label, because compilers predeclare these names with types
// that differ from one compiler to the next.
#define MOBULA_HOOK(result, name, ...)                                                       \
  MOBULA_UNINSTRUMENTED __attribute__((used)) result hook##name(__VA_ARGS__) __asm__(#name); \
  result hook##name(__VA_ARGS__)

namespace mobula_ops::mobula_detail::debug {

MOBULA_HOOK(void, __tsan_init) {}
MOBULA_HOOK(void, __tsan_func_entry) {}
MOBULA_HOOK(void, __tsan_func_exit) {}
MOBULA_HOOK(void, __tsan_vptr_read) {}
MOBULA_HOOK(void, __tsan_vptr_update) {}
MOBULA_HOOK(void, __tsan_ignore_thread_begin) {}
MOBULA_HOOK(void, __tsan_ignore_thread_end) {}
MOBULA_HOOK(void, __tsan_atomic_signal_fence) {}
MOBULA_HOOK(void, __tsan_atomic_thread_fence) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
MOBULA_HOOK(void, __tsan_read_range, void* place, size_t size) { access(place, size, kRead); }
MOBULA_HOOK(void, __tsan_write_range, void* place, size_t size) { access(place, size, kWrite); }

#define MOBULA_PLAIN_HOOKS(size)                                                              \
  MOBULA_HOOK(void, __tsan_read##size, void* place) { access(place, size, kRead); }           \
  MOBULA_HOOK(void, __tsan_write##size, void* place) { access(place, size, kWrite); }         \
  MOBULA_HOOK(void, __tsan_unaligned_read##size, void* place) { access(place, size, kRead); } \
  MOBULA_HOOK(void, __tsan_unaligned_write##size, void* place) { access(place, size, kWrite); }
MOBULA_PLAIN_HOOKS(1)
MOBULA_PLAIN_HOOKS(2)
MOBULA_PLAIN_HOOKS(4)
MOBULA_PLAIN_HOOKS(8)
MOBULA_PLAIN_HOOKS(16)
#undef MOBULA_PLAIN_HOOKS

#define MOBULA_UPDATE_HOOK(bits, name, builtin)                                    \
  MOBULA_HOOK(uint##bits##_t, __tsan_atomic##bits##_##name, uint##bits##_t* place, \
              uint##bits##_t value) {                                              \
    access(place, bits / 8, kAtomic);                                              \
    return builtin(place, value, __ATOMIC_SEQ_CST);                                \
  }
#define MOBULA_SWAP_HOOK(bits, strength)                                                      \
  MOBULA_HOOK(bool, __tsan_atomic##bits##_compare_exchange_##strength, uint##bits##_t* place, \
              uint##bits##_t* seen, uint##bits##_t value) {                                   \
    access(place, bits / 8, kAtomic);                                                         \
    return __atomic_compare_exchange_n(place, seen, value, false, __ATOMIC_SEQ_CST,           \
                                       __ATOMIC_SEQ_CST);                                     \
  }
#define MOBULA_ATOMIC_HOOKS(bits)                                                                \
  MOBULA_HOOK(uint##bits##_t, __tsan_atomic##bits##_load, uint##bits##_t* place) {               \
    access(place, bits / 8, self().watch && self().watch->has_own_atomics ? kRead : kAtomic);    \
    return __atomic_load_n(place, __ATOMIC_SEQ_CST);                                             \
  }                                                                                              \
  MOBULA_HOOK(uint##bits##_t, __tsan_atomic##bits##_compare_exchange_val, uint##bits##_t* place, \
              uint##bits##_t seen, uint##bits##_t value) {                                       \
    access(place, bits / 8, kAtomic);                                                            \
    return __sync_val_compare_and_swap(place, seen, value);                                      \
  }                                                                                              \
  MOBULA_SWAP_HOOK(bits, weak)                                                                   \
  MOBULA_SWAP_HOOK(bits, strong)                                                                 \
  MOBULA_UPDATE_HOOK(bits, store, __atomic_exchange_n)                                           \
  MOBULA_UPDATE_HOOK(bits, exchange, __atomic_exchange_n)                                        \
  MOBULA_UPDATE_HOOK(bits, fetch_add, __atomic_fetch_add)                                        \
  MOBULA_UPDATE_HOOK(bits, fetch_sub, __atomic_fetch_sub)                                        \
  MOBULA_UPDATE_HOOK(bits, fetch_and, __atomic_fetch_and)                                        \
  MOBULA_UPDATE_HOOK(bits, fetch_or, __atomic_fetch_or)                                          \
  MOBULA_UPDATE_HOOK(bits, fetch_xor, __atomic_fetch_xor)                                        \
  MOBULA_UPDATE_HOOK(bits, fetch_nand, __atomic_fetch_nand)
MOBULA_ATOMIC_HOOKS(8)
MOBULA_ATOMIC_HOOKS(16)
MOBULA_ATOMIC_HOOKS(32)
MOBULA_ATOMIC_HOOKS(64)
#undef MOBULA_ATOMIC_HOOKS
#undef MOBULA_SWAP_HOOK
#undef MOBULA_UPDATE_HOOK

// The linker's --wrap sends calls of memcpy, memmove and memset to the __wrap_ hooks below. Newer
// versions of clang++ call the __tsan_ hooks instead.
extern "C" void* mobula_real_memmove(void*, const void*, size_t) __asm__("__real_memmove");
extern "C" void* mobula_real_memset(void*, int, size_t) __asm__("__real_memset");

#define MOBULA_COPY_HOOK(name)                                        \
  MOBULA_HOOK(void*, name, void* to, const void* from, size_t size) { \
    access(from, size, kRead), access(to, size, kWrite);              \
    return mobula_real_memmove(to, from, size);                       \
  }
#define MOBULA_FILL_HOOK(name)                                 \
  MOBULA_HOOK(void*, name, void* to, int value, size_t size) { \
    access(to, size, kWrite);                                  \
    return mobula_real_memset(to, value, size);                \
  }
MOBULA_COPY_HOOK(__wrap_memcpy)
MOBULA_COPY_HOOK(__wrap_memmove)
MOBULA_COPY_HOOK(__tsan_memcpy)
MOBULA_COPY_HOOK(__tsan_memmove)
MOBULA_FILL_HOOK(__wrap_memset)
MOBULA_FILL_HOOK(__tsan_memset)
#undef MOBULA_COPY_HOOK
#undef MOBULA_FILL_HOOK

}  // namespace mobula_ops::mobula_detail::debug

#undef MOBULA_HOOK

#endif  // MOBULA_DEBUG_HOOKS_H_
