// Launches a `__global__` function on a GPU, or else the checked text that stands for it.
#ifndef MOBULA_CUDA_ON_GPU_H_
#define MOBULA_CUDA_ON_GPU_H_

#include "../gpu/launch.h"
#include "launch.h"

namespace mobula_cuda {

// The bound on its registers lets it take any block that the author's function takes.
template <typename Body>
__global__ void __launch_bounds__(1024) with_checks(Body body) {
  body();
}

template <typename... Parameters>
void start(void (*kernel)(Parameters...), Sizes grid, Sizes block, int64_t shared,
           mobula_ops::Stream stream, std::common_type_t<Parameters>... arguments) {
  using mobula_ops::mobula_detail::gpu::require;
  if (is_empty(grid)) return;
#if USING_CUDA
  if (shared > 48 << 10) {
    require(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, int(shared)));
  }
#endif
  void* addresses[] = {&arguments..., nullptr};
  require(MOBULA_RUNTIME(LaunchKernel)(MOBULA_KERNEL_HANDLE(kernel), dim3(grid.x, grid.y, grid.z),
                                       dim3(block.x, block.y, block.z), addresses, shared, stream));
}

// `Checked` is the body of the checked text, or std::nullptr_t if there is none.
template <typename Checked>
struct Launcher {
  mobula_ops::Stream stream;
  bool needs_checks;
  Checked checked;

  template <typename Kernel, typename... Arguments>
  void operator()(Kernel kernel, Sizes grid, Sizes block, int64_t shared,
                  const Arguments&... arguments) const {
    if constexpr (!std::is_null_pointer_v<Checked>) {
      if (needs_checks) return start(with_checks<Checked>, grid, block, shared, stream, checked);
    }
    start(kernel, grid, block, shared, stream, arguments...);
  }
};

}  // namespace mobula_cuda

#endif  // MOBULA_CUDA_ON_GPU_H_
