// Runs a schedule once for each item of a batch.
#include <cstring>

#include "schedule.h"

// Each item's arrays lie one stride after the last item's. If there are several workers, they
// divide the items, and each kernel gets one thread. A worker that fails notes the step and a copy
// of the text, since the original ends with the worker's thread. `free_text` frees that copy.
MOBULA_KERNEL run_for_each_kernel(int workers, const int64_t* words, int64_t items, int64_t arrays,
                                  const int64_t* starts, const int64_t* strides,
                                  View<int64_t, 2> failures) {
  schedule::Runner runner(words);
  runner.uses_one_thread = workers > 1;
  std::vector<int64_t> addresses(arrays);
  int64_t item, end;
  get_parfor_range(items, get_num_threads(), get_thread_num(), &item, &end);
  for (; item < end; ++item) {
    for (int64_t k = 0; k < arrays; ++k) addresses[k] = starts[k] + item * strides[k];
    if (!runner.run(addresses.data())) {
      char* const text = new char[std::strlen(runner.failure) + 1];
      failures(get_thread_num(), 0) = runner.position;
      failures(get_thread_num(), 1) = reinterpret_cast<int64_t>(std::strcpy(text, runner.failure));
      return;
    }
  }
}

MOBULA_FUNC void free_text(int64_t text) { delete[] reinterpret_cast<char*>(text); }
