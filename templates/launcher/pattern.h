// A pattern repeats a call that the Python path has made, for other arguments that match it.
//
// A pattern raises no errors of its own. It leaves any call that is unusual to the Python path.
#ifndef MOBULA_LAUNCHER_PATTERN_H_
#define MOBULA_LAUNCHER_PATTERN_H_

#include "arrays.h"

namespace launcher {

// These three must agree with _kernels/launcher.py.
constexpr int kMostSlots = 128;
enum Reading : int64_t { kConstant, kInteger, kReal, kNumpy, kTorch };
enum Result : int64_t { kNothing, kSigned, kUnsigned, kFloat, kBool };

// Places in the header that _kernels/slots.py describes.
constexpr int kThreadsSlot = 0, kStreamSlot = 2, kMinParallelWorkSlot = 4;

// The addresses [begin, end) of an array argument's memory.
struct Span {
  uintptr_t begin, end;
  int64_t item_size, writes, may_clash;
  // A View's rank and shape. A pointer has the rank -1.
  int64_t rank;
  const int64_t* shape;

  // Whether the kernel can take the two as one array.
  bool is_one_with(const Span& other) const {
    if (begin != other.begin || end != other.end || item_size != other.item_size) return false;
    if (may_clash && other.may_clash) return false;
    if (rank < 0 || other.rank < 0) return true;
    return rank == other.rank && !__builtin_memcmp(shape, other.shape, rank * sizeof *shape);
  }
};

// The arrays of one call.
class Spans {
 public:
  // Returns false if the array overlaps another in a way that _kernels/overlap.py must see to.
  bool add(const Span& span) {
    for (const Span* other = spans_; other < spans_ + count_; ++other) {
      if (span.begin >= other->end || other->begin >= span.end) continue;
      if ((span.writes || other->writes) && !span.is_one_with(*other)) return false;
      has_separate_inputs &= span.writes == other->writes;
    }
    spans_[count_++] = span;
    return true;
  }

  bool has_separate_inputs = true;

 private:
  Span spans_[kMostSlots];
  int count_ = 0;
};

// How to check one argument and store it among the slots.
// The pattern's list of objects keeps `example` alive.
struct Rule {
  Reading reading;
  // A constant's value, or else the argument's type.
  PyObject* example;
  int64_t slot;
  // For an array: its dtype, and a View's rank or -1.
  uint64_t dtype;
  int64_t rank, writes, item_size;
  // For a pointer, the slot for its array's size.
  int64_t size_slot;
  // Whether it is among the kernel's `clashes`.
  int64_t may_clash;
  int64_t lowest, highest;
  double overflow, underflow;

  bool read(PyObject* argument, int64_t gpu, int64_t* slots, Spans* spans) const {
    if (reading == kConstant) {
      return argument == example || (Py_TYPE(argument) == Py_TYPE(example) &&
                                     PyObject_RichCompareBool(argument, example, Py_EQ) == 1);
    }
    if (reinterpret_cast<PyObject*>(Py_TYPE(argument)) != example) return false;
    if (reading == kInteger) {
      int overflows;
      const int64_t number = slots[slot] = PyLong_AsLongLongAndOverflow(argument, &overflows);
      if (number == -1 && PyErr_Occurred()) return PyErr_Clear(), false;
      return !overflows && lowest <= number && number <= highest;
    }
    if (reading == kReal) {
      const double number = PyFloat_AsDouble(argument);
      if (number == -1 && PyErr_Occurred()) return PyErr_Clear(), false;
      __builtin_memcpy(slots + slot, &number, sizeof number);
      if (number != 0 && __builtin_fabs(number) <= underflow) return false;
      return !(__builtin_fabs(number) >= overflow) || __builtin_isinf(number);
    }
    Dense array;
    if (!read_array(argument, &array) || array.gpu != gpu) return false;
    if (reading == kNumpy ? !numpy::is_same_dtype(array.dtype, dtype) : array.dtype != dtype) {
      return false;
    }
    if (rank >= 0 && array.rank != rank) return false;
    slots[slot] = reinterpret_cast<int64_t>(array.data);
    for (int d = 0; d < rank; ++d) slots[slot + 1 + d] = array.shape[d];
    if (rank < 0) slots[size_slot] = array.count;
    const uintptr_t begin = slots[slot];
    return spans->add({begin, begin + array.count * item_size, item_size, writes, may_clash, rank,
                       slots + slot + 1});
  }

  bool read_array(PyObject* argument, Dense* array) const {
    return reading == kNumpy ? numpy::read(argument, writes, array) : torch::read(argument, array);
  }
};

// The bytes of a pattern: this, its rules, and the slots to start from.
struct Pattern {
  const char* (*call)(int, const int64_t*, void*);
  int64_t entry;
  Result result;
  // The number of the arrays' GPU, or -1 for the CPU.
  int64_t gpu;
  int64_t has_tensors, adds_atomically, writes_floats, slot_count, rule_count;
  // The keywords, as a tuple.
  PyObject* names;

  const Rule* rules() const { return reinterpret_cast<const Rule*>(this + 1); }

  bool read(PyObject* const* arguments, Py_ssize_t count, PyObject* keywords,
            int64_t* slots) const {
    const Py_ssize_t named = keywords ? PyTuple_GET_SIZE(keywords) : 0;
    if (count + named != rule_count || named != PyTuple_GET_SIZE(names)) return false;
    for (Py_ssize_t k = 0; k < named; ++k) {
      PyObject* const given = PyTuple_GET_ITEM(keywords, k);
      PyObject* const known = PyTuple_GET_ITEM(names, k);
      if (given != known && PyUnicode_Compare(given, known) != 0) return false;
    }
    __builtin_memcpy(slots, rules() + rule_count, slot_count * sizeof *slots);
    MOBULA_UNINITIALIZED Spans spans;
    for (int64_t k = 0; k < rule_count; ++k) {
      if (!rules()[k].read(arguments[k], gpu, slots, &spans)) return false;
    }
    if (adds_atomically && torch::wants_fixed_order()) return false;
    if (has_tensors && torch::needs_python()) return false;
    if (writes_floats && may_lose_gradients(arguments)) return false;
    if (gpu < 0) return true;
    slots[kThreadsSlot] = !spans.has_separate_inputs;
    return torch::read_stream(gpu, slots + kStreamSlot);
  }

  // Whether torch's autograd may be following one of the arguments.
  bool may_lose_gradients(PyObject* const* arguments) const {
    if (torch::may_have_tangents()) return true;
    if (!torch::functions.is_grad_enabled()) return false;
    for (int64_t k = 0; k < rule_count; ++k) {
      if (rules()[k].reading == kTorch && torch::requires_grad(arguments[k])) return true;
    }
    return false;
  }

  void mark_written(PyObject* const* arguments) const {
    for (int64_t k = 0; has_tensors && k < rule_count; ++k) {
      if (rules()[k].reading == kTorch && rules()[k].writes) torch::mark_written(arguments[k]);
    }
  }

  PyObject* returned(int64_t bits) const {
    if (result == kNothing) Py_RETURN_NONE;
    if (result == kBool) return PyBool_FromLong(bits != 0);
    if (result == kSigned) return PyLong_FromLongLong(bits);
    if (result == kUnsigned) return PyLong_FromUnsignedLongLong(bits);
    double number;
    __builtin_memcpy(&number, &bits, sizeof number);
    return PyFloat_FromDouble(number);
  }
};

}  // namespace launcher

#endif  // MOBULA_LAUNCHER_PATTERN_H_
