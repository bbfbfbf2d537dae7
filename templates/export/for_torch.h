// Registers an exported library's passes as operators of PyTorch. mobula_ops/_export/for_torch.py
// writes their schemas.
#ifndef MOBULA_EXPORT_FOR_TORCH_H_
#define MOBULA_EXPORT_FOR_TORCH_H_

#include "node.h"
#include "torch_tensors.h"

namespace exported::for_torch {

// Takes the pass's arguments from the start of a stack.
inline std::vector<Input> take_inputs(const Pass& pass, Item*& next) {
  std::vector<Input> inputs(pass.arguments.size());
  for (size_t k = 0; k < inputs.size(); ++k, ++next) {
    if (unwrap(*next, pass.arguments[k].is_optional)) inputs[k].given.reset(Handle(*next));
  }
  return inputs;
}

inline int gpu_of(const std::vector<Input>& inputs) {
  constexpr int kUnknown = -2;
  int gpu = kUnknown;
  for (const Input& input : inputs) {
    const int own = input.given ? gpu_of(input.given) : gpu;
    if (gpu != kUnknown && own != gpu) fail("its tensors are on different devices.");
    gpu = own;
  }
  return std::max(gpu, -1);
}

class Call : public exported::Call {
 public:
  Call(const Pass& pass, std::vector<Input>& inputs) : Call(pass, inputs, gpu_of(inputs)) {}

  // Leaves the results on the stack. One that is not wanted is an empty tensor.
  void run_for(Item* stack) {
    run();
    for (size_t k = 0; k < inputs_.size(); ++k) {
      if (pass.arguments[k].is_written) inputs_[k].write_back();
    }
    for (Tensor& result : results_) {
      if (!result) result = empty_like({nullptr, MOBULA_FLOAT32, Shape::of(0)}, gpu_);
    }
    for (Tensor& result : results_) *stack++ = Item(result.release());
  }

  bool wants(int result) const override { return !pass.is_backward || wanted >> result & 1; }

  Item wanted = 0;

 private:
  Call(const Pass& pass, std::vector<Input>& inputs, int gpu)
      : exported::Call(pass, options_for(gpu)),
        inputs_(inputs),
        results_(pass.results.size()),
        gpu_(gpu) {}

  void* memory_for(int k, const Array& like) override {
    return data_of(results_[k] = empty_like(like, gpu_));
  }

  // On a GPU, torch's allocator may hold all the free memory.
  void* scratch_memory(int64_t bytes) override {
    if (gpu_ < 0) return exported::Call::scratch_memory(bytes);
    return data_of(
        scratch_.emplace_back(empty_like({nullptr, MOBULA_UINT8, Shape::of(bytes)}, gpu_)));
  }

  std::vector<Input>& inputs_;
  std::vector<Tensor> results_, scratch_;
  const int gpu_;
};

// The library's own operator. A backward pass also takes a bit for each result that is wanted.
inline void run_own(const Pass& pass, Item* const stack) {
  Item* next = stack;
  std::vector<Input> inputs = take_inputs(pass, next);
  std::vector<Number> numbers;
  numbers.reserve(pass.parameters.size());
  for (const Parameter& parameter : pass.parameters) {
    const bool is_given = unwrap(*next, parameter.is_optional);
    double real;
    std::memcpy(&real, next, sizeof real);
    numbers.push_back(!is_given ? Number() : parameter.is_real ? Number(real) : int64_t(*next));
    ++next;
  }
  Call call(pass, inputs);
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (inputs[k].given) call.arrays[k] = inputs[k].opened();
  }
  call.numbers = std::move(numbers);
  call.wanted = pass.is_backward ? *next : 0;
  call.run_for(stack);
}

// Takes an optional list.
inline std::vector<Item> take_list(Item& list) {
  if (!unwrap(list, true)) return {};
  size_t size;
  require(torch.list_size(Handle(list), &size));
  std::vector<Item> items(size);
  for (size_t k = 0; k < size; ++k) require(torch.list_get_item(Handle(list), k, &items[k]));
  torch.delete_list(Handle(list));
  return items;
}

// Takes a recipe, and gives the field that mobula_ops/glue/torch/ahead_of_time.py has added.
inline std::string take_node_text(Item& recipe) {
  constexpr Word kField = "\"mobula_export\": \"";
  std::string text;
  if (const char* data; unwrap(recipe, true)) {
    require(torch.string_c_str(Handle(recipe), &data));
    text = data;
    torch.delete_string(Handle(recipe));
  }
  const size_t at = text.rfind(kField), start = at + kField.size();
  if (at == text.npos) {
    fail("only the toolkit can run this call. A library serves the calls in an AOTInductor ",
         "package, unless they are of a class or choose a type parameter.");
  }
  return text.substr(start, text.find('"', start) - start);
}

// The overload that the toolkit puts in a graph. See mobula_ops/glue/torch/schema_text.py.
inline void run_in_graph(const Pass& pass, Item* const stack) {
  Item* next = stack;
  std::vector<Input> inputs = take_inputs(pass, next), others;
  for (const Item item : take_list(*next++)) others.push_back({Tensor(Handle(item))});
  take_list(*next++);  // The integers are of no use here.
  const std::string text = take_node_text(*next);
  const Node node(text);
  if (&node.pass != &pass) Node::refuse("function", node.pass.name);
  const auto is_given = [](const Input& x) { return bool(x.given); };
  const size_t count = std::count_if(inputs.begin(), inputs.end(), is_given) + others.size();
  node.require_counts(count, pass.results.size());
  Call call(pass, inputs);
  size_t k = 0;
  for (std::vector<Input>* const list : {&inputs, &others}) {
    for (Input& x : *list) {
      if (x.given) node.give(call, k++, x.opened(), gpu_of(x.given) < 0);
    }
  }
  node.give_constants(call);
  call.run_for(stack);
}

inline void refuse_as_ambiguous(const Pass&, Item*) { fail(kAmbiguous); }

template <void (*Run)(const Pass&, Item*), int K>
void boxed(Item* stack, uint64_t, uint64_t) {
  const std::string failure = failure_of(passes[K].name, [&] { Run(passes[K], stack); });
  // This throws torch's own error.
  if (!failure.empty()) torch.check(false, passes[K].name, "", 0, failure.c_str());
}

// Some operators in one of torch's namespaces. It lasts as long as the process.
class Namespace {
 public:
  // Its kernels yield to the toolkit's, which are registered for single devices.
  explicit Namespace(const char* name) {
    require(torch.library_init_fragment(name, name, 0, &schemas_) ||
            torch.library_init_impl(name, "CompositeExplicitAutogradNonFunctional", name, 0,
                                    &kernels_));
  }

  bool define(const std::string& schema) const {
    return torch.library_def(schemas_, schema.c_str()) == 0;
  }

  void implement(const std::string& schema, Boxed kernel) const {
    require(torch.library_impl(kernels_, schema.substr(0, schema.find('(')).c_str(), kernel));
  }

 private:
  Handle schemas_, kernels_;
};

struct Own {
  const char* schema;
  Boxed kernel;
};

struct InGraph {
  // The identity is the same for two libraries only if they hold the very same operator.
  const char *schema, *identity;
  Boxed kernel, refusal;
};

// If an overload is defined already, that is by the toolkit or by another library.
inline void serve_graphs(std::initializer_list<InGraph> operators) {
  const Namespace overloads("mobula"), served("mobula_export");
  for (const auto& [schema, identity, kernel, refusal] : operators) {
    if (!served.define(std::string(identity) + "() -> ()")) continue;
    overloads.implement(schema, overloads.define(schema) ? kernel : refusal);
  }
}

// Returns null for success, and otherwise the reason. It can be called again.
inline const char* define(const char* name, std::initializer_list<Own> own,
                          std::initializer_list<InGraph> in_graphs) {
  // Python loads this with RTLD_LOCAL, so it must be asked for by name.
  void* const library = dlopen("libtorch_cpu.so", RTLD_NOW | RTLD_NOLOAD);
  if (!library) return "PyTorch has not been loaded.";
  static const std::string& failure = *new std::string(failure_of(name, [&] {
    if (!torch.find_in(library)) fail("this library needs PyTorch 2.8 or later.");
    const Namespace space(name);
    for (const auto& [schema, kernel] : own) {
      if (!space.define(schema))
        fail("PyTorch refuses ", schema, ". Has another library this name?");
      space.implement(schema, kernel);
    }
    if (torch.is_since_2_10) serve_graphs(in_graphs);
  }));
  return failure.empty() ? nullptr : failure.c_str();
}

}  // namespace exported::for_torch

#endif  // MOBULA_EXPORT_FOR_TORCH_H_
