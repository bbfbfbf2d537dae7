// Serves ONNX Runtime's custom operators. Its interface is a table of functions that only ever
// grows, and this calls them by their positions. So an export needs no header of ONNX Runtime's.
#ifndef MOBULA_EXPORT_FOR_ONNX_H_
#define MOBULA_EXPORT_FOR_ONNX_H_

#include <chrono>
#include <cstdio>
#include <stdexcept>
#include <thread>

#include "node.h"

namespace exported::for_onnx {

// Null stands for success.
using Status = void*;
using Handle = void*;

enum Function {
  kCreateStatus = 0,
  kGetErrorMessage = 2,
  kCreateCustomOpDomain = 26,
  kCustomOpDomain_Add = 27,
  kAddCustomOpDomain = 28,
  kGetTensorMutableData = 51,
  kGetTensorElementType = 60,
  kGetDimensionsCount = 61,
  kGetDimensions = 62,
  kGetTensorTypeAndShape = 65,
  kMemoryInfoGetId = 72,
  kKernelInfoGetAttribute_string = 87,
  kKernelContext_GetInputCount = 88,
  kKernelContext_GetOutputCount = 89,
  kKernelContext_GetInput = 90,
  kKernelContext_GetOutput = 91,
  kReleaseStatus = 93,
  kReleaseTensorTypeAndShapeInfo = 99,
  kKernelContext_GetGPUComputeStream = 193,
  kGetTensorMemoryInfo = 194,
  // This came with 1.17.
  kKernelContext_ParallelFor = 274,
};

// The first release with any number of inputs, of any dtypes.
constexpr uint32_t kOldest = 14;
inline void* const* functions;
inline bool has_parallel_for;

template <typename Result = Status, typename... Arguments>
Result call(Function function, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(functions[function])(arguments...);
}

template <typename... Arguments>
void require(Function function, Arguments... arguments) {
  const Status status = call(function, arguments...);
  if (!status) return;
  const std::string text = call<const char*>(kGetErrorMessage, status);
  call<void>(kReleaseStatus, status);
  fail(text);
}

// Calls a function whose last parameter receives its result.
template <typename Result = Handle, typename... Arguments>
Result get(Function function, Arguments... arguments) {
  Result result{};
  require(function, arguments..., &result);
  return result;
}

inline Array array_of(Handle value) {
  const auto release = [](Handle info) { call<void>(kReleaseTensorTypeAndShapeInfo, info); };
  const std::unique_ptr<void, decltype(release)> info(get(kGetTensorTypeAndShape, value), release);
  std::vector<int64_t> lengths(get<size_t>(kGetDimensionsCount, info.get()));
  require(kGetDimensions, info.get(), lengths.data(), lengths.size());
  const int dtype = get<int>(kGetTensorElementType, info.get());
  return {get(kGetTensorMutableData, value), dtype_numbered(&DType::in_onnx, dtype),
          Shape::from(lengths.data(), lengths.size())};
}

// ONNX Runtime does not tell how many threads a session has. So this gives its pool some tasks that
// all wait for one moment, and counts the threads that have taken one by then.
inline int count_threads(Handle context) {
  struct Count {
    std::chrono::steady_clock::time_point end;
    std::atomic<int> threads;
  } count{std::chrono::steady_clock::now() + std::chrono::milliseconds(2), 0};
  void (*const task)(void*, size_t) = [](void* given, size_t) {
    Count& count = *static_cast<Count*>(given);
    count.threads += std::chrono::steady_clock::now() < count.end;
    std::this_thread::sleep_until(count.end);
  };
  require(kKernelContext_ParallelFor, context, task, size_t(Cpu::all()), size_t(0), &count);
  return std::max<int>(count.threads, 1);
}

// What ONNX Runtime keeps for one node of a session.
struct Instance {
  mobula_options options_for(Handle context) {
    mobula_options options{};
    if (is_on_gpu) {
      const Handle first = get(kKernelContext_GetInput, context, size_t(0));
      options.uses_gpu = true;
      options.gpu = get<int>(kMemoryInfoGetId, get(kGetTensorMemoryInfo, first));
      options.stream = get(kKernelContext_GetGPUComputeStream, context);
    } else if (has_parallel_for) {
      // A thread may be late, so a low count is taken again.
      if (threads < Cpu::all() && tries < 3)
        ++tries, threads = std::max<int>(threads, count_threads(context));
      options.threads = std::max<int>(threads, 1);
    }
    return options;
  }

  const std::string text;
  const bool is_on_gpu;
  const Node node{text};
  std::atomic<int> threads = 0, tries = 0;
};

class Call : public NodeCall {
 public:
  Call(Instance& instance, Handle context)
      : NodeCall(instance.node, instance.options_for(context)), context_(context) {
    node_.require_counts(get<size_t>(kKernelContext_GetInputCount, context),
                         get<size_t>(kKernelContext_GetOutputCount, context));
    for (size_t k = 0; k < node_.operands.size(); ++k) {
      node_.give(*this, k, array_of(get(kKernelContext_GetInput, context, k)));
    }
  }

 private:
  void* output(size_t k, const Array& like) override {
    const Handle value =
        get(kKernelContext_GetOutput, context_, k, like.shape.begin(), size_t(like.shape.rank()));
    const std::string name(node_.results[k]);
    return array_of(value).require(like.dtype, like.shape, name.c_str()).data;
  }

  const Handle context_;
};

// ONNX Runtime turns the exception into an error of its own.
template <typename Function>
void guarded(Word name, const Function& function) {
  const std::string failure = failure_of(name, function);
  if (!failure.empty()) throw std::runtime_error(failure);
}

// OrtCustomOp, for one input and one output that each stand for any number of any dtypes.
struct Operator {
  using Self = const Operator*;
  static constexpr int kAnyDType = 0, kAnyNumber = 2, kDefaultMemory = 0;

  static void* create(Self self, const void*, Handle info) {
    Instance* instance;
    guarded(self->name, [&] {
      size_t size = get<size_t>(kKernelInfoGetAttribute_string, info, "call", nullptr);
      std::vector<char> text(size + 1);
      require(kKernelInfoGetAttribute_string, info, "call", text.data(), &size);
      instance = new Instance{text.data(), self->is_for_gpu};
    });
    return instance;
  }

  static void compute(void* given, Handle context) {
    Instance& instance = *static_cast<Instance*>(given);
    guarded(instance.node.pass.name, [&] { Call(instance, context).run_node(); });
  }

  template <int Value>
  static int constant(Self, size_t) {
    return Value;
  }

  Operator(const char* name, bool is_for_gpu) : name(name), is_for_gpu(is_for_gpu) {}

  uint32_t version = kOldest;
  void* (*create_kernel)(Self, const void*, Handle) = create;
  const char* (*get_name)(Self) = [](Self self) { return self->name; };
  const char* (*provider)(Self) = [](Self self) {
    return self->is_for_gpu ? "CUDAExecutionProvider" : "CPUExecutionProvider";
  };
  int (*input_dtype)(Self, size_t) = constant<kAnyDType>;
  size_t (*input_count)(Self) = [](Self) { return size_t(1); };
  int (*output_dtype)(Self, size_t) = constant<kAnyDType>;
  size_t (*output_count)(Self) = input_count;
  void (*compute_kernel)(void*, Handle) = compute;
  void (*destroy_kernel)(void*) = [](void* instance) { delete static_cast<Instance*>(instance); };
  int (*input_kind)(Self, size_t) = constant<kAnyNumber>;
  int (*output_kind)(Self, size_t) = constant<kAnyNumber>;
  int (*input_memory)(Self, size_t) = constant<kDefaultMemory>;
  int (*fewest_inputs)(Self) = [](Self) { return 1; };
  int (*inputs_share_dtype)(Self) = [](Self) { return 0; };
  int (*fewest_outputs)(Self) = fewest_inputs;
  int (*outputs_share_dtype)(Self) = inputs_share_dtype;
  // The members of later versions.
  void* unused[16] = {};

  const char* name;
  bool is_for_gpu;
};

// OrtApiBase.
struct Base {
  void* const* (*functions)(uint32_t version);
  const char* (*release)();
};

// Each operator has a domain of its own, so that a session can use several libraries.
inline Status add_to(Handle session_options, const Base& base) {
  std::pair<int, int> release;
  std::sscanf(base.release(), "%d.%d", &release.first, &release.second);
  has_parallel_for = release >= std::pair(1, 17);
  functions = base.functions(1);  // Every version that it has gives the whole table.
  const std::string failure = failure_of("RegisterCustomOps", [&] {
    if (release < std::pair<int, int>(1, kOldest))
      fail("this library needs ONNX Runtime 1.14 or later.");
    // These must outlive every session.
    static const std::vector<Handle>& domains = *[] {
      auto* const domains = new std::vector<Handle>;
      for (const Pass& pass : passes) {
        if (pass.is_backward) continue;
        const Handle domain =
            get(kCreateCustomOpDomain, (std::string("mobula.") + pass.name).c_str());
        require(kCustomOpDomain_Add, domain, new Operator(pass.name, false));
        if (kHasGpuCode) require(kCustomOpDomain_Add, domain, new Operator(pass.name, true));
        domains->push_back(domain);
      }
      return domains;
    }();
    for (const Handle domain : domains) require(kAddCustomOpDomain, session_options, domain);
  });
  constexpr int kFail = 1;
  return failure.empty() ? nullptr : call(kCreateStatus, kFail, failure.c_str());
}

}  // namespace exported::for_onnx

#endif  // MOBULA_EXPORT_FOR_ONNX_H_
