// The pinned memory in which a GPU's thread leaves its failure for the host. See report.h.
#ifndef MOBULA_GPU_REPORT_LAYOUT_H_
#define MOBULA_GPU_REPORT_LAYOUT_H_

#include <cstdint>

namespace mobula_ops::mobula_detail::gpu {

// mobula_ops/_kernels/reports.py has the same layout. In `text`, the bytes 1, 2 and 3 are
// placeholders for the next element of `values`, read as an int64_t, a uint64_t or a double.
struct Report {
  int32_t is_ready, origin, length, count;
  int64_t device;
  // The host calls this to wait for the device before it clears the report. Otherwise other threads
  // of the failed launch could report the failure again.
  void (*drain)(int device);
  uint64_t values[16];
  char text[864];
};

}  // namespace mobula_ops::mobula_detail::gpu

#endif  // MOBULA_GPU_REPORT_LAYOUT_H_
