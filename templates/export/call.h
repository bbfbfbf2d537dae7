// One call of an exported pass. The printed plans use this class, and each host derives from it.
#ifndef MOBULA_EXPORT_CALL_H_
#define MOBULA_EXPORT_CALL_H_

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
  bool is_backward;
  std::vector<Argument> arguments, results;
  std::vector<Parameter> parameters;
  // It returns false if it has no plan for the call.
  bool (*run)(Call&);
  // Says which plans it has.
  const char* cases;
};

extern const std::vector<Pass>& passes;

// A host sets `arrays` and `numbers`, and then calls `run`.
class Call {
 public:
  Call(const Pass& pass, const mobula_options& options)
      : pass(pass),
        arrays(pass.arguments.size()),
        numbers(pass.parameters.size()),
        results_(pass.results.size()),
        cpu_(options.threads),
        gpu_(options.uses_gpu ? open_gpu(options) : nullptr) {}

  virtual ~Call() {
    for (void* const memory : scratch_) device().release(memory);
  }

  void run() {
    for (size_t k = 0; k < arrays.size(); ++k) {
      const Argument& argument = pass.arguments[k];
      if (!arrays[k] && !argument.is_optional) fail("'", argument.name, "' is missing.");
      if (argument.is_written) refuse_overlap(arrays[k], argument.name);
    }
    for (size_t k = 0; k < numbers.size(); ++k) {
      const Parameter& parameter = pass.parameters[k];
      if (!numbers[k] && !parameter.is_optional) fail("'", parameter.name, "' is missing.");
    }
    device().raise_pending();
    for (int64_t tried = -1; tried < least_arena;) {
      tried = least_arena;
      if (!pass.run(*this)) refuse_case();
    }
    device().raise_pending();
  }

  bool is_on_gpu() const { return bool(gpu_); }
  const Device& device() const { return gpu_ ? *gpu_ : static_cast<const Device&>(cpu_); }

  // The rest is for the printed plans.

  // Only a gradient can be unwanted.
  virtual bool wants(int result) const = 0;

  void require_for_gradient(int result, int input) const {
    if (wants(result) && !arrays[input]) fail("this call has no ", pass.results[result].name, ".");
  }

  const Array& result(int k, mobula_dtype dtype, const Shape& shape) {
    Array& array = results_[k];
    if (!array) array = {nullptr, dtype, shape}, array.data = memory_for(k, array);
    return array;
  }

  Array scratch(mobula_dtype dtype, const Shape& shape) {
    Array array{nullptr, dtype, shape};
    array.data = scratch_memory(array.bytes());
    return array;
  }

  // The slots are those of mobula/call.h, with zeros for their header.
  template <size_t N>
  void launch(int kernel, int64_t (&&slots)[N]) const {
    launch(kernel, &slots[0]);
  }

  // The array's elements, in the host's memory.
  std::vector<uint8_t> bytes_of(const Array& array) const {
    std::vector<uint8_t> bytes(array.bytes());
    device().read(bytes.data(), array.data, bytes.size());
    return bytes;
  }

  // For floats. The sign of each is in its last byte.
  void require_zeros(const Array& array, const char* message) const {
    const std::vector<uint8_t> bytes = bytes_of(array);
    for (size_t k = 0, item = kDTypes[array.dtype].bytes; k < bytes.size(); ++k) {
      if (bytes[k] & ((k + 1) % item ? 0xff : 0x7f)) fail(message);
    }
  }

  const Pass& pass;
  std::vector<Array> arrays;
  std::vector<Number> numbers;
  // If a plan raises this, it is run again. See arena.h.
  int64_t least_arena = 0;

 protected:
  // Gives the memory of a result that has this dtype and this shape.
  virtual void* memory_for(int result, const Array& like) = 0;

  virtual void* scratch_memory(int64_t bytes) {
    scratch_.reserve(scratch_.size() + 1);
    return scratch_.emplace_back(device().allocate(bytes));
  }

  void refuse_overlap(const Array& written, const char* name) const {
    for (size_t k = 0; k < arrays.size(); ++k) {
      if (&arrays[k] != &written && written.overlaps(arrays[k])) {
        fail("'", name, "' is written, and shares memory with '", pass.arguments[k].name,
             "'. Pass a copy of one of them.");
      }
    }
  }

 private:
  [[noreturn]] void refuse_case() const {
    std::string given;
    for (size_t k = 0; k < arrays.size(); ++k) {
      if (!arrays[k]) continue;
      given += std::string(given.empty() ? "" : ", ") + pass.arguments[k].name + " " +
               kDTypes[arrays[k].dtype].name;
    }
    for (size_t k = 0; k < numbers.size(); ++k) {
      if (numbers[k])
        given += std::string(", ") + pass.parameters[k].name + " = " + numbers[k].text();
    }
    fail("it was not exported for this call (", given, gpu_ ? ", on a GPU" : "",
         "), but only for:", pass.cases);
  }

  void launch(int number, int64_t* slots) const {
    static std::mutex state_lock;
    const Kernel& kernel = kernels[number];
    std::unique_lock<std::mutex> lock(state_lock, std::defer_lock);
    if (kernel.is_exclusive) lock.lock();
    device().fill_header(slots, number);
    int64_t unused_result;
    const Entry entry = kernel.library.entry_for(device());
    if (const char* const failure = entry(kernel.index, slots, &unused_result)) {
      fail(kernel.relabelled(failure));
    }
  }

  std::vector<Array> results_;
  const Cpu cpu_;
  const std::unique_ptr<Device> gpu_;
  std::vector<void*> scratch_;
};

// Returns the text of the failure that the function has thrown, or else an empty text.
template <typename Function>
std::string failure_of(const std::string_view name, const Function& function) {
  try {
    function();
    return {};
  } catch (const Failure& failure) {
    return std::string(name) + "(): " + failure.text;
  } catch (const std::bad_alloc&) {
    return "out of memory";
  }
}

}  // namespace exported

#endif  // MOBULA_EXPORT_CALL_H_
