"""The same small kernels, as each tool has them written."""

from __future__ import annotations

from typing import Any

MUL = """
template <typename T>
MOBULA_KERNEL mul_kernel(const int64_t n, const T* a, const T* b, T* out) {
  parfor(n, [&](int64_t i) { out[i] = a[i] * b[i]; });
}"""

SCALED_MUL = """
template <typename T>
MOBULA_KERNEL scaled_kernel(const int64_t n, const T* a, const T* b, T* out, T k = 2) {
  parfor(n, [&](int64_t i) { out[i] = k * a[i] * b[i]; });
}"""

GELU = """
template <typename T>
MOBULA_KERNEL gelu_kernel(const int64_t n, const T* x, T* y) {
  parfor(n, [&](int64_t i) {
    const T v = x[i];
    y[i] = v / 2 * (1 + math::tanh(T(0.7978845608028654) * (v + T(0.044715) * v * v * v)));
  });
}"""

MUL_BACKWARD = """
template <typename T>
MOBULA_KERNEL mul_backward_kernel(const int64_t n, const T* a, const T* b, const T* d_out, T* d_a,
                                  T* d_b) {
  parfor(n, [&](int64_t i) { d_a[i] = d_out[i] * b[i], d_b[i] = d_out[i] * a[i]; });
}"""

LAYER_NORM = """
template <typename T>
MOBULA_KERNEL layer_norm_kernel(int64_t n, int64_t c, View<const T, 2> x, const T* w,
                                View<T, 2> y, float eps = 1e-5f) {
  using A = acc_t<T>;
  parfor_group(n, [&](int64_t i, Group g) {
    const A mean = g.sum(c, [&](int64_t j) { return A(x(i, j)); }) / c;
    const A var = g.sum(c, [&](int64_t j) { const A d = x(i, j) - mean; return d * d; }) / c;
    const A scale = math::rsqrt(var + A(eps));
    g.each(c, [&](int64_t j) { y(i, j) = (x(i, j) - mean) * scale * w[j]; });
  });
}"""

SOFTMAX_IN_THREE_CALLS = """
template <typename T>
MOBULA_KERNEL softmax_kernel(int64_t n, int64_t c, View<const T, 2> x, View<T, 2> y) {
  using A = acc_t<T>;
  parfor_group(n, [&](int64_t i, Group g) {
    const A most = g.max(c, [&](int64_t j) { return x(i, j); });
    const A scale = 1 / g.sum(c, [&](int64_t j) { return math::exp(x(i, j) - most); });
    g.each(c, [&](int64_t j) { y(i, j) = math::exp(x(i, j) - most) * scale; });
  });
}"""

# This computes each exponential only once.
SOFTMAX_IN_FOUR_CALLS = """
template <typename T>
MOBULA_KERNEL softmax_kernel(int64_t n, int64_t c, View<const T, 2> x, View<T, 2> y) {
  using A = acc_t<T>;
  parfor_group(n, [&](int64_t i, Group g) {
    const A most = g.max(c, [&](int64_t j) { return x(i, j); });
    g.each(c, [&](int64_t j) { y(i, j) = math::exp(x(i, j) - most); });
    const A scale = 1 / g.sum(c, [&](int64_t j) { return y(i, j); });
    g.each(c, [&](int64_t j) { y(i, j) = y(i, j) * scale; });
  });
}"""

# Each query gathers a few points of an image for each head, between its pixels.
DEFORMABLE_ATTENTION = """
template <typename T>
MOBULA_KERNEL attend_kernel(int64_t count, int64_t heads, int64_t points, int64_t height,
                            int64_t width, int64_t c, View<const T, 4> image,
                            View<const T, 4> places, View<const T, 3> weights, View<T, 3> y) {
  parfor(count, [&](int64_t k) {
    const int64_t query = k / heads, head = k % heads;
    for (int64_t p = 0; p < points; ++p) {
      const T u = places(query, head, p, 0) * width - T(0.5);
      const T v = places(query, head, p, 1) * height - T(0.5);
      const int64_t left = std::floor(u), top = std::floor(v);
      for (int64_t row = top; row < top + 2; ++row) {
        for (int64_t column = left; column < left + 2; ++column) {
          if (row < 0 || row >= height || column < 0 || column >= width) continue;
          const T across = column == left ? 1 - (u - left) : u - left;
          const T down = row == top ? 1 - (v - top) : v - top;
          const T share = weights(query, head, p) * across * down;
          for (int64_t j = 0; j < c; ++j) y(query, head, j) += share * image(head, row, column, j);
        }
      }
    }
  });
}"""
ATTENTION_SIGNATURE = """image[heads, height, width, c], places[queries, heads, points, 2],
    weights[queries, heads, points] -> y[queries, heads, c] where count = queries * heads"""

GATED_SCAN = """
template <typename T>
MOBULA_KERNEL scan_kernel(int64_t n, int64_t steps, View<const T, 2> a, View<const T, 2> b,
                          View<T, 2> y) {
  parfor(n, [&](int64_t i) {
    T h = 0;
    for (int64_t t = 0; t < steps; ++t) y(i, t) = h = a(i, t) * h + b(i, t);
  });
}"""

# LAYER_NORM, with a bias.
FULL_LAYER_NORM = LAYER_NORM.replace("const T* w,", "const T* w, const T* b,").replace(
    "* w[j];", "* w[j] + b[j];"
)


def layer_norm(x: Any, w: Any, b: Any) -> Any:
    centred = x - x.mean(-1, keepdim=True)
    return centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * w + b


def attend_by_grid_sample(image: Any, places: Any, weights: Any) -> Any:
    from torch.nn.functional import grid_sample

    grid = 2 * places.transpose(0, 1) - 1
    sampled = grid_sample(image.permute(0, 3, 1, 2), grid, align_corners=False)
    return (sampled * weights.transpose(0, 1)[:, None]).sum(-1).permute(2, 0, 1)


def attend_at_levels(value: Any, levels: Any, places: Any, weights: Any) -> Any:
    """The formula of Deformable DETR, which samples each level's image with grid_sample."""
    from torch.nn.functional import grid_sample

    batch, queries, heads = weights.shape[:3]
    grids, shares = (x.transpose(1, 2).flatten(0, 1) for x in (2 * places - 1, weights))
    images = value.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in levels], dim=2)
    total = 0
    for k, (image, size) in enumerate(zip(images, levels, strict=True)):
        sampled = grid_sample(image.unflatten(2, size), grids[:, :, k], align_corners=False)
        total = total + (sampled * shares[:, None, :, k]).sum(-1)
    return total.reshape(batch, heads * value.shape[3], queries).transpose(1, 2)


def align_rotated(data: Any, rois: Any, size: int, scale: float, ratio: int) -> Any:
    """ROIAlignRotated, aligned, for boxes that lie inside their images and are sorted by image."""
    import torch
    import torch.nn.functional as F

    side, (height, width) = size * ratio, data.shape[2:]
    steps = (torch.arange(side).to(data) + 0.5) / side - 0.5
    x, y, w, h = (scale * rois[:, k, None, None] for k in range(1, 5))
    s, t, angle = w * steps, h * steps[:, None], rois[:, 5, None, None]
    u, v = x + s * angle.cos() + t * angle.sin(), y + t * angle.cos() - s * angle.sin()
    grid = torch.stack([2 * u / width - 1, 2 * v / height - 1], dim=-1)
    parts = [
        F.grid_sample(image[None], grid[rois[:, 0] == k].flatten(0, 1)[None], align_corners=False)
        for k, image in enumerate(data)
    ]
    pooled = torch.cat([F.avg_pool2d(part[0], ratio) for part in parts], dim=1)
    return pooled.unflatten(1, (-1, size)).transpose(0, 1)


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
