// Serves the functions of an exported library's C header.
#ifndef MOBULA_EXPORT_FOR_C_H_
#define MOBULA_EXPORT_FOR_C_H_

#include "call.h"

namespace exported::for_c {

inline Array array_of(const mobula_array* given, const char* name) {
  if (!given) return {};
  if (given->dtype <= kAbsent || given->dtype >= kDTypeCount) fail("'", name, "' has no dtype.");
  if (given->rank < 0 || given->rank > MOBULA_MOST_AXES) {
    fail("the rank of '", name, "' must be from 0 to MOBULA_MOST_AXES.");
  }
  const Array array{given->data, given->dtype, Shape::from(given->shape, given->rank)};
  if (array.bytes() && !array.data) fail("'", name, "' has no data.");
  if (array.address() % kDTypes[array.dtype].bytes) fail("'", name, "' is not aligned.");
  return array;
}

class Call : public exported::Call {
 public:
  Call(const Pass& pass, const mobula_options& options, mobula_array* const* results)
      : exported::Call(pass, options), results_(results) {}

  // After a failure, the caller has nothing to free.
  ~Call() override {
    for (mobula_array* const result : new_results_) {
      device().release(result->data), result->data = nullptr;
    }
  }

  void keep_results() { new_results_.clear(); }

  bool wants(int result) const override { return results_[result]; }

 private:
  void* memory_for(int k, const Array& like) override {
    mobula_array* const result = results_[k];
    const char* const name = pass.results[k].name;
    if (!result) fail("the result '", name, "' is missing.");
    if (!result->data) {
      *result = {device().allocate(like.bytes()), like.dtype, like.shape.rank(), {}};
      std::copy(like.shape.begin(), like.shape.end(), result->shape);
      new_results_.push_back(result);
    }
    const Array given = array_of(result, name).require(like.dtype, like.shape, name);
    refuse_overlap(given, name);
    for (const Array& other : given_results_) {
      if (given.overlaps(other)) fail("'", name, "' shares memory with another result.");
    }
    given_results_.push_back(given);
    return given.data;
  }

  mobula_array* const* const results_;
  std::vector<mobula_array*> new_results_;
  std::vector<Array> given_results_;
};

inline const char* run(const Pass& pass, const mobula_options* options,
                       std::initializer_list<const mobula_array*> arguments,
                       std::initializer_list<mobula_array*> results,
                       std::initializer_list<Number> numbers) {
  static thread_local std::string failure;
  failure = failure_of(pass.name, [&] {
    Call call(pass, options ? *options : mobula_options{}, results.begin());
    for (size_t k = 0; k < arguments.size(); ++k) {
      call.arrays[k] = array_of(arguments.begin()[k], pass.arguments[k].name);
    }
    call.numbers = numbers;
    call.run();
    call.keep_results();
  });
  return failure.empty() ? nullptr : failure.c_str();
}

}  // namespace exported::for_c

#endif  // MOBULA_EXPORT_FOR_C_H_
