// A call in a stored graph. mobula_ops/_operators/exported.py writes its text, and explains it.
#ifndef MOBULA_EXPORT_NODE_H_
#define MOBULA_EXPORT_NODE_H_

#include <string_view>

#include "call.h"

namespace exported {

using Word = std::string_view;

constexpr const char* kAmbiguous =
    "two exported libraries in this process hold different operators of this name, so a graph "
    "cannot tell which is meant. Rename one.";

// The position of the item with this name, or -1.
template <typename Named>
int position_of(Word name, const std::vector<Named>& items) {
  for (size_t k = 0; k < items.size(); ++k) {
    if (name == items[k].name) return k;
  }
  return -1;
}

// The text must outlive this.
class Node {
 public:
  static Word name_in(Word text) { return text.substr(0, text.find(' ')); }

  explicit Node(Word text) : pass(pass_named(next_word(text))) {
    for (Word word; (word = next_word(text)) != "->";) {
      if (word.empty()) fail("the graph's node is damaged.");
      operands.push_back(word);
    }
    for (Word word; !(word = next_word(text)).empty();) {
      (word.find('=') == word.npos ? results : constants_).push_back(word);
    }
  }

  void require_counts(size_t operand_count, size_t result_count) const {
    if (operand_count == operands.size() && result_count == results.size()) return;
    fail("the graph's node has other operands or results than its text names.");
  }

  // `is_on_host` matters only for a number, which may be there although the call is on a GPU.
  void give(Call& call, size_t position, const Array& operand, bool is_on_host = false) const {
    const Word word = operands[position];
    if (word.back() == '=') {
      parameter(call, word) =
          is_on_host ? number_in(operand, Cpu(1)) : number_in(operand, call.device());
    } else if (const int k = position_of(word, pass.arguments); k >= 0) {
      call.arrays[k] = operand;
    } else if (word != kUnused && !pass.is_backward) {  // Backward is offered more than it reads.
      refuse("input", word);
    }
  }

  void give_constants(Call& call) const {
    for (const Word word : constants_) {
      const char *const first = word.data() + word.find('=') + 1, *const last =
                                                                      word.data() + word.size();
      const auto is_read = [&](auto& value) {
        const auto [end, error] = std::from_chars(first, last, value);
        return end == last && error == std::errc();
      };
      int64_t whole;
      double real;
      Number& number = parameter(call, word);
      number = is_read(whole) ? Number(whole) : is_read(real) ? Number(real) : Number();
      if (!number) fail("the graph's '", word, "' gives no number.");
    }
  }

  [[noreturn]] static void refuse(const char* noun, Word name) {
    fail("the graph names the ", noun, " '", name, "', which this library lacks. Export both ",
         "from the same operator.");
  }

  static constexpr Word kUnused = "-";
  const Pass& pass;
  std::vector<Word> operands, results;

 private:
  static Word next_word(Word& text) {
    const Word word = name_in(text);
    text.remove_prefix(std::min(word.size() + 1, text.size()));
    return word;
  }

  static const Pass& pass_named(Word name) {
    const int k = position_of(name, passes);
    if (k < 0) refuse("function", name);
    return passes[k];
  }

  Number& parameter(Call& call, Word word) const {
    const Word name = word.substr(0, word.find('='));
    const int k = position_of(name, pass.parameters);
    if (k < 0) refuse("parameter", name);
    return call.numbers[k];
  }

  static Number number_in(const Array& array, const Device& device) {
    if (array.shape.size() != 1) fail("a parameter is an array, and not one number.");
    const auto read = [&](auto value) {
      return device.read(&value, array.data, sizeof value), value;
    };
    if (array.dtype == MOBULA_FLOAT32) return double(read(float()));
    if (array.dtype == MOBULA_FLOAT64) return read(double());
    if (array.dtype == MOBULA_BOOL) return int64_t(read(bool()));
    if (array.dtype == MOBULA_INT32) return int64_t(read(int32_t()));
    if (array.dtype == MOBULA_INT64) return read(int64_t());
    fail("a parameter that is a tensor cannot be ", kDTypes[array.dtype].name, ".");
  }

  std::vector<Word> constants_;
};

// For a host whose arrays never change. An input that is written is first copied to its result.
class NodeCall : public Call {
 public:
  NodeCall(const Node& node, const mobula_options& options)
      : Call(node.pass, options), node_(node) {}

  // The operands have been given.
  void run_node() {
    node_.give_constants(*this);
    for (const Word name : node_.results) {
      const int k = position_of(name, pass.arguments);
      const bool is_known =
          k >= 0 ? pass.arguments[k].is_written : position_of(name, pass.results) >= 0;
      if (!is_known && name != Node::kUnused) Node::refuse("result", name);
    }
    for (size_t k = 0; k < arrays.size(); ++k) {
      if (!pass.arguments[k].is_written || !arrays[k]) continue;
      void* const copy = memory_named(pass.arguments[k].name, arrays[k]);
      device().copy(copy, arrays[k].data, arrays[k].bytes());
      arrays[k].data = copy;
    }
    run();
  }

  bool wants(int result) const override { return find(pass.results[result].name) >= 0; }

 protected:
  // Gives the memory of the node's result at this position.
  virtual void* output(size_t position, const Array& like) = 0;

  const Node& node_;

 private:
  int find(Word name) const {
    const auto found = std::find(node_.results.begin(), node_.results.end(), name);
    return found == node_.results.end() ? -1 : found - node_.results.begin();
  }

  void* memory_named(Word name, const Array& like) {
    const int position = find(name);
    return position < 0 ? scratch_memory(like.bytes()) : output(position, like);
  }

  void* memory_for(int k, const Array& like) override {
    return memory_named(pass.results[k].name, like);
  }
};

}  // namespace exported

#endif  // MOBULA_EXPORT_NODE_H_
