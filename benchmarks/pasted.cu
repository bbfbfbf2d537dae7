// Kernels as people write them for CUDA. pasted.cpp has the first four as parfor loops.

__global__ void swish(int n, const float* x, float* y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] / (1 + __expf(-x[i]));
}

__global__ void biased(int n, int c, const float* x, const float* bias, float* y) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n * c; i += blockDim.x * gridDim.x) {
    y[i] = fmaxf(x[i] + bias[i % c], 0);
  }
}

__global__ void laplace(int h, int w, const float* x, float* y) {
  const int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
  if (i < 1 || j < 1 || i >= h - 1 || j >= w - 1) return;
  const float* p = x + i * w + j;
  y[i * w + j] = p[-w] + p[-1] + p[1] + p[w] - 4 * p[0];
}

__global__ void nearest(int n, int m, const float3* points, const float3* others, float* y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  const float3 p = points[i];
  float best = 1e30f;
  for (int j = 0; j < m; ++j) {
    const float a = p.x - others[j].x, b = p.y - others[j].y, c = p.z - others[j].z;
    if (a * a + b * b + c * c < best) best = a * a + b * b + c * c;
  }
  y[i] = best;
}

constexpr int kTile = 16;

__global__ void product(int n, const float* a, const float* b, float* y) {
  __shared__ float left[kTile][kTile], right[kTile][kTile];
  const int tx = threadIdx.x, ty = threadIdx.y;
  const int i = blockIdx.y * kTile + ty, j = blockIdx.x * kTile + tx;
  float sum = 0;
  for (int start = 0; start < n; start += kTile) {
    left[ty][tx] = i < n && start + tx < n ? a[i * n + start + tx] : 0;
    right[ty][tx] = j < n && start + ty < n ? b[(start + ty) * n + j] : 0;
    __syncthreads();
    for (int k = 0; k < kTile; ++k) sum += left[ty][k] * right[k][tx];
    __syncthreads();
  }
  if (i < n && j < n) y[i * n + j] = sum;
}

__device__ float warp_sum(float value) {
  for (int offset = 16; offset > 0; offset /= 2) value += __shfl_xor_sync(~0u, value, offset);
  return value;
}

// A warp for each row.
__global__ void normalise(int n, int c, const float* x, float* y) {
  const int i = blockIdx.x * blockDim.x / 32 + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (i >= n) return;
  float squares = 0;
  for (int j = lane; j < c; j += 32) squares += x[i * c + j] * x[i * c + j];
  const float scale = rsqrtf(warp_sum(squares) / c);
  for (int j = lane; j < c; j += 32) y[i * c + j] = x[i * c + j] * scale;
}
