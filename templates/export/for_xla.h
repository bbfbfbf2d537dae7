// Serves XLA's custom calls. The types are those parts of its foreign function interface, in
// version 0.1 and later, that are used here. So an export needs no header of XLA's.
#ifndef MOBULA_EXPORT_FOR_XLA_H_
#define MOBULA_EXPORT_FOR_XLA_H_

#include "node.h"

namespace exported::for_xla {

// Each of XLA's structs starts with its own size, and a list of extensions.
struct Start {
  size_t size;
  void* extensions;
};

struct Version : Start {
  int major, minor;
};

struct Api : Start {
  Version version;
  const void* internal;
  // Each takes a struct of arguments, and returns an error or null.
  void* (*functions[18])(void*);
};
enum { kNewError = 0, kDestroyError = 2, kStream = 4, kThreadCount = 12, kGpuNumber = 17 };

struct Buffer : Start {
  int dtype;
  void* data;
  int64_t rank, *lengths;
};

struct Buffers : Start {
  int64_t count;
  int* kinds;
  Buffer** items;
};

struct Span {
  const char* data;
  size_t size;
};

struct Attributes : Start {
  int64_t count;
  int* kinds;
  Span **names, **items;
};
constexpr int kTextAttribute = 4, kInvalidArgument = 3;

struct Frame : Start {
  const Api* api;
  void* context;
  int stage;
  Buffers operands, results;
  Attributes attributes;
};

// With this extension, XLA only asks about the handler.
struct Question {
  size_t size;
  int kind;
  void* next;
  struct Answer {
    size_t size;
    Version version;
    uint32_t traits;
  }* answer;
};
constexpr int kQuestion = 1;

// Calls one of the functions that set a value, given the context. Returns false if it has none.
template <typename Value>
bool ask(const Frame& frame, int function, Value& value) {
  struct : Start {
    void* context;
    Value value;
  } arguments{{sizeof arguments, nullptr}, frame.context, value};
  struct : Start {
    void* error;
  } failed{{sizeof failed, nullptr}, frame.api->functions[function](&arguments)};
  if (failed.error) frame.api->functions[kDestroyError](&failed);
  value = arguments.value;
  return !failed.error;
}

// XLA has a stream only for a GPU, and a pool of threads only for a CPU.
inline mobula_options options_of(const Frame& frame) {
  mobula_options options{};
  int64_t threads = 0, *address = &threads;
  if (ask(frame, kThreadCount, address)) options.threads = threads;
  options.uses_gpu =
      !threads && ask(frame, kStream, options.stream) && ask(frame, kGpuNumber, options.gpu);
  return options;
}

inline Array array_of(const Buffer* buffer) {
  const mobula_dtype dtype = dtype_numbered(&DType::in_xla, buffer->dtype);
  return {buffer->data, dtype, Shape::from(buffer->lengths, buffer->rank)};
}

class Call : public NodeCall {
 public:
  Call(const Node& node, const Frame& frame) : NodeCall(node, options_of(frame)), frame_(frame) {
    node.require_counts(frame.operands.count, frame.results.count);
    for (int64_t k = 0; k < frame.operands.count; ++k) {
      node.give(*this, k, array_of(frame.operands.items[k]));
    }
    for (int64_t k = 0; k < frame.results.count; ++k) {
      const Array result = array_of(frame.results.items[k]);
      if (node.results[k] == Node::kUnused) device().clear(result.data, result.bytes());
    }
  }

 private:
  void* output(size_t k, const Array& like) override {
    const std::string name(node_.results[k]);
    return array_of(frame_.results.items[k]).require(like.dtype, like.shape, name.c_str()).data;
  }

  const Frame& frame_;
};

// A graph names an operator, but not its library. So the package lists here each name that another
// library uses for another operator.
class Ambiguities {
 public:
  void add(const char* name) {
    const std::lock_guard<std::mutex> lock(lock_);
    names_.push_back(name), names_.push_back(std::string(name) + "_backward");
  }

  void refuse(Word name) {
    const std::lock_guard<std::mutex> lock(lock_);
    if (std::count(names_.begin(), names_.end(), name)) fail(kAmbiguous);
  }

 private:
  std::mutex lock_;
  std::vector<std::string> names_;
};
inline Ambiguities& ambiguities = *new Ambiguities;

inline void* handle(void* given, bool is_from_graph) {
  const Frame& frame = *static_cast<Frame*>(given);
  if (auto* question = static_cast<Question*>(frame.extensions);
      question && question->kind == kQuestion) {
    // XLA drops old versions, but has only ever added to what is used here. Old releases, which
    // take only 0.1, do not tell theirs.
    const int minor = frame.api ? frame.api->version.minor : 1;
    question->answer->version = {{sizeof(Version), nullptr}, 0, minor};
    question->answer->traits = 0;
    return nullptr;
  }
  const Attributes& attributes = frame.attributes;
  const bool has_text = attributes.count == 1 && attributes.kinds[0] == kTextAttribute;
  const Word text = has_text ? Word(attributes.items[0]->data, attributes.items[0]->size) : "";
  const std::string failure = failure_of(Node::name_in(text), [&] {
    if (is_from_graph) ambiguities.refuse(Node::name_in(text));
    const Node node(text);
    Call(node, frame).run_node();
  });
  struct : Start {
    const char* text;
    int code;
  } error{{sizeof error, nullptr}, failure.c_str(), kInvalidArgument};
  return failure.empty() ? nullptr : frame.api->functions[kNewError](&error);
}

}  // namespace exported::for_xla

#endif  // MOBULA_EXPORT_FOR_XLA_H_
