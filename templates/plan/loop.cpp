// Runs a plan once for each item of a batch.
#include <cstring>

#include "runner.h"

// Each item's arrays lie one stride after the last item's. If there are several workers, they
// divide the items, and each kernel gets one thread. A worker that fails notes the step and a copy
// of the text, since the original ends with the worker's thread. `free_text` frees that copy.
MOBULA_KERNEL run_for_each_kernel(int workers, const int64_t* words, int64_t items,
                                  const int64_t* starts, const int64_t* strides,
                                  View<int64_t, 2> failures) {
  plan::Runner runner(words);
  runner.uses_one_thread = workers > 1;
  int64_t first, end;
  get_parfor_range(items, get_num_threads(), get_thread_num(), &first, &end);
  const auto address_of = [&](int64_t item, int64_t k) { return starts[k] + item * strides[k]; };
  if (runner.run(first, end, address_of)) return;
  char* const text = new char[std::strlen(runner.failure) + 1];
  failures(get_thread_num(), 0) = runner.position;
  failures(get_thread_num(), 1) = reinterpret_cast<int64_t>(std::strcpy(text, runner.failure));
}

MOBULA_FUNC void free_text(int64_t text) { delete[] reinterpret_cast<char*>(text); }
