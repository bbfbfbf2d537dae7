// The toolkit's own cooperative groups, on top of the emulator's barriers and shuffles.
#pragma once

namespace mobula_cuda {
inline int thread_in_block() { return emulator::thread; }
using emulator::lane;
}  // namespace mobula_cuda

#include <mobula/cuda/cooperative_groups.h>
