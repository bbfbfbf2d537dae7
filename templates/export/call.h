// One call of an exported pass. The printed plans use this class, and each host derives from it.
#ifndef MOBULA_EXPORT_CALL_H_
#define MOBULA_EXPORT_CALL_H_

#include <pthread.h>

#include <cstdlib>
#include <memory>

#include "arguments.h"
#include "kernels.h"

namespace exported {

class Call;

struct Argument {
  const char* name;
  bool is_optional, is_written;
};

struct Parameter {
  const char* name;
  bool is_optional, is_real;
};

// The forward pass of an operator, or its backward pass.
struct Pass {
  const char* name;
  std::vector<Argument> arguments, results;
  std::vector<Parameter> parameters;
  // It returns false if it has no plan for the call.
  bool (*run)(Call&);
  // Says which plans it has.
  const char* cases;
};

extern const std::vector<Pass>& passes;

inline void* allocated(int64_t bytes) {
  void* memory = nullptr;
  if (posix_memalign(&memory, 64, larger(bytes, 1))) {
    fail("there is no memory for ", std::to_string(bytes), " bytes.");
  }
  return memory;
}

// OpenMP hangs in a forked child if the parent has ever used it.
inline bool is_forked = pthread_atfork(nullptr, nullptr, [] { is_forked = true; }) != 0;

class Call {
 public:
  // There is an array for each of the pass's arguments, and a number for each of its parameters.
  Call(const Pass& pass, const Array* arrays, const Number* numbers, int threads)
      : arrays(arrays), numbers(numbers), pass_(pass), threads_(is_forked ? 1 : threads) {}

  void run() {
    for (size_t k = 0; k < pass_.arguments.size(); ++k) {
      const Argument& argument = pass_.arguments[k];
      if (!arrays[k] && !argument.is_optional) fail("'", argument.name, "' is missing.");
      if (argument.is_written) refuse_overlap(arrays[k], argument.name);
    }
    if (pass_.run(*this)) return;
    std::string given;
    for (size_t k = 0; k < pass_.arguments.size(); ++k) {
      given += std::string(k ? ", " : "") + pass_.arguments[k].name + " " +
               kDTypes[arrays[k].dtype].name;
    }
    fail("it was not exported for this call (", given, "), but only for:", pass_.cases);
  }

  // Only a gradient can be unwanted.
  virtual bool wants(int result) const = 0;

  Array result(int k, mobula_dtype dtype, const Shape& shape) {
    Array array{nullptr, dtype, shape};
    array.data = memory_for(k, array);
    return array;
  }

  Array scratch(mobula_dtype dtype, const Shape& shape) {
    Array array{nullptr, dtype, shape};
    array.data = scratch_.emplace_back(allocated(array.bytes()), std::free).get();
    return array;
  }

  // The slots are those of mobula/call.h. This sets the first, which is the count of threads.
  template <size_t N>
  void launch(const Kernel& kernel, int64_t (&&slots)[N]) const {
    slots[0] = threads_;
    launch(kernel, &slots[0]);
  }

  const Array* const arrays;
  const Number* const numbers;

 protected:
  // Gives the memory of a result that has this dtype and this shape.
  virtual void* memory_for(int result, const Array& like) = 0;

  void refuse_overlap(const Array& written, const char* name) const {
    for (size_t k = 0; k < pass_.arguments.size(); ++k) {
      if (&arrays[k] != &written && written.overlaps(arrays[k])) {
        fail("'", name, "' is written, and shares memory with '", pass_.arguments[k].name,
             "'. Pass a copy of one of them.");
      }
    }
  }

  const Pass& pass_;

 private:
  static void launch(const Kernel& kernel, const int64_t* slots) {
    static std::mutex state_lock;
    std::unique_lock<std::mutex> lock(state_lock, std::defer_lock);
    if (kernel.is_exclusive) lock.lock();
    int64_t unused_result;
    const char* const failure = kernel.library.entry()(kernel.index, slots, &unused_result);
    if (!failure) return;
    std::string text = failure;
    if (const size_t at = text.find(kernel.compiled_name); at != text.npos) {
      text.replace(at, std::strlen(kernel.compiled_name), kernel.file_name);
    }
    fail(text);
  }

  const int threads_;
  std::vector<std::unique_ptr<void, void (*)(void*)>> scratch_;
};

// Returns the text of the failure that the function has thrown, or else an empty text.
template <typename Function>
std::string failure_of(const Pass& pass, const Function& function) {
  try {
    function();
    return {};
  } catch (const Failure& failure) {
    return std::string(pass.name) + "(): " + failure.text;
  } catch (const std::bad_alloc&) {
    return "out of memory";
  }
}

}  // namespace exported

#endif  // MOBULA_EXPORT_CALL_H_
