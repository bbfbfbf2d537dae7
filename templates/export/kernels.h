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

#include "device.h"

namespace exported {

// mobula/call.h describes this function.
using Entry = const char* (*)(int index, const int64_t* slots, void* result);

struct Build {
  // A name from mobula_ops/_prebuilt/targets.py.
  const char* target;
  const char *start, *end;
  Entry entry = nullptr;
};

// The builds of one source, for CPUs or else for GPUs.
class Library {
 public:
  // The best build comes first.
  Library(std::initializer_list<Build> builds) : builds_(builds) {}

  Entry entry_for(const Device& device) {
    std::atomic<Entry>& chosen = chosen_[device.position()];
    if (const Entry known = chosen) return known;
    const std::lock_guard<std::mutex> lock(lock_);
    std::string reasons;
    for (Build& build : builds_) {
      const char* const reason =
          device.can_run(build.target) ? load(build) : "it needs another processor";
      if (!reason) return chosen = build.entry;
      reasons += std::string(" ") + build.target + ": " + reason + ".";
    }
    fail("none of the kernel's builds can be loaded.", reasons);
  }

 private:
  // Returns the reason if it fails, as a build with OpenMP does where that is not installed.
  static const char* load(Build& build) {
    if (build.entry) return nullptr;
    const int file = memfd_create(build.target, MFD_CLOEXEC);
    if (file < 0) return std::strerror(errno);
    const char* reason = nullptr;
    if (write(file, build.start, build.end - build.start) == build.end - build.start) {
      // The loader knows a library by its path, and an earlier one may have had this number.
      std::string path = "/proc/self/fd/" + std::to_string(file);
      while (dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD)) path.insert(0, "/");
      void* const handle = dlopen(path.c_str(), RTLD_NOW);
      if (handle) build.entry = reinterpret_cast<Entry>(dlsym(handle, "mobula_call"));
      if (!build.entry) reason = dlerror();
    } else {
      reason = "there is no memory for it";
    }
    close(file);
    return reason;
  }

  std::vector<Build> builds_;
  std::atomic<Entry> chosen_[1 + kMostGpus] = {};
  std::mutex lock_;
};

struct Kernel {
  // Gives the author's file its own name in the text of a failure.
  std::string relabelled(std::string text) const {
    const size_t at = text.find(MOBULA_COMPILED_NAME);
    return at == text.npos ? text : text.replace(at, std::strlen(MOBULA_COMPILED_NAME), file_name);
  }

  Library& library;
  int index;
  // Whether it may keep state, so that two threads must not call it at once.
  bool is_exclusive;
  const char* file_name;
};

extern const Kernel kernels[];

}  // namespace exported

#endif  // MOBULA_EXPORT_KERNELS_H_
