// What device code takes from PyTorch's headers, for a CPU and for a GPU. PyTorch is not needed.
#ifndef MOBULA_CUDA_TORCH_H_
#define MOBULA_CUDA_TORCH_H_

#include <cassert>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "../atomic.h"
#include "../math.h"
#include "../narrow_floats.h"

#define C10_HOST_DEVICE __host__ __device__
#define C10_DEVICE __device__
#define C10_WARP_SIZE 32
#define CUDA_KERNEL_ASSERT(...) assert(__VA_ARGS__)
#ifdef MOBULA_WITH_DEVICE_CODE
#define CUDA_KERNEL_LOOP(i, n) CUDA_KERNEL_LOOP_TYPE(i, n, int)
#define CUDA_KERNEL_LOOP_TYPE(i, n, Index) \
  for (Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)
#endif

namespace c10 {
using Half = mobula_ops::half;
using BFloat16 = mobula_ops::bfloat16;
namespace cuda {
namespace compat = mobula_ops::math;
}
}  // namespace c10

namespace at {

using namespace c10;

// Only host code has tensors, but a struct that device code shares with it may name them.
class Tensor;

template <typename T>
using opmath_type = mobula_ops::acc_t<T>;
template <typename T, bool is_cuda = true>
using acc_type = std::conditional_t<std::is_integral_v<T>, std::int64_t, opmath_type<T>>;

template <typename T>
struct DefaultPtrTraits {};
template <typename T>
struct RestrictPtrTraits {};

// Its array is always dense. The compiler's reader knows operator[], and checks its index.
template <typename T, std::size_t N, template <typename> class Traits = DefaultPtrTraits,
          typename Index = std::int64_t>
struct GenericPackedTensorAccessor {
  T* data_;
  std::int64_t sizes_[N];

  MOBULA_INLINE T* data() const { return data_; }
  MOBULA_INLINE Index size(int axis) const { return Index(sizes_[axis]); }
  MOBULA_INLINE Index stride(int axis) const { return Index(stride_from<0>(axis)); }

  MOBULA_INLINE decltype(auto) operator[](Index i) const {
    if constexpr (N == 1) {
      return data_[i];
    } else {
      GenericPackedTensorAccessor<T, N - 1, Traits, Index> row{data_ + i * stride(0), {}};
      for (std::size_t k = 1; k < N; ++k) row.sizes_[k - 1] = sizes_[k];
      return row;
    }
  }

 private:
  template <int K>
  MOBULA_INLINE std::int64_t stride_from(int axis) const {
    if constexpr (K == N) {
      return 1;
    } else {
      return (K > axis ? sizes_[K] : 1) * stride_from<K + 1>(axis);
    }
  }
};

#define MOBULA_TORCH_ACCESSOR(name, ...)                                                    \
  template <typename T, std::size_t N, template <typename> class Traits = DefaultPtrTraits, \
            typename Index = __VA_ARGS__>                                                   \
  using name = GenericPackedTensorAccessor<T, N, Traits, Index>;
MOBULA_TORCH_ACCESSOR(TensorAccessor, std::int64_t)
MOBULA_TORCH_ACCESSOR(PackedTensorAccessor, std::int64_t)
MOBULA_TORCH_ACCESSOR(PackedTensorAccessor64, std::int64_t)
MOBULA_TORCH_ACCESSOR(PackedTensorAccessor32, std::int32_t)
#undef MOBULA_TORCH_ACCESSOR

template <typename T>
MOBULA_INLINE T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

template <typename T>
struct numeric_limits : std::numeric_limits<T> {
  using Standard = std::numeric_limits<T>;
  MOBULA_INLINE static T upper_bound() {
    return Standard::has_infinity ? Standard::infinity() : Standard::max();
  }
  MOBULA_INLINE static T lower_bound() {
    return Standard::has_infinity ? T(-Standard::infinity()) : Standard::lowest();
  }
};

namespace cuda {
template <typename T>
MOBULA_INLINE T ATenCeilDiv(T a, T b) {
  return ceil_div(a, b);
}
}  // namespace cuda

namespace native {
template <typename T, typename Index>
MOBULA_INLINE void fastAtomicAdd(T* array, Index index, Index, std::common_type_t<T> value, bool) {
  mobula_ops::atomic_add<T>(value, array + index);
}
}  // namespace native

}  // namespace at

namespace torch {
using namespace at;
}

template <typename T>
MOBULA_INLINE T gpuAtomicAdd(T* address, std::common_type_t<T> value) {
  return mobula_ops::atomic_add<T>(value, address);
}
template <typename T>
MOBULA_INLINE void gpuAtomicAddNoReturn(T* address, std::common_type_t<T> value) {
  mobula_ops::atomic_add<T>(value, address);
}

#ifdef __NVCC__
// PyTorch adds the types that CUDA's own function lacks.
template <typename T, std::enable_if_t<std::is_integral_v<T>, int> = 0>
__device__ inline T atomicAdd(T* address, std::common_type_t<T> value) {
  return mobula_ops::atomic_add<T>(value, address);
}
#endif

#endif  // MOBULA_CUDA_TORCH_H_
