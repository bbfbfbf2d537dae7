// Runs a schedule once for each item of a batch, in order.
#include "schedule.h"

// After each item, every address moves on by its stride. Returns the text of a failure, or null.
MOBULA_FUNC void* run_for_each(const int64_t* words, int64_t items, int64_t arrays,
                               int64_t* addresses, const int64_t* strides, int64_t* failed_step) {
  schedule::Runner runner(words);
  for (int64_t item = 0; item < items && runner.run(addresses); ++item) {
    for (int64_t k = 0; k < arrays; ++k) addresses[k] += strides[k];
  }
  *failed_step = runner.position;
  return const_cast<char*>(runner.failure);
}
