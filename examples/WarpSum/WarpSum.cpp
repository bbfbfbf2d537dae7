// Plain CUDA beside a portable kernel: on a GPU, one warp sums each row.
#if USING_CUDA
template <typename T>
__global__ void sum_by_warp(View<const T, 2> x, T* out) {
  acc_t<T> sum = 0;
  for (int64_t j = threadIdx.x; j < x.shape(1); j += 32) sum += x(blockIdx.x, j);
  for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

template <typename T>
MOBULA_FUNC void row_sums(Stream stream, View<const T, 2> x, T* out) {
  CHECK_LE(x.shape(0), INT_MAX);
  if (x.shape(0) > 0) sum_by_warp<<<x.shape(0), 32, 0, stream>>>(x, out);
}
#else
template <typename T>
MOBULA_KERNEL row_sums_kernel(View<const T, 2> x, T* out) {
  parfor(x.shape(0), [&](int64_t i) {
    acc_t<T> sum = 0;
    for (int64_t j = 0; j < x.shape(1); ++j) sum += x(i, j);
    out[i] = sum;
  });
}
#endif
