"""`__global__` functions mean what CUDA says, on a CPU and through the GPU's path."""

import numpy as np
import pytest
import random_cuda
from cuda_cases import CASES, ROW, SOME, Case, inputs
from derivations import derived_text, readings
from derived_cases import mismatches
from numpy.testing import assert_allclose, assert_array_equal
from random_lanes import WIDTHS, fenced

import mobula


@pytest.fixture
def unoptimised():
    with mobula.config.TempConfig(USING_OPTIMIZATION=False):
        yield


def run(body, *arrays, **fields):
    return Case(body, None, **fields).operator()(*arrays or inputs())


@pytest.mark.parametrize("name", CASES)
def test_values_agree_with_numpy_and_gradients_with_central_differences(name):
    case, op = CASES[name], CASES[name].operator()
    with mobula.config.TempConfig(MIN_PARALLEL_WORK=0):
        for arrays in (inputs(), inputs(11, 100)):
            assert_allclose(op(*arrays), case.reference(*arrays), atol=1e-6)
        if case.refusal:
            with pytest.raises(mobula.CompileError, match=case.refusal):
                mismatches(op, inputs())
        else:
            assert mismatches(op, inputs(11, 76)) == []


@pytest.mark.parametrize("name", [*SOME, "dynamic shared memory, after a return"])
def test_values_and_gradients_on_the_gpus_path(name, emulator, unoptimised):
    op, arrays = CASES[name].operator(), inputs()
    y, pullback = mobula.vjp(op, *map(emulator.asarray, arrays))
    assert_allclose(y.get(), CASES[name].reference(*arrays), atol=1e-9)
    on_cpu = mobula.vjp(op, *arrays)[1](arrays[0])
    for found, expected in zip(pullback(emulator.asarray(arrays[0])), on_cpu, strict=True):
        assert_allclose(found.get(), expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_a_random_kernel_agrees_with_the_emulator_and_central_differences(seed, emulator):
    assert random_cuda.failures(seed) == []


@pytest.mark.needs("torch")
@pytest.mark.parametrize("name", ["a tree of sums", "a softmax"])
def test_forward_mode_and_second_derivatives(name, unoptimised):
    import torch

    op, arrays = CASES[name].operator(), [torch.tensor(x).requires_grad_() for x in inputs(2, 66)]
    assert torch.autograd.gradcheck(op, arrays, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(op, arrays, fast_mode=True)


@pytest.mark.needs("nvcc")
def test_nvcc_compiles_a_kernel_with_shuffles_and_one_with_ptx():
    ptx = Case('float v; asm("mov.f32 %0, 1.0;" : "=f"(v)); y[0] = v;', None)
    for case in (CASES["a softmax"], ptx):
        kernel = case.operator()._mobula_declared.forward.kernel
        kernel.build("cuda", ["float"], arch="sm_90")
        assert kernel._units["cuda"]._libraries


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        ({"block": 1025}, r"block is \(1025, 1, 1\)"),
        ({"block": "c - 76"}, r"block is \(0, 1, 1\)"),
        ({"grid": (1, 65536)}, r"grid is \(1, 65536, 1\)"),
        ({"grid": "n - 6"}, r"grid is \(-1, 1, 1\)"),
        ({"shared": 1 << 20}, "shared memory is 1048576 bytes"),
    ],
)
def test_an_invalid_launch_is_named(launch, message, unoptimised):
    with pytest.raises(mobula.KernelError, match=message):
        run("y[0] = 1;", **launch)


def test_a_grid_of_0_runs_nothing(unoptimised):
    assert not run("y[0] = 1;", grid="n - 5").any()


@pytest.mark.parametrize(
    ("body", "shared", "message"),
    [
        (f"{ROW} y[t] = x[t + 20];", 0, "index 380 is out of bounds for 'x'"),
        (f"{ROW} __shared__ T s[63]; s[t] = x[t]; __syncthreads(); y[t] = s[0];", 0, "63 .* 's'"),
        (
            f"{ROW} extern __shared__ float s[]; s[t] = x[t]; __syncthreads(); y[t] = s[0];",
            63 * 4,
            "63 .*shared memory",
        ),
        (
            f"{ROW} __shared__ T s; if (t < 9) {{ s = 1; __syncthreads(); }} __syncthreads();"
            "y[t] = s;",
            0,
            "Only 9 of the block's threads reach",
        ),
    ],
)
def test_a_stray_index_or_an_uneven_barrier_is_an_error(body, shared, message, unoptimised):
    with pytest.raises(mobula.KernelError, match=rf"<string>:\d+: .*{message}"):
        run(body, shared=shared)


def test_a_stray_index_is_an_error_on_the_gpus_path_too(emulator, unoptimised):
    with mobula.config.TempConfig(DEBUG=True), pytest.raises(mobula.KernelError, match="'x'"):
        run(f"{ROW} y[t] = x[t + 20];", *map(emulator.asarray, inputs()))


def test_what_a_cpu_cannot_run_is_refused_by_line(unoptimised):
    source = """
    __global__ void plain(float* y) { y[0] = 2; }
    __global__ void with_ptx(float* y) {
      asm volatile("mov.f32 %0, 1.0;" : "=f"(y[0]));
    }
    __global__ void with_rows(float** y) { y[0][0] = 1; }
    """
    kernels, y = mobula.load_source(source), np.zeros(1, "f4")
    with pytest.raises(mobula.CompileError, match=r"<string>:4: .*PTX"):
        kernels.with_ptx[1, 1](y)
    with pytest.raises(mobula.MobulaError, match="<string>:6: with_rows cannot be loaded"):
        kernels.with_rows[1, 1](y)
    kernels.plain[1, 1](y)
    assert y == 2


def test_an_input_that_the_kernel_writes_is_refused(unoptimised):
    x, w = inputs()
    with pytest.raises(mobula.MobulaError, match="'w'"):
        run("w[0] = 1;", x, w)
    assert_array_equal(w, inputs()[1])


EXTENSION = """
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <cuda_fp16.h>
#include <vector>

#define CHECK_INPUT(x) TORCH_CHECK(x.is_cuda(), #x " must be on a GPU")

namespace {
struct Affine { float scale; int shifts[2]; };

template <typename scalar_t>
__global__ void affine(
    const torch::PackedTensorAccessor32<scalar_t, 2, torch::RestrictPtrTraits> x, Affine how,
    torch::PackedTensorAccessor32<scalar_t, 2, torch::RestrictPtrTraits> y) {
  const int i = blockIdx.x, j = threadIdx.x;
  if (j < x.size(1)) y[i][j] = x[i][j] * how.scale + how.shifts[j % 2];
}

__global__ void lengths(int n, const float3* points, float* y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = norm3df(points[i].x, points[i].y, points[i].z);
}

__global__ void halves(const __half* x, at::Half* y) {
  const __half2 pair = reinterpret_cast<const __half2*>(x)[threadIdx.x];
  reinterpret_cast<__half2*>(y)[threadIdx.x] = __hfma2(pair, pair, __float2half2_rn(1.f));
}
}  // namespace

std::vector<torch::Tensor> forward(torch::Tensor x) {
  CHECK_INPUT(x);
  auto y = torch::zeros_like(x);
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "affine", ([&] {
    affine<scalar_t><<<x.size(0), 32, 0, at::cuda::getCurrentCUDAStream()>>>(
        x.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>(), {2, {0, 1}},
        y.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>());
  }));
  return {y};
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
"""
HOW = {"scale": 3, "shifts": [1, 2]}


def test_an_extensions_whole_file_loads(write, unoptimised):
    kernels = mobula.load_file(write("extension.cu", EXTENSION))
    assert [*vars(kernels)] == ["affine", "lengths", "halves"]
    x = np.float32([[3, 4, 12], [1, 2, 2]])
    kernels.affine[2, 32](x, HOW, y := np.zeros_like(x))
    assert_array_equal(y, 3 * x + [1, 2, 1])
    kernels.lengths[1, (4,)](2, x, y=(y := np.zeros(2, "f4")))
    assert_allclose(y, [13, 3])
    kernels.halves[1, 3](x.astype("f2"), y := np.zeros((2, 3), "f2"))
    assert_array_equal(y, x * x + 1)


def test_structs_accessors_and_vectors_in_operators(framework, unoptimised):
    kernels, x = mobula.load_source(EXTENSION), np.float32([[3, 4, 12], [1, 2, 2]])
    affine = mobula.from_kernel(kernels.affine, "x[n, c] -> y[n, c]", grid="n", block="c")
    y, dx = framework.differentiate(affine, [x], how=HOW)
    assert_allclose([*y, *dx], [3 * x + [1, 2, 1], 3 + 0 * x])
    lengths = mobula.from_kernel(kernels.lengths, "points[n, k] -> y[n]", grid="n", block=1)
    (y,), (dx,) = framework.differentiate(lengths, [x])
    assert_allclose(dx, x / y[:, None], rtol=1e-6)
    with pytest.raises(mobula.ArgumentValueError, match="3"):
        lengths(framework.array(x.T))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda k, x: mobula.load_source("\n__global__ void f() {\n"), ":2: this `{` is never"),
        (lambda k, x: k.lengths(2, x, x), r"needs a grid and a block"),
        (lambda k, x: k.lengths[1](2, x, x), "takes a grid, a block and perhaps"),
        (lambda k, x: k.lengths[1.5, 1](2, x, x), "grid must be an integer or a tuple"),
        (lambda k, x: k.lengths[1, 1](2, x, x, x), "takes 3 arguments, but 4"),
        (lambda k, x: k.lengths[1, 1](2, x.T, x), "its last axis must have that length"),
        (lambda k, x: k.affine[1, 1](x, {"scale": 1}, x), r"scale, shifts\[0\], shifts\[1\]"),
        (lambda k, x: mobula.from_kernel(k.lengths, "points[n, 3] -> y[n]"), "needs `grid`"),
        (
            lambda k, x: mobula.from_kernel(k.lengths, "points[n, 3] -> y[n]", grid="m", block=1),
            "'m' is neither a length nor a number",
        ),
        (
            lambda k, x: mobula.from_kernel(k.lengths, "points[n, 3] -> y[n]", grid="1;", block=1),
            "an operator or the end",
        ),
    ],
)
def test_a_mistake_in_a_call_is_named(call, message):
    with pytest.raises(mobula.MobulaError, match=message):
        call(mobula.load_source(EXTENSION), np.ones((2, 3), "f4"))


def test_cudas_words_work_in_a_mobula_kernel():
    source = """
    __device__ __forceinline__ float square(float2 p) { return p.x * __expf(__logf(p.y)); }
    MOBULA_KERNEL words_kernel(int n, const float* x, float* y) {
      parfor(n, [&](int i) {
        atomicAdd(y + i / 2, square(make_float2(__ldg(x + i), x[i])) * rsqrtf(x[i] * x[i]));
      });
    }"""
    op = mobula.from_kernel(source, "x[n] -> y[n // 2]", publish=False)
    y, pullback = mobula.vjp(op, x := np.arange(1, 41, dtype="f4"))
    assert_allclose(y, x[::2] + x[1::2], rtol=1e-5)
    assert_allclose(pullback(y)[0], y.repeat(2), rtol=1e-4)


@pytest.mark.parametrize("is_optimised", [False, True])
def test_a_float_saturates_when_it_becomes_an_integer(is_optimised):
    source = """__global__ void convert(const float* x, long long* y) {
      const int i = threadIdx.x;
      unsigned sum = 0;
      sum += x[i];
      y[i] = int(x[i]), y[40 + i] = sum, y[80 + i] = x[i];
    }"""
    x, y = np.tile(np.float32([3e9, np.inf, -1.5, -np.inf, np.nan]), 8), np.zeros((3, 8, 5), "i8")
    with mobula.config.TempConfig(USING_OPTIMIZATION=is_optimised):
        mobula.load_source(source).convert[1, 40](x, y)
    assert y[:, 7].tolist() == [
        [2**31 - 1, 2**31 - 1, -1, -(2**31), 0],
        [3 * 10**9, 2**32 - 1, 0, 0, 0],
        [3 * 10**9, 2**63 - 1, -1, -(2**63), 0],
    ]


def test_a_missing_header_of_the_authors_is_an_error(write, unoptimised):
    source = """
    #include "math.h"
    #include "cuda_runtime.h"
    #include <nccl.h>
    #include "config.h"
    __global__ void fill(float* y) { *y = 1;
    #if IS_TWO
      *y = 2;
    #endif
    }"""
    with pytest.raises(mobula.CompileError, match=r'"config.h" cannot be found.*include_dirs'):
        mobula.load_source(source)
    folder = write("include/config.h", "#define IS_TWO 1").parent
    mobula.load_source(source, include_dirs=[folder]).fill[1, 1](y := np.zeros(1, "f4"))
    assert y == 2


def test_a_constant_that_host_code_sets_is_refused(unoptimised):
    source = """
    __constant__ float table[2] = {3};
    __device__ float first() { return table[0]; }
    __global__ void fill(float* y) { *y = first(); }
    """
    mobula.load_source(source).fill[1, 1](y := np.zeros(1, "f4"))
    assert y == 3
    kernels = mobula.load_source(source + "void set(float* p) { cudaMemcpyToSymbol(table, p, 8); }")
    with pytest.raises(mobula.CompileError, match=r"<string>:4: .*'table', which host code"):
        kernels.fill[1, 1](y)


def test_torchs_macros(unoptimised):
    source = """
    #include <ATen/cuda/detail/KernelUtils.h>
    C10_LAUNCH_BOUNDS_1(256) __global__ void grow(int n, const float* x, float* y) {
      CUDA_KERNEL_LOOP(i, n) y[i] = c10::cuda::compat::exp(x[i]);
    }"""
    mobula.load_source(source).grow[2, 3](20, x := np.arange(20, dtype="f4"), y := 0 * x)
    assert_allclose(y, np.exp(x), rtol=1e-6)


def test_a_gradient_follows_the_saturated_index():
    body = f"{ROW} y[t] = w[min(int(x[t] * 1e12), 2) % 3 == 2 ? 5 : 7];"
    x, w = inputs()
    gradient = mobula.vjp(Case(body, None).operator(), x, w)[1](1)[1]
    assert gradient[[5, 7]].tolist() == [(x[:, :64] > 0).sum(), (x[:, :64] < 0).sum()]


def test_a_stride_that_wraps_round_is_an_error(unoptimised):
    with pytest.raises(mobula.KernelError, match=r"index -2147483648 .* 'x'"):
        run("for (int j = 0; j < c; j += 1u << 31) { if (j > 9) break; y[0] += x[j]; }", block=1)


def test_a_warps_row_needs_no_checks_and_its_gradient_no_tape():
    case = CASES["a warp for each row, some of which return"]
    op, (x, w) = case.operator(), inputs(9, 333, "f4")
    with readings() as found:
        assert_allclose(op(x, w), case.reference(x, w), rtol=1e-4)
    assert "Upwards" not in found[0].text.partition("} else {")[0]
    assert "j_tape" not in derived_text(op, lanes=True)


@pytest.mark.parametrize("width", WIDTHS)
def test_packs_of_16_bit_numbers_move_as_whole_words(width):
    source = """__global__ void shift(int n, const __half* x, __half* y) {
      const int i = (blockIdx.x * blockDim.x + threadIdx.x) * 8;
      if (i >= n) return;
      __half pack[8];
      *(int4*)pack = *(const int4*)(x + i);
      for (int k = 0; k < 8; ++k) pack[k] = float(pack[k]) + k;
      ((int4*)y)[i / 8] = *(int4*)pack;
    }"""
    x, y = (fenced(np.arange(-800, 808, dtype="f2"), at_end=True) for _ in "xy")
    with readings() as found:
        mobula.load_source(source, flags=[f"-march={width}"]).shift[4, 64](x.size, x, y)
    assert_array_equal(y, x + np.arange(x.size) % 8)
    assert "store_fields" in found[0].text


def test_flags_may_share_their_memory_with_other_numbers(unoptimised):
    source = """__global__ void pick(const float* x, float* y) {
      extern __shared__ float values[];
      bool* flags = (bool*)(values + 32);
      const int t = threadIdx.x;
      values[t] = x[t], flags[t] = t % 3;
      __syncthreads();
      y[t] = flags[31 - t] ? values[t] : -1;
    }"""
    x, y = np.linspace(1, 2, 32, dtype="f4"), np.zeros(32, "f4")
    mobula.load_source(source).pick[1, 32, 160](x, y)
    assert_array_equal(y, np.where(np.arange(32)[::-1] % 3, x, -1))


def test_a_word_may_begin_at_any_byte(unoptimised):
    kernels = mobula.load_source("""#include <cstring>
    MOBULA_KERNEL copied_kernel(int n, const uint8_t* x, int* y) {
      parfor(n, [&](int i) { memcpy(y + i, x + i, 4); });
    }
    MOBULA_KERNEL cast_kernel(int n, const uint8_t* x, int* y) {
      parfor(n, [&](int i) { y[i] = ((const int*)(x + i))[1]; });
    }
    MOBULA_KERNEL within_kernel(int n, const int* x, int* y) { *y = *(int*)((char*)x + n); }""")
    x, y = np.arange(12, dtype="u1"), np.zeros(4, "i4")
    words = [int.from_bytes(x[k : k + 4], "little") for k in range(8)]
    kernels.copied(4, x, y)
    assert y.tolist() == words[:4]
    kernels.cast(4, x, y)
    assert y.tolist() == words[4:]
    kernels.within(4, x.view("i4"), y)
    assert y[0] == words[4]
    with pytest.raises(mobula.KernelError, match=r"<string>:8: .*not aligned"):
        kernels.within(5, x.view("i4"), y)


def test_a_kernel_includes_the_header_of_lanes_just_if_it_uses_them():
    source = """__global__ void pick(int c, int n, int m, int s, const float* x, const int* index,
                                     float* y) {
      x += blockIdx.x * n * c, index += blockIdx.x * m * s, y += blockIdx.x * m * s * c;
      const int first = threadIdx.y * blockDim.x + threadIdx.x;
      for (int i = first; i < c * m; i += blockDim.x * blockDim.y) {
        const int row = i / m, j = i % m;
        for (int k = 0; k < s; ++k) y[(row * m + j) * s + k] = x[row * n + index[j * s + k]];
      }
    }"""
    x, y = np.arange(250, dtype="f4").reshape(5, 50), np.zeros((5, 20, 6), "f4")
    index = np.random.default_rng(0).integers(0, 50, (20, 6), "i4")
    with readings() as found:
        mobula.load_source(source).pick[1, (16, 4)](5, 50, 20, 6, x, index, y)
    assert_array_equal(y, x[:, index])
    assert ("lanes::" in found[0].text) == ("<mobula/lanes.h>" in found[0].text)
