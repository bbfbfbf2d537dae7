// Runs a plan once for each item of a batch, or of some lists.
#include <cstring>

#include "runner.h"

// If there are several workers, they divide the items, and each kernel gets one thread.

// A worker that fails notes where, and a copy of the text, since the original ends with the
// worker's thread. `free_text` frees that copy.
static void note_failure(int64_t* row, int64_t where, const char* text) {
  row[0] = where;
  row[1] = reinterpret_cast<int64_t>(std::strcpy(new char[std::strlen(text) + 1], text));
}

// Each item's arrays lie one stride after the last item's.
MOBULA_KERNEL run_for_each_kernel(int workers, const int64_t* words, int64_t items,
                                  const int64_t* starts, const int64_t* strides,
                                  View<int64_t, 2> failures) {
  plan::Runner runner(words);
  runner.uses_one_thread = workers > 1;
  int64_t first, end;
  get_parfor_range(items, get_num_threads(), get_thread_num(), &first, &end);
  const auto address_of = [&](int64_t item, int64_t k) { return starts[k] + item * strides[k]; };
  if (runner.run(first, end, address_of)) return;
  note_failure(&failures(get_thread_num(), 0), runner.position, runner.failure);
}

// Each item has its own plan, which starts at one of the words, and its own row of addresses.
MOBULA_KERNEL run_each_kernel(int workers, const int64_t* words, const int64_t* starts,
                              View<const int64_t, 2> addresses, View<const int64_t, 1> items,
                              int64_t* taken, View<int64_t, 2> failures) {
  for (int64_t k; (k = atomic_add(int64_t(1), taken)) < items.size();) {
    plan::Runner runner(words + starts[items(k)]);
    runner.uses_one_thread = workers > 1;
    if (runner.run(items(k), items(k) + 1, addresses)) continue;
    return note_failure(&failures(get_thread_num(), 0), items(k), runner.failure);
  }
}

MOBULA_FUNC void free_text(int64_t text) { delete[] reinterpret_cast<char*>(text); }
