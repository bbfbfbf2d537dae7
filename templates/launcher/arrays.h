// Reads NumPy arrays and torch tensors without a call into Python, or any header of theirs.
#ifndef MOBULA_LAUNCHER_ARRAYS_H_
#define MOBULA_LAUNCHER_ARRAYS_H_

#include <Python.h>

#include <cstdint>

namespace launcher {

// An array that a kernel can use as it is.
struct Dense {
  void* data;
  int rank;
  const int64_t* shape;
  int64_t count;
  // What tells its dtype from others of the same framework: for NumPy, the dtype's address.
  uint64_t dtype;
  // The number of its GPU, or -1 for the CPU.
  int64_t gpu = -1;
};

namespace numpy {

// The start of NumPy's own structs, which its ABI fixes from 1.7 to 2.x.
struct Descriptor {
  PyObject head;
  PyTypeObject* scalar_type;
  char kind, code, byte_order;
};
struct Array {
  PyObject head;
  void* data;
  int rank;
  const int64_t *shape, *strides;
  PyObject* base;
  const Descriptor* descriptor;
  uint32_t flags;
};

inline bool read(PyObject* object, bool writes, Dense* dense) {
  constexpr uint32_t kContiguous = 1, kAligned = 0x100, kWritable = 0x400, kWarnsOnWrite = 1u << 31;
  const Array& array = *reinterpret_cast<Array*>(object);
  const uint32_t needed = kContiguous | kAligned | kWritable * writes;
  const Descriptor& type = *array.descriptor;
  if ((array.flags & (needed | kWarnsOnWrite)) != needed || type.code == 'V') return false;
  if (type.byte_order != '=' && type.byte_order != '|') return false;
  int64_t count = 1;
  for (int d = 0; d < array.rank; ++d) count *= array.shape[d];
  *dense = {count ? array.data : nullptr, array.rank, array.shape, count,
            reinterpret_cast<uint64_t>(&type)};
  return true;
}

// The Python path finds a dtype in a dict, so this compares as a dict does. An int32 whose bytes
// have names equals a plain one, but has another hash.
inline bool is_same_dtype(uint64_t first, uint64_t second) {
  PyObject *const a = reinterpret_cast<PyObject*>(first), *const b =
                                                              reinterpret_cast<PyObject*>(second);
  if (a == b) return true;
  const Py_hash_t hash = PyObject_Hash(a);
  if (hash == -1) return PyErr_Clear(), false;
  return hash == PyObject_Hash(b) && PyObject_RichCompareBool(a, b, Py_EQ) == 1;
}

}  // namespace numpy

namespace torch {

// DLPack's kinds of device.
constexpr int32_t kCpu = 1, kCuda = 2;

struct DLTensor {
  void* data;
  int32_t device_type, device, rank;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
};

// In the order of glue/torch/internals.py. A handle points to an at::Tensor.
struct Functions {
  // It throws for a tensor that DLPack cannot describe. An older torch ignores the last argument.
  void (*describe)(const void* handle, DLTensor*, bool is_read_only);
  int (*current_stream)(int32_t device_type, int32_t device, int64_t*);
  int (*storage_size)(const void* handle, int64_t*);
  int (*storage_offset)(const void* handle, int64_t*);
  // DLPack's own does not tell uint8 from uint4.
  int (*dtype)(const void* handle, int32_t*);
  bool (*is_negated)(const void* handle);
  bool (*is_conjugated)(const void* handle);
  bool (*is_inference)(const void* handle);
  void (*bump_version)(const void* handle);
  int (*thread_count)();
  void* const* (*tracing_state)();
  bool (*is_autocasting)(int8_t device_type);
  int64_t (*dispatch_modes)();
  int64_t (*function_modes)();
  const void* (*context)();
  bool (*is_deterministic)(const void* context);
  bool (*is_grad_enabled)();
  bool (*requires_grad)(const void* implementation);
};
inline Functions functions;
// Tensor and Parameter.
inline PyObject* classes[2];
// A context variable. While it is set, the Python path has more to do for each tensor.
inline PyObject* guard;
// A dict, and the key under which it has the level of forward mode. That is -1 outside the mode.
inline PyObject *level_holder, *level_key;

inline const void* handle(PyObject* object) { return object + 1; }

inline bool read(PyObject* object, Dense* dense) {
  DLTensor tensor;
  try {
    functions.describe(handle(object), &tensor, false);
  } catch (...) {
    return false;
  }
  const bool is_on_gpu = tensor.device_type == kCuda;
  if (!(is_on_gpu || tensor.device_type == kCpu) || !tensor.data || tensor.byte_offset)
    return false;
  int64_t count = 1, bytes, offset;
  for (int d = tensor.rank - 1; d >= 0; count *= tensor.shape[d--]) {
    if (tensor.strides && tensor.shape[d] != 1 && tensor.strides[d] != count) return false;
  }
  const int64_t size = tensor.bits / 8;
  if (count == 0 || size == 0 || reinterpret_cast<uint64_t>(tensor.data) & (size - 1)) return false;
  if (functions.is_negated(handle(object)) || functions.is_conjugated(handle(object))) return false;
  if (functions.storage_size(handle(object), &bytes) ||
      functions.storage_offset(handle(object), &offset) || (offset + count) * size > bytes) {
    return false;
  }
  // The storage of a tensor that torch.func has made may have a size, but no address.
  if (reinterpret_cast<int64_t>(tensor.data) == offset * size) return false;
  int32_t dtype;
  if (functions.dtype(handle(object), &dtype)) return false;
  *dense = {tensor.data, tensor.rank,         tensor.shape,
            count,       uint64_t(dtype) + 1, is_on_gpu ? tensor.device : -1};
  return true;
}

inline bool read_stream(int64_t gpu, int64_t* stream) {
  return functions.current_stream(kCuda, gpu, stream) == 0 || (PyErr_Clear(), false);
}

// Whether a tracer or a mode has a say in what an operator does.
inline bool is_intercepted() {
  return *functions.tracing_state() || functions.dispatch_modes() || functions.function_modes();
}

// torch's own number for the CPU is 0, and for CUDA 1.
inline bool is_autocasting(int64_t gpu) { return functions.is_autocasting(gpu >= 0); }

// Whether a kernel call on tensors must be left to Python, which may have to refuse it.
inline bool needs_python() {
  if (*functions.tracing_state() || functions.dispatch_modes()) return true;
  PyObject* value;
  if (PyContextVar_Get(guard, nullptr, &value)) return PyErr_Clear(), true;
  const bool is_set = value && value != Py_None;
  Py_XDECREF(value);
  return is_set;
}

inline bool may_have_tangents() {
  PyObject* const level = PyDict_GetItemWithError(level_holder, level_key);
  return !level || PyLong_AsLong(level) >= 0;
}

inline bool requires_grad(PyObject* object) {
  return functions.requires_grad(*static_cast<const void* const*>(handle(object)));
}

inline bool wants_fixed_order() { return functions.is_deterministic(functions.context()); }

inline void mark_written(PyObject* object) {
  if (!functions.is_inference(handle(object))) functions.bump_version(handle(object));
}

}  // namespace torch
}  // namespace launcher

#endif  // MOBULA_LAUNCHER_ARRAYS_H_
