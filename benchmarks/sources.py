"""The same small kernels, as each tool has them written."""

from __future__ import annotations

from typing import Any

MUL = """
template <typename T>
MOBULA_KERNEL mul_kernel(const int64_t n, const T* a, const T* b, T* out) {
  parfor(n, [&](int64_t i) { out[i] = a[i] * b[i]; });
}"""

GELU = """
template <typename T>
MOBULA_KERNEL gelu_kernel(const int64_t n, const T* x, T* y) {
  parfor(n, [&](int64_t i) {
    const T v = x[i];
    y[i] = v / 2 * (1 + math::tanh(T(0.7978845608028654) * (v + T(0.044715) * v * v * v)));
  });
}"""


def python_mul(indices: Any) -> Any:
    def mul(a: Any, b: Any, out: Any) -> None:
        for i in indices(a.size):
            out[i] = a[i] * b[i]

    return mul


def tvm_mul(folder: str) -> Any:
    """It checks nothing, so it is as quick as tvm-ffi can be."""
    import tvm_ffi.cpp

    text = """
    void mul(tvm::ffi::TensorView a, tvm::ffi::TensorView b, tvm::ffi::TensorView out) {
      float *x = (float*)a.data_ptr(), *y = (float*)b.data_ptr(), *z = (float*)out.data_ptr();
      for (int64_t i = 0, n = a.size(0); i < n; ++i) z[i] = x[i] * y[i];
    }"""
    return tvm_ffi.cpp.load_inline(
        "mul", cpp_sources=text, functions="mul", build_directory=folder
    ).mul


def torch_mul(folder: str) -> Any:
    from torch.utils.cpp_extension import load_inline

    text = """
    void mul(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out) {
      float *x = a.data_ptr<float>(), *y = b.data_ptr<float>(), *z = out.data_ptr<float>();
      for (int64_t i = 0, n = a.numel(); i < n; ++i) z[i] = x[i] * y[i];
    }"""
    return load_inline(
        "mul", text, functions="mul", extra_cflags=["-O3"], build_directory=folder
    ).mul
