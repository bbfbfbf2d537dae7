// PyTorch's tensors, through the C functions that its releases since 2.8 keep stable. An export
// needs no header of torch's, and is not linked to it.
#ifndef MOBULA_EXPORT_TORCH_TENSORS_H_
#define MOBULA_EXPORT_TORCH_TENSORS_H_

#include <utility>

#include "call.h"

namespace exported::for_torch {

// A tensor, a list, a string, or a library of operators.
using Handle = void*;
// An item of an operator's stack: a handle, an int64_t or a double. One that is optional is null,
// or else points to such an item. The operator owns all of its arguments.
using Item = uint64_t;
using Boxed = void (*)(Item* stack, uint64_t arguments, uint64_t results);

// These return 0 for success, apart from those that give a device's type.
#define MOBULA_SINCE_2_8(X)                                                                     \
  X(library_init_fragment, const char*, const char*, uint32_t, Handle*)                         \
  X(library_init_impl, const char*, const char*, const char*, uint32_t, Handle*)                \
  X(library_def, Handle, const char*)                                                           \
  X(library_impl, Handle, const char*, Boxed)                                                   \
  X(empty_strided, int64_t, const int64_t*, const int64_t*, int32_t, int32_t, int32_t, Handle*) \
  X(copy_, Handle, Handle, int32_t)                                                             \
  X(delete_tensor_object, Handle)                                                               \
  X(get_data_ptr, Handle, void**)                                                               \
  X(get_device_index, Handle, int32_t*)                                                         \
  X(get_device_type, Handle, int32_t*)                                                          \
  X(get_dim, Handle, int64_t*)                                                                  \
  X(get_dtype, Handle, int32_t*)                                                                \
  X(get_sizes, Handle, int64_t**)                                                               \
  X(get_strides, Handle, int64_t**)                                                             \
  X(check, bool, const char*, const char*, uint32_t, const char*)                               \
  X(device_type_cpu, void)                                                                      \
  X(device_type_cuda, void)
#define MOBULA_SINCE_2_10(X)              \
  X(get_num_threads, uint32_t*)           \
  X(list_size, Handle, size_t*)           \
  X(list_get_item, Handle, size_t, Item*) \
  X(delete_list, Handle)                  \
  X(string_c_str, Handle, const char**)   \
  X(delete_string, Handle)

inline struct Torch {
#define MOBULA_DECLARE(name, ...) int32_t (*name)(__VA_ARGS__);
  MOBULA_SINCE_2_8(MOBULA_DECLARE)
  MOBULA_SINCE_2_10(MOBULA_DECLARE)
  bool is_since_2_10;
  // OpenMP's count of threads, for an older release.
  int (*get_max_threads)();
  // torch's number for each of our dtypes, or -1.
  int32_t dtypes[64];

  bool find_in(void* library) {
    const auto find = [&](auto& function, const std::string& name) {
      return reinterpret_cast<void*&>(function) = dlsym(library, name.c_str());
    };
    for (int k = 0; k < kDTypeCount; ++k) {
      int32_t (*number)();
      dtypes[k] = find(number, std::string("aoti_torch_dtype_") + kDTypes[k].name) ? number() : -1;
    }
    find(get_max_threads, "omp_get_max_threads");
#define MOBULA_FIND_NEW(name, ...) &&find(name, "torch_" #name)
#define MOBULA_FIND(name, ...) &&find(name, "aoti_torch_" #name)
    is_since_2_10 = true MOBULA_SINCE_2_10(MOBULA_FIND_NEW);
    return true MOBULA_SINCE_2_8(MOBULA_FIND);
  }

  int threads() const {
    uint32_t count;
    if (is_since_2_10 && get_num_threads(&count) == 0) return count;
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

// The number of a GPU, or -1 for the CPU.
inline int gpu_of(const Tensor& tensor) {
  int32_t type, number;
  require(torch.get_device_type(tensor.get(), &type));
  if (type == torch.device_type_cpu()) return -1;
  if (type != torch.device_type_cuda()) fail("a tensor is neither on the CPU nor on a CUDA GPU.");
  require(torch.get_device_index(tensor.get(), &number));
  return number;
}

// With torch's count of threads, or its current stream.
inline mobula_options options_for(int gpu) {
  if (gpu < 0) return {torch.threads()};
  static void* const library = dlopen("libtorch_cuda.so", RTLD_NOW | RTLD_NOLOAD);
  static const auto get_stream = reinterpret_cast<int32_t (*)(int32_t, void**)>(
      library ? dlsym(library, "aoti_torch_get_current_cuda_stream") : nullptr);
  mobula_options options{0, true, gpu};
  if (!get_stream || get_stream(gpu, &options.stream)) fail("PyTorch has no stream for its GPU.");
  return options;
}

inline Tensor empty_like(const Array& array, int gpu) {
  int64_t strides[MOBULA_MOST_AXES], stride = 1;
  for (int d = array.shape.rank(); d--;) {
    strides[d] = std::exchange(stride, product(stride, larger(array.shape.begin()[d], 1)));
  }
  const int32_t type = gpu < 0 ? torch.device_type_cpu() : torch.device_type_cuda();
  Handle tensor;
  require(torch.empty_strided(array.shape.rank(), array.shape.begin(), strides,
                              torch.dtypes[array.dtype], type, std::max(gpu, 0), &tensor));
  return Tensor(tensor);
}

inline void* data_of(const Tensor& tensor) {
  void* data;
  require(torch.get_data_ptr(tensor.get(), &data));
  return data;
}

// A tensor that an operator is given, and its contiguous copy if it needs one.
struct Input {
  Array opened() {
    int64_t rank, *sizes, *strides;
    int32_t dtype;
    require(torch.get_dim(given.get(), &rank) || torch.get_sizes(given.get(), &sizes) ||
            torch.get_strides(given.get(), &strides) || torch.get_dtype(given.get(), &dtype));
    const int ours = std::find(torch.dtypes, torch.dtypes + kDTypeCount, dtype) - torch.dtypes;
    if (ours == kDTypeCount) fail("a tensor has a dtype that no kernel takes.");
    Array array{nullptr, mobula_dtype(ours), Shape::from(sizes, rank)};
    bool is_dense = true;
    for (int64_t d = rank, stride = 1; d--; stride *= sizes[d]) {
      is_dense &= sizes[d] == 1 || strides[d] == stride;
    }
    if (!is_dense) {
      copy = empty_like(array, gpu_of(given));
      require(torch.copy_(copy.get(), given.get(), 0));
    }
    array.data = data_of(copy ? copy : given);
    return array;
  }

  void write_back() const {
    if (copy) require(torch.copy_(given.get(), copy.get(), 0));
  }

  Tensor given, copy;
};

// Returns false if it is an optional item that is absent.
inline bool unwrap(Item& item, bool is_optional) {
  if (!is_optional) return true;
  const std::unique_ptr<Item> holder(reinterpret_cast<Item*>(item));
  item = holder ? *holder : 0;
  return bool(holder);
}

}  // namespace exported::for_torch

#endif  // MOBULA_EXPORT_TORCH_TENSORS_H_
