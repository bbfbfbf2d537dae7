// The kernels inside an exported library.
//
// Each is held as the bytes of a library of its own, one for each target, just as a bundle has it.
// Only the one that suits this processor is ever loaded. If they were all linked together, the
// initialisers of every target's global variables would run, and on any processor.
#ifndef MOBULA_EXPORT_KERNELS_H_
#define MOBULA_EXPORT_KERNELS_H_

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <vector>

#include "lengths.h"

namespace exported {

struct Build {
  // A name from mobula_ops/_prebuilt/targets.py.
  const char* target;
  const char *start, *end;
};

inline bool can_run([[maybe_unused]] const std::string& target) {
#ifdef __x86_64__
#define HAS __builtin_cpu_supports
  const bool v3 = HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2");
  const bool v4 =
      HAS("avx512f") && HAS("avx512bw") && HAS("avx512cd") && HAS("avx512dq") && HAS("avx512vl");
#undef HAS
  if (target == "x86-64-v3") return v3;
  if (target == "x86-64-v4") return v3 && v4;
#endif
  return true;
}

// The builds of one source. mobula/call.h describes its entry.
class Library {
 public:
  using Entry = const char* (*)(int index, const int64_t* slots, void* result);

  // The best build comes first.
  Library(std::initializer_list<Build> builds) : builds_(builds) {}

  Entry entry() {
    if (const Entry known = entry_) return known;
    const std::lock_guard<std::mutex> lock(lock_);
    std::string reasons;
    for (const Build& build : builds_) {
      if (entry_) break;
      const char* const reason = can_run(build.target) ? load(build) : "it needs another processor";
      if (reason) reasons += std::string(" ") + build.target + ": " + reason + ".";
    }
    if (!entry_) fail("none of the kernel's builds can be loaded.", reasons);
    return entry_;
  }

 private:
  // Returns the reason if it fails, as a build with OpenMP does where that is not installed.
  const char* load(const Build& build) {
    const int file = memfd_create(build.target, MFD_CLOEXEC);
    if (file < 0) return std::strerror(errno);
    const char* reason = nullptr;
    if (write(file, build.start, build.end - build.start) == build.end - build.start) {
      // The loader knows a library by its path, and an earlier one may have had this number.
      std::string path = "/proc/self/fd/" + std::to_string(file);
      while (dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD)) path.insert(0, "/");
      void* const handle = dlopen(path.c_str(), RTLD_NOW);
      if (handle) entry_ = reinterpret_cast<Entry>(dlsym(handle, "mobula_call"));
      if (!entry_) reason = dlerror();
    } else {
      reason = "there is no memory for it";
    }
    close(file);
    return reason;
  }

  const std::vector<Build> builds_;
  std::atomic<Entry> entry_ = nullptr;
  std::mutex lock_;
};

struct Kernel {
  Library& library;
  int index;
  // Whether it may keep state, so that two threads must not call it at once.
  bool is_exclusive;
  // Its failures know the author's file by the first of these names, and should give the second.
  const char *compiled_name, *file_name;
};

}  // namespace exported

#endif  // MOBULA_EXPORT_KERNELS_H_
