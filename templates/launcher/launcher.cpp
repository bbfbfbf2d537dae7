// The native Kernel.__call__. It tries the kernel's patterns, and otherwise calls Kernel._call.
#include "pattern.h"

namespace launcher {

// _kernels/launcher.py writes to it whenever a setting changes.
struct State {
  // The number that stands for the settings in force, or 0 if the launcher is off.
  int64_t settings;
  // A count that overrides torch's, or 0; and the count otherwise.
  int64_t fixed_threads, default_threads;
  int64_t min_parallel_work;
  // The first field of a GPU's report says whether a failure is waiting to be raised.
  const volatile int32_t* const volatile* report;
} state;

PyObject *patterns_name, *call_name, *fail_name;

PyObject* launch(const Pattern& pattern, PyObject* const* arguments, int64_t* slots) {
  if (pattern.gpu < 0) {
    slots[kThreadsSlot] = state.fixed_threads   ? state.fixed_threads
                          : pattern.has_tensors ? math::min(torch::functions.thread_count(), 1024)
                                                : state.default_threads;
    slots[kMinParallelWorkSlot] = state.min_parallel_work;
  }
  int64_t result = 0;
  PyThreadState* const thread = PyEval_SaveThread();
  const char* const failure = pattern.call(pattern.entry, slots, &result);
  PyEval_RestoreThread(thread);
  pattern.mark_written(arguments + 1);
  if (!failure) return pattern.returned(result);
  PyObject* const text = PyBytes_FromString(failure);
  PyObject* const raised =
      text ? PyObject_CallMethodOneArg(arguments[0], fail_name, text) : nullptr;
  Py_XDECREF(text);
  return raised;
}

// Kernel._patterns is a tuple of (settings, the pattern's bytes, what those point to).
PyObject* call(PyObject*, PyObject* const* arguments, size_t flags, PyObject* keywords) {
  const Py_ssize_t count = PyVectorcall_NARGS(flags);
  if (count == 0) return PyErr_Format(PyExc_TypeError, "Kernel.__call__ needs a kernel.");
  if (!(*state.report && **state.report)) {
    PyObject* const patterns = PyObject_GetAttr(arguments[0], patterns_name);
    if (!patterns) return nullptr;
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(patterns); ++k) {
      PyObject* const item = PyTuple_GET_ITEM(patterns, k);
      const Pattern& pattern =
          *reinterpret_cast<Pattern*>(PyBytes_AS_STRING(PyTuple_GET_ITEM(item, 1)));
      MOBULA_UNINITIALIZED int64_t slots[kMostSlots];
      if (PyLong_AsLong(PyTuple_GET_ITEM(item, 0)) == state.settings &&
          pattern.read(arguments + 1, count - 1, keywords, slots)) {
        PyObject* const result = launch(pattern, arguments, slots);
        Py_DECREF(patterns);
        return result;
      }
    }
    Py_DECREF(patterns);
  }
  return PyObject_VectorcallMethod(call_name, arguments, count, keywords);
}

// Takes (reading, array, writes). Gives the number by which a rule recognises the array's dtype, or
// None if no rule would accept the array.
PyObject* dtype_of(PyObject*, PyObject* arguments) {
  Rule rule{};
  PyObject* object;
  if (!PyArg_ParseTuple(arguments, "LOL", &rule.reading, &object, &rule.writes)) return nullptr;
  Dense array;
  if (!rule.read_array(object, &array)) Py_RETURN_NONE;
  return PyLong_FromUnsignedLongLong(array.dtype);
}

PyObject* connect_torch(PyObject*, PyObject* arguments) {
  PyObject* addresses;
  if (!PyArg_ParseTuple(arguments, "SOOOOO", &addresses, &torch::guard, &torch::level_holder,
                        &torch::level_key, torch::classes, torch::classes + 1)) {
    return nullptr;
  }
  Py_INCREF(torch::guard);
  Py_INCREF(torch::level_holder);
  Py_INCREF(torch::level_key);
  __builtin_memcpy(&torch::functions, PyBytes_AS_STRING(addresses), sizeof torch::functions);
  Py_RETURN_NONE;
}

// Gives the settings' number, and the device, dtypes and shapes of some contiguous tensors, as
// bytes. They must share the device, and no tracer, mode or autocast may intercept them. Gives None
// for anything else.
PyObject* key_of_tensors(PyObject*, PyObject* tensors) {
  const bool is_list = PyList_Check(tensors) || PyTuple_Check(tensors);
  if (!state.settings || !is_list || torch::is_intercepted()) Py_RETURN_NONE;
  MOBULA_UNINITIALIZED int64_t words[kMostSlots], count = 1, gpu = -1;
  words[0] = state.settings;
  for (Py_ssize_t k = 0; k < PySequence_Fast_GET_SIZE(tensors); ++k) {
    PyObject* const tensor = PySequence_Fast_GET_ITEM(tensors, k);
    PyObject* const type = reinterpret_cast<PyObject*>(Py_TYPE(tensor));
    Dense dense;
    if ((type != torch::classes[0] && type != torch::classes[1]) || !torch::read(tensor, &dense) ||
        count + 1 + dense.rank > kMostSlots) {
      Py_RETURN_NONE;
    }
    if (k > 0 && dense.gpu != gpu) Py_RETURN_NONE;
    gpu = dense.gpu;
    words[count++] = (gpu + 1) << 48 | dense.dtype << 32 | dense.rank;
    for (int d = 0; d < dense.rank; ++d) words[count++] = dense.shape[d];
  }
  if (count == 1 || torch::is_autocasting(gpu)) Py_RETURN_NONE;
  return PyBytes_FromStringAndSize(reinterpret_cast<char*>(words), count * sizeof *words);
}

// As a method descriptor, it is called with the kernel in front and no bound method is made.
struct Method {
  PyObject head;
  vectorcallfunc function;
};

PyObject* bind(PyObject* self, PyObject* kernel, PyObject*) {
  return kernel && kernel != Py_None ? PyMethod_New(self, kernel) : Py_NewRef(self);
}

PyObject* make_method() {
  static PyTypeObject type = {PyVarObject_HEAD_INIT(nullptr, 0)};
  type.tp_name = "mobula_ops.launcher";
  type.tp_basicsize = sizeof(Method);
  type.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR;
  type.tp_vectorcall_offset = sizeof(PyObject);
  type.tp_call = PyVectorcall_Call;
  type.tp_descr_get = bind;
  Method* const method = PyType_Ready(&type) ? nullptr : PyObject_New(Method, &type);
  if (method) method->function = call;
  return reinterpret_cast<PyObject*>(method);
}

}  // namespace launcher

// A new reference to (the method, dtype_of, connect_torch, key_of_tensors, the state's address), or
// null.
MOBULA_FUNC void* launcher_parts() {
  using namespace launcher;
  static PyMethodDef functions[] = {{"dtype_of", dtype_of, METH_VARARGS, nullptr},
                                    {"connect_torch", connect_torch, METH_VARARGS, nullptr},
                                    {"key_of_tensors", key_of_tensors, METH_O, nullptr}};
  const PyGILState_STATE held = PyGILState_Ensure();
  patterns_name = PyUnicode_InternFromString("_patterns");
  call_name = PyUnicode_InternFromString("_call");
  fail_name = PyUnicode_InternFromString("_fail");
  PyObject* const parts =
      Py_BuildValue("NNNNN", make_method(), PyCFunction_New(functions, nullptr),
                    PyCFunction_New(functions + 1, nullptr),
                    PyCFunction_New(functions + 2, nullptr), PyLong_FromVoidPtr(&state));
  PyErr_Clear();
  PyGILState_Release(held);
  return parts;
}
