"""Kernels as people write them for CUDA, each with its launch and with NumPy for the same work."""

from typing import Any, NamedTuple

import numpy as np

import mobula

HEADERS = """
#include <torch/extension.h>
#include <cuda_fp16.h>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;
#define FULL 0xffffffffu
#define EACH(i, n) \\
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)
template <typename T> __device__ __forceinline__ T warp_sum(T v) {
  for (int offset = warpSize / 2; offset > 0; offset >>= 1) v += __shfl_xor_sync(FULL, v, offset);
  return v;
}
"""
# One case of each kind: independent threads, barriers and shuffles.
SOME = ["two axes", "tiles of a product", "a softmax"]


class Case(NamedTuple):
    """The kernel has `int n, int c, const T* x, T* w, T* y`, with x[n, c], w[c] and y[n, c]."""

    body: str
    reference: Any
    grid: Any = "n"
    block: Any = 64
    shared: Any = 0
    helpers: str = ""
    # Why its gradient is refused, if it is.
    refusal: str = ""
    # Whether it counts on a warp's threads running in step, as the emulator's do not.
    needs_lockstep: bool = False

    def source(self):
        head = "template <typename T> __global__ void sample(int n, int c, const T* x, T* w, T* y)"
        return f"{HEADERS}{self.helpers}\n{head} {{\n{self.body}\n}}"

    def operator(self):
        launch = {"grid": self.grid, "block": self.block, "shared": self.shared}
        return mobula.from_kernel(
            self.source(), "x[n, c], w[c] -> y[n, c]", publish=False, **launch
        )


def inputs(n=5, c=76, dtype=float):
    random = np.random.default_rng(n)
    return [random.uniform(-1, 1, shape).astype(dtype) for shape in ((n, c), c)]


def in_columns(x, *columns):
    """Zeros like x, whose first columns are these."""
    y = np.zeros_like(x)
    for k, column in enumerate(columns):
        y[:, k] = column
    return y


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


def recurrence(x, w):
    y, state = np.zeros_like(x), np.zeros((32, 4))
    for t in range(len(x)):
        state = state * np.tanh(w[:4]) + np.outer(x[t, :32], x[t, :4])
        y[t, :32] = state @ x[t, 4:8]
    return y


def per_warp(x, function):
    """Applies a function of 32 lanes to the first 64 columns."""
    y = np.zeros_like(x)
    y[:, :64] = np.apply_along_axis(function, 1, x[:, :64].reshape(-1, 32)).reshape(-1, 64)
    return y


ROW = "const int t = threadIdx.x; x += blockIdx.x * c, y += blockIdx.x * c;"
LANES = np.arange(32)

INDEPENDENT = {
    "a guard": Case(
        """const int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i >= n * c) return;
        y[i] = __ldg(x + i) * exp(w[i % c]);""",
        lambda x, w: x * np.exp(w),
        grid="(n * c + 63) // 64",
    ),
    "a loop in strides": Case(
        "EACH(i, n * c) y[i] = max(x[i], T(0.2)) * rsqrt(2 + w[i % c]);",
        lambda x, w: np.maximum(x, 0.2) / np.sqrt(2 + w),
        grid=2,
    ),
    "a grid that is too small": Case(
        """const size_t i = size_t(blockDim.x) * blockIdx.x + threadIdx.x;
        if (i < n * c) y[i] = x[i];""",
        lambda x, w: x * (np.arange(x.size) < 128).reshape(x.shape),
        grid=2,
    ),
    "two axes": Case(
        """const int j = threadIdx.x + blockIdx.x * blockDim.x;
        const int i = blockIdx.y * blockDim.y + threadIdx.y;
        if (i < n && j < c) y[i * c + j] = x[i * c + j] * w[j] + i;""",
        lambda x, w: x * w + np.arange(len(x))[:, None],
        grid=("(c + 15) // 16", "(n + 3) // 4"),
        block=(16, 4),
    ),
    "three axes, and strides within a row": Case(
        """const int i = blockIdx.z, thread = threadIdx.x + 4 * (threadIdx.y + 3 * threadIdx.z);
        for (int j = thread; j < c; j += 24) y[i * c + j] = sin(x[i * c + j]) * w[c - 1 - j];""",
        lambda x, w: np.sin(x) * w[::-1],
        grid=(1, 1, "n"),
        block=(4, 3, 2),
    ),
    "a sum in each thread, added atomically": Case(
        f"""{ROW} T sum = 0;
        for (int j = t; j < c; j += blockDim.x) sum += x[j] * w[j];
        atomicAdd(&y[0], sum), gpuAtomicAdd(y + 1, sum * 2);""",
        lambda x, w: in_columns(x, x @ w, 2 * x @ w),
    ),
    "vectors and casts": Case(
        """using V = std::conditional_t<sizeof(T) == 4, float4, double4>;
        EACH(i, n * c / 4) {
          V v = reinterpret_cast<const V*>(x)[i];
          const V& u = (const V&)w[i * 4 % c];
          v.x *= u.y, v.w += u.z * v.y;
          ((V*)y)[i] = v;
        }""",
        lambda x, w: (
            x
            + np.stack(
                [x[:, ::4] * (w[1::4] - 1), 0 * x[:, ::4], 0 * x[:, ::4], w[2::4] * x[:, 1::4]], 2
            ).reshape(x.shape)
        ),
        grid=3,
    ),
    "floats that travel as integers": Case(
        """using Bits = std::conditional_t<sizeof(T) == 8, longlong2, int4>;
        EACH(i, n * c * sizeof(T) / 16) {
          Bits bits = __ldcs(reinterpret_cast<const Bits*>(x) + i);
          T numbers[16 / sizeof(T)];
          memcpy(numbers, &bits, sizeof bits);
          for (T& v : numbers) v *= v;
          memcpy(&bits, numbers, sizeof bits);
          __stcs((Bits*)y + i, bits);
        }""",
        lambda x, w: x * x,
        grid=1,
    ),
    "four numbers for each thread, behind a guard": Case(
        """const int i = (blockIdx.x * blockDim.x + threadIdx.x) * 4;
        if (i + 3 < n * c - 2)
          for (int k = 0; k < 4; ++k) y[i + k] = x[i + k] * w[i % c + k] + i / c;""",
        lambda x, w: (
            (x * w + np.arange(len(x))[:, None]) * (np.arange(x.size) < x.size - 4).reshape(x.shape)
        ),
        grid="n * c // 256 + 1",
    ),
    "a guard that wraps round": Case(
        """const unsigned j = threadIdx.x + -2;
        if (j < c) y[blockIdx.x * c + j] = x[blockIdx.x * c + j] * w[j];""",
        lambda x, w: x * w,
        block=128,
    ),
    "strides that start before the row": Case(
        f"""{ROW} T sum = 0;
        for (int j = 3 - c % 16 + threadIdx.x - 5; j < c; j += blockDim.x)
          if (j >= 0) sum += x[j] * w[j];
        for (unsigned j = threadIdx.x + -2; j < c; j += 64) sum += x[j];
        atomicAdd(y, sum);""",
        lambda x, w: in_columns(x, x @ w + x[:, np.arange(x.shape[1]) % 64 < 62].sum(1)),
    ),
    "a sign taken from the bits": Case(
        """EACH(i, n * c)
          y[i] = __uint_as_float(__float_as_uint(float(int(x[i] * 9) + x[i] * 0)) ^ 1u << 31);""",
        lambda x, w: -np.trunc(x * 9),
        refusal="it makes a float from the bits of another",
    ),
    "a maximum by exchange": Case(
        f"{ROW} for (int j = t; j < c; j += 64) most(y, x[j] + 1);",
        lambda x, w: in_columns(x, x.max(1) + 1),
        helpers="""template <typename T> __device__ void most(T* address, T value) {
          using Bits = std::conditional_t<sizeof(T) == 4, int, unsigned long long>;
          Bits old = *(Bits*)address, expected;
          do {
            const T larger = fmax(value, reinterpret_cast<T&>(expected = old));
            old = atomicCAS((Bits*)address, expected, *(const Bits*)&larger);
          } while (old != expected);
        }""",
        refusal="it makes a float from the bits of another",
    ),
}

BLOCKS = {
    "a tree of sums": Case(
        f"""{ROW} __shared__ T part[64]; part[t] = 0;
        for (int j = t; j < c; j += blockDim.x) part[t] += x[j] * w[j];
        for (int half = blockDim.x / 2; half; half >>= 1) {{
          __syncthreads();
          if (t < half) part[t] += part[t + half];
        }}
        __syncthreads();
        for (int j = t; j < c; j += blockDim.x) y[j] = x[j] * part[0];""",
        lambda x, w: x * (x @ w)[:, None],
    ),
    "tiles of a product": Case(
        """__shared__ T a[8][8], b[8][9];
        const int tx = threadIdx.x, ty = threadIdx.y;
        const int i = blockIdx.y * 8 + ty, j = blockIdx.x * 8 + tx;
        T sum = 0;
        for (int k = 0; k < n; k += 8) {
          a[ty][tx] = i < n && k + tx < n ? x[i * c + k + tx] : 0;
          b[ty][tx] = k + ty < n && j < c ? x[(k + ty) * c + j] * w[j] : 0;
          __syncthreads();
          #pragma unroll
          for (int m = 0; m < 8; ++m) sum += a[ty][m] * b[m][tx];
          __syncthreads();
        }
        if (i < n && j < c) y[i * c + j] = sum;""",
        lambda x, w: x[:, : len(x)] @ (x * w),
        grid=("(c + 7) // 8", "(n + 7) // 8"),
        block=(8, 8),
    ),
    "dynamic shared memory, after a return": Case(
        f"""{ROW} extern __shared__ char bytes[];
        T *row = reinterpret_cast<T*>(bytes), *gains = row + c;
        if (t >= c) return;
        row[t] = x[t], gains[t] = w[t];
        __syncthreads();
        y[t] = row[c - 1 - t] * gains[(t + 1) % c];""",
        lambda x, w: x[:, ::-1] * np.roll(w, -1),
        block="c + 20",
        shared="16 * c",
    ),
    "a loop whose ends depend on the thread, with a state in each": Case(
        """const int i = threadIdx.x;
        __shared__ T key[8], decay[4];
        T state[4] = {0};
        if (i < 4) decay[i] = tanh(w[i]);
        for (int t = i; t < n * c + i; t += c) {
          __syncthreads();
          if (i < 8) key[i] = x[t];
          __syncthreads();
          T sum = 0;
          for (int j = 0; j < 4; ++j)
            sum += (state[j] = state[j] * decay[j] + x[t] * key[j]) * key[4 + j];
          y[t] = sum;
        }""",
        recurrence,
        grid=1,
        block=32,
    ),
    "a last loop that threads leave at different times": Case(
        f"""{ROW} __shared__ T tile[32];
        for (int j = t; j < c; j += 32) {{
          tile[t] = x[j];
          __syncthreads();
          y[j] = tile[t ^ 1] * w[j];
          __syncthreads();
        }}""",
        lambda x, w: x[:, np.arange(x.shape[1]) ^ 1] * w,
        block=32,
    ),
    "counting barriers": Case(
        f"""{ROW} T v = x[t];
        const int positive = __syncthreads_count(v > 0), all = __syncthreads_and(v > -2);
        while (__syncthreads_or(fabs(v) > 0.3)) v /= 2;
        y[t] = v * positive * all;""",
        lambda x, w: np.pad(
            x[:, :64]
            * (x[:, :64] > 0).sum(1, keepdims=True)
            / 2 ** np.ceil(np.log2(abs(x[:, :64]).max(1, keepdims=True) / 0.3)),
            ((0, 0), (0, x.shape[1] - 64)),
        ),
    ),
    "a histogram in shared memory": Case(
        f"""{ROW} __shared__ T bins[4]; __shared__ int counts[4];
        if (t < 4) bins[t] = counts[t] = 0;
        __syncthreads();
        for (int j = t; j < c; j += 64) atomicAdd(bins + j % 4, x[j]), atomicAdd(&counts[j % 4], 1);
        __syncthreads();
        if (t < 4) y[t] = bins[t] / counts[t];""",
        lambda x, w: in_columns(x, *x.reshape(len(x), -1, 4).mean(1).T),
    ),
    "one helper's shared variable, used twice": Case(
        f"{ROW} const T a = from_first(x[t]), b = from_first(w[t]); y[t] = a * b * t;",
        lambda x, w: in_columns(x, *np.outer(np.arange(64), x[:, 0] * w[0])),
        helpers="""template <typename T> __device__ T from_first(T v) {
          __shared__ T first;
          __syncthreads();
          if (threadIdx.x == 0) first = v;
          __syncthreads();
          return first;
        }""",
    ),
}

WARPS = {
    "a softmax": Case(
        f"""{ROW} __shared__ T sums[2]; T most = -INFINITY, sum = 0;
        for (int j = t % 32; j < c; j += 32) most = max(most, x[j]);
        for (int k = 16; k; k /= 2) most = fmax(most, __shfl_down_sync(FULL, most, k));
        most = __shfl_sync(FULL, most, 0);
        for (int j = t; j < c; j += 64) sum += y[j] = exp(x[j] - most);
        sum = warp_sum(sum);
        if (t % 32 == 0) sums[t / 32] = sum;
        __syncthreads();
        for (int j = t; j < c; j += 64) y[j] /= sums[0] + sums[1];""",
        lambda x, w: softmax(x),
    ),
    "a warp for each row, some of which return": Case(
        """const int i = blockIdx.x * blockDim.y + threadIdx.y; if (i >= n) return;
        T sum = 0;
        for (int j = threadIdx.x; j < c; j += 32) sum += x[i * c + j] * w[j];
        sum = warp_sum(sum);
        if (threadIdx.x == 0) y[i * c] = sum * sum;""",
        lambda x, w: in_columns(x, (x @ w) ** 2),
        grid="(n + 3) // 4",
        block=(32, 4),
    ),
    "a block whose warps may or may not be whole": Case(
        f"""{ROW} __shared__ T sums[2]; T sum = 0;
        for (int j = t; j < c; j += blockDim.x) sum += x[j] * w[j];
        for (int k = 16; k; k /= 2) sum += __shfl_down_sync(__activemask(), sum, k);
        if ((t & 31) == 0) sums[t >> 5] = sum;
        __syncthreads();
        if (t == 40) y[0] = sums[0] + sums[1];
        if (t == 40) y[1] = x[(t - 64) / 32] * (blockIdx.x * blockDim.x + t) / 32;""",
        lambda x, w: in_columns(
            x, x @ w, x[:, 0] * (np.arange(len(x)) * (x.shape[1] // 25 * 16) + 40) / 32
        ),
        block="c // 25 * 16",
    ),
    "shuffles within sections": Case(
        f"""{ROW} const T v = x[t];
        y[t] = __shfl_up_sync(FULL, v, 3, 8) * __shfl_down_sync(FULL, v, 2, 16);
        y[t] += __shfl_sync(FULL, v, 13, 4) * __shfl_xor_sync(FULL, v, 9, 8);""",
        lambda x, w: per_warp(
            x,
            lambda v: (
                v[LANES - 3 * (LANES % 8 >= 3)] * v[LANES + 2 * (LANES % 16 < 14)]
                + v[LANES // 4 * 4 + 1] * v[np.where(LANES & 8, LANES ^ 9, LANES)]
            ),
        ),
    ),
    "votes": Case(
        f"""{ROW} const T v = x[t];
        const unsigned below = __ballot_sync(FULL, v > 0) & ((1u << t % 32) - 1);
        const int rank = __popc(below), same = __popc(__match_any_sync(FULL, int(v > 0.5)));
        y[t] = v * rank + same + __any_sync(FULL, v > 0.95) * 3 + __all_sync(FULL, v > -0.95);""",
        lambda x, w: per_warp(
            x,
            lambda v: (
                v * (np.cumsum(v > 0) - (v > 0))
                + np.where(v > 0.5, (v > 0.5).sum(), (v <= 0.5).sum())
                + (v > 0.95).any() * 3
                + (v > -0.95).all()
            ),
        ),
    ),
    "cooperative groups": Case(
        f"""{ROW} auto block = cg::this_thread_block();
        cg::thread_block_tile<32> warp = cg::tiled_partition<32>(block);
        const auto quad = cg::tiled_partition<4>(warp);
        const T v = x[warp.meta_group_rank() * warp.size() + warp.thread_rank()];
        block.sync();
        y[block.thread_rank()] =
            cg::reduce(warp, v, cg::plus<T>()) * cg::reduce(quad, v, cg::greater<T>())
                                 + quad.meta_group_rank() * warp.shfl(v, 5);""",
        lambda x, w: per_warp(
            x, lambda v: v.sum() * v.reshape(8, 4).max(1).repeat(4) + LANES // 4 * v[5]
        ),
    ),
    "a warp that counts on running in step": Case(
        f"""{ROW} __shared__ T part[64]; part[t] = x[t] * w[t];
        __syncthreads();
        if (t < 32) {{
          volatile T* p = part;
          p[t] += p[t + 32]; p[t] += p[t + 16]; p[t] += p[t + 8];
          for (int k = 4; k; k /= 2) p[t] += p[t + k];
        }}
        if (t == 0) y[0] = part[0];""",
        lambda x, w: in_columns(x, x[:, :64] @ w[:64]),
        needs_lockstep=True,
    ),
    "one thread sums what the next pass clears": Case(
        f"""{ROW} __shared__ T part[32];
        for (int k = 0; k < 2; ++k) {{
          part[t] = 0;
          for (int j = t; j < c; j += 32) part[t] += k ? x[j] * w[j] : x[j];
          __syncthreads();
          if (t == 0) for (int j = 0; j < 32; ++j) y[k] += part[j];
        }}""",
        lambda x, w: in_columns(x, x.sum(1), x @ w),
        block=32,
        needs_lockstep=True,
    ),
}
CASES = INDEPENDENT | BLOCKS | WARPS
