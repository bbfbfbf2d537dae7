// Registers an exported library's passes as operators of PyTorch, through the C functions that its
// releases since 2.8 keep stable. It needs no header of torch's, and is not linked to it.
#ifndef MOBULA_EXPORT_FOR_TORCH_H_
#define MOBULA_EXPORT_FOR_TORCH_H_

#include <utility>

#include "call.h"

namespace exported::for_torch {

// A tensor or a library of operators.
using Handle = void*;
// An item of an operator's stack: a handle, an int64_t or a double. One that is optional is null,
// or else points to such an item. The operator owns all of its arguments.
using Item = uint64_t;
using Boxed = void (*)(Item* stack, uint64_t arguments, uint64_t results);

// These return 0 for success, apart from device_type_cpu.
#define MOBULA_FOR_EACH_FUNCTION(X)                                                             \
  X(library_init_fragment, const char*, const char*, uint32_t, Handle*)                         \
  X(library_init_impl, const char*, const char*, const char*, uint32_t, Handle*)                \
  X(library_def, Handle, const char*)                                                           \
  X(library_impl, Handle, const char*, Boxed)                                                   \
  X(empty_strided, int64_t, const int64_t*, const int64_t*, int32_t, int32_t, int32_t, Handle*) \
  X(copy_, Handle, Handle, int32_t)                                                             \
  X(delete_tensor_object, Handle)                                                               \
  X(get_data_ptr, Handle, void**)                                                               \
  X(get_dim, Handle, int64_t*)                                                                  \
  X(get_dtype, Handle, int32_t*)                                                                \
  X(get_sizes, Handle, int64_t**)                                                               \
  X(get_strides, Handle, int64_t**)                                                             \
  X(check, bool, const char*, const char*, uint32_t, const char*)                               \
  X(device_type_cpu, void)

inline struct Torch {
#define MOBULA_DECLARE(name, ...) int32_t (*name)(__VA_ARGS__);
  MOBULA_FOR_EACH_FUNCTION(MOBULA_DECLARE)
  // This came with 2.10.
  int32_t (*get_num_threads)(uint32_t*);
  // The same, from OpenMP.
  int (*get_max_threads)();
  // torch's number for each of ours, or -1.
  int32_t dtypes[64];

  bool find_in(void* library) {
    const auto find = [&](auto& function, const std::string& name) {
      return reinterpret_cast<void*&>(function) = dlsym(library, name.c_str());
    };
    for (int k = 0; k < kDTypeCount; ++k) {
      int32_t (*number)();
      dtypes[k] = find(number, std::string("aoti_torch_dtype_") + kDTypes[k].name) ? number() : -1;
    }
    find(get_num_threads, "torch_get_num_threads"), find(get_max_threads, "omp_get_max_threads");
#define MOBULA_FIND(name, ...) &&find(name, "aoti_torch_" #name)
    return true MOBULA_FOR_EACH_FUNCTION(MOBULA_FIND);
  }

  int threads() const {
    uint32_t count;
    if (get_num_threads && get_num_threads(&count) == 0) return count;
    return get_max_threads ? get_max_threads() : 1;
  }
} torch;

inline void require(int32_t status) {
  if (status) fail("PyTorch cannot make or read one of its tensors.");
}

struct Release {
  void operator()(Handle tensor) const { torch.delete_tensor_object(tensor); }
};
using Tensor = std::unique_ptr<void, Release>;

inline Tensor empty_like(const Array& array) {
  int64_t strides[MOBULA_MOST_AXES], stride = 1;
  for (int d = array.shape.rank(); d--;) {
    strides[d] = std::exchange(stride, product(stride, larger(array.shape.begin()[d], 1)));
  }
  Handle tensor;
  require(torch.empty_strided(array.shape.rank(), array.shape.begin(), strides,
                              torch.dtypes[array.dtype], torch.device_type_cpu(), 0, &tensor));
  return Tensor(tensor);
}

inline void* data_of(const Tensor& tensor) {
  void* data;
  require(torch.get_data_ptr(tensor.get(), &data));
  return data;
}

// A tensor that an operator is given, and its contiguous copy if it needs one.
struct Input {
  Array opened(const char* name) {
    if (!given) return {};
    int64_t rank, *sizes, *strides;
    int32_t dtype;
    require(torch.get_dim(given.get(), &rank) || torch.get_sizes(given.get(), &sizes) ||
            torch.get_strides(given.get(), &strides) || torch.get_dtype(given.get(), &dtype));
    const int ours = std::find(torch.dtypes, torch.dtypes + kDTypeCount, dtype) - torch.dtypes;
    if (ours == kDTypeCount) fail("'", name, "' has a dtype that no kernel takes.");
    Array array{nullptr, mobula_dtype(ours), Shape::from(sizes, rank)};
    bool is_dense = true;
    for (int64_t d = rank, stride = 1; d--; stride *= sizes[d]) {
      is_dense &= sizes[d] == 1 || strides[d] == stride;
    }
    if (!is_dense) require(torch.copy_((copy = empty_like(array)).get(), given.get(), 0));
    array.data = data_of(copy ? copy : given);
    return array;
  }

  Tensor given, copy;
};

class Call : public exported::Call {
 public:
  Call(const Pass& pass, const Array* arrays, const Number* numbers, Tensor* results, Item wanted)
      : exported::Call(pass, arrays, numbers, torch.threads()),
        results_(results),
        wanted_(wanted) {}

  bool wants(int result) const override { return wanted_ >> result & 1; }

 private:
  void* memory_for(int k, const Array& like) override {
    return data_of(results_[k] = empty_like(like));
  }

  Tensor* const results_;
  const Item wanted_;
};

// Returns false if it is an optional item that is absent.
inline bool unwrap(Item& item, bool is_optional) {
  if (!is_optional) return true;
  const std::unique_ptr<Item> holder(reinterpret_cast<Item*>(item));
  item = holder ? *holder : 0;
  return bool(holder);
}

// A backward pass also takes a bit for each result that is wanted, and gives an empty tensor for
// any other.
inline void run(const Pass& pass, Item* stack) {
  const size_t count = pass.arguments.size();
  std::vector<Input> inputs(count);
  std::vector<Array> arrays(count);
  std::vector<Number> numbers;
  std::vector<Tensor> results(pass.results.size());
  Item* next = stack;
  for (size_t k = 0; k < count; ++k, ++next) {
    if (unwrap(*next, pass.arguments[k].is_optional)) inputs[k].given.reset(Handle(*next));
  }
  for (const Parameter& parameter : pass.parameters) {
    const bool is_given = unwrap(*next, parameter.is_optional);
    double real;
    std::memcpy(&real, next, sizeof real);
    numbers.push_back(!is_given ? Number() : parameter.is_real ? Number(real) : int64_t(*next));
    ++next;
  }
  for (size_t k = 0; k < count; ++k) arrays[k] = inputs[k].opened(pass.arguments[k].name);
  const bool is_backward = !results.empty() && pass.results[0].is_optional;
  Call(pass, arrays.data(), numbers.data(), results.data(), is_backward ? *next : ~Item(0)).run();
  for (size_t k = 0; k < count; ++k) {
    const auto& [given, copy] = inputs[k];
    if (copy && pass.arguments[k].is_written) require(torch.copy_(given.get(), copy.get(), 0));
  }
  for (Tensor& result : results) {
    if (!result) result = empty_like({nullptr, MOBULA_FLOAT32, Shape::of(0)});
  }
  for (Tensor& result : results) *stack++ = Item(result.release());
}

template <int K>
void boxed(Item* stack, uint64_t, uint64_t) {
  const std::string failure = failure_of(passes[K], [&] { run(passes[K], stack); });
  // This throws torch's own error.
  if (!failure.empty()) torch.check(false, passes[K].name, "", 0, failure.c_str());
}

struct Operator {
  const char *name, *schema;
  Boxed kernel;
};

// Returns null for success, and otherwise the reason. It can be called again.
inline const char* define(const char* space, std::initializer_list<Operator> operators) {
  // Python loads this with RTLD_LOCAL, so it must be asked for by name.
  void* const library = dlopen("libtorch_cpu.so", RTLD_NOW | RTLD_NOLOAD);
  if (!library) return "PyTorch has not been loaded.";
  static const char* const failure = [&]() -> const char* {
    if (!torch.find_in(library)) return "This library needs PyTorch 2.8 or later.";
    Handle schemas, kernels;
    bool fails = torch.library_init_fragment(space, space, 0, &schemas) ||
                 torch.library_init_impl(space, "CPU", space, 0, &kernels);
    for (const auto& [name, schema, kernel] : operators) {
      fails =
          fails || torch.library_def(schemas, schema) || torch.library_impl(kernels, name, kernel);
    }
    return fails ? "PyTorch refuses the operators. Has another library the same name?" : nullptr;
  }();
  return failure;
}

}  // namespace exported::for_torch

#endif  // MOBULA_EXPORT_FOR_TORCH_H_
