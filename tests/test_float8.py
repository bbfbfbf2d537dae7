"""The 8-bit floats, against ml_dtypes and torch."""

import numpy as np
import pytest
from emulation import emulating

import mobula
from mobula_ops._dtypes import DTYPES
from mobula_ops.glue.numpy_adapter import ADAPTER

ml_dtypes = pytest.importorskip("ml_dtypes")
pytestmark = pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
KERNELS = mobula.load_source("""
template <typename From, typename To>
MOBULA_KERNEL convert_kernel(int n, const From* x, To* y) {
  parfor(n, [&](int i) { y[i] = To(x[i]); });
}
template <typename T>
MOBULA_KERNEL limits_kernel(T* unused, float* y) {
  using L = std::numeric_limits<T>;
  y[0] = L::max(), y[1] = L::min(), y[2] = L::denorm_min(), y[3] = L::epsilon();
}
template <typename W>
MOBULA_KERNEL linear_kernel(int n, int k, int m, const float* x, const W* w, float* y) {
  parfor(n * m, [&](int i) {
    for (int j = 0; j < k; ++j) y[i] += x[i / m * k + j] * w[i % m * k + j];
  });
}
template <typename T>
MOBULA_KERNEL count_kernel(int n, const int64_t* at, const T* x, T* y) {
  parfor(n, [&](int i) { atomic_add(x[i], y + at[i]); });
}
template <typename T>
MOBULA_KERNEL swap_kernel(int n, const T* x, T* y) {
  parfor(n, [&](int i) { y[2 * i] = math::abs(x[2 * i + 1]), y[2 * i + 1] = -x[2 * i]; });
}""")
linear = mobula.from_kernel(KERNELS.linear, "x[n, k], w[m, k] -> y[n, m]", publish=False)
square = mobula.elementwise("template <typename T> MOBULA_DEVICE T square8(T x) { return x * x; }")


def all_values(name):
    return np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, name))


def hard_floats(name):
    """Each value and each tie, with their neighbours, and what overflows."""
    values = all_values(name).astype("f4")
    sizes = np.sort(values[np.isfinite(values) & (values >= 0)])
    sizes = np.append(sizes, 2 * sizes[-1] - sizes[-2])
    sizes = np.concatenate([sizes, (sizes[1:] + sizes[:-1]) / 2, [1e30, np.inf]]).astype("f4")
    sizes = np.concatenate([sizes, np.nextafter(sizes, 0), np.nextafter(sizes, np.inf), [np.nan]])
    return np.concatenate([sizes, -sizes]).astype("f4")


def converted(x, dtype, place=np.asarray):
    y = place(np.zeros(x.shape, dtype))
    KERNELS.convert(x.size, place(x), y)
    return np.asarray(y)


def assert_same(found, expected):
    found, expected = found.astype("f4"), expected.astype("f4")
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[found == found].all()


@pytest.mark.parametrize("rewrites", [True, False])
def test_every_value_loads_and_every_tie_and_overflow_stores_as_in_ml_dtypes(name, rewrites):
    values, floats = all_values(name), hard_floats(name)
    with mobula.config.TempConfig(REWRITE_KERNELS=rewrites):
        assert_same(converted(values, "f4"), values)
        assert_same(converted(floats, values.dtype), floats.astype(values.dtype))


def test_a_gpu_and_numpys_stand_in_agree(name):
    values, floats = all_values(name), hard_floats(name)
    with emulating() as cupy:
        assert_same(converted(values, "f4", cupy.asarray), values)
        assert_same(converted(floats, values.dtype, cupy.asarray), floats.astype(values.dtype))
    stand_in = np.zeros(floats.shape, DTYPES[name].numpy)
    ADAPTER.assign(stand_in, floats)
    assert_same(stand_in.view(values.dtype), floats.astype(values.dtype))
    assert_same(ADAPTER.to_numpy(values.view(stand_in.dtype)), values)


def test_limits_sums_and_records(name):
    values, limits = all_values(name), np.zeros(4, "f4")
    KERNELS.limits(values, limits)
    info = ml_dtypes.finfo(values.dtype)
    assert limits.tolist() == [info.max, info.tiny, info.smallest_subnormal, info.eps]
    total = np.zeros(1, values.dtype)
    KERNELS.count(96, np.zeros(96, "i8"), np.ones(96, values.dtype), total)
    assert total.item() == 96  # A sum in 8 bits would stop growing at 8 or at 16.
    KERNELS.swap(128, values, swapped := np.zeros_like(values))
    assert_same(swapped, np.stack([abs(values[1::2]), -values[::2]], 1).ravel())
    with np.errstate(all="ignore"):
        assert_same(square(values), (values.astype("f4") ** 2).astype(values.dtype))


def test_check_takes_such_samples_and_a_maximum_starts_below_them(name):
    x, dtype = np.random.default_rng(0).normal(size=5).astype("f4"), getattr(ml_dtypes, name)
    peak = mobula.from_kernel(
        f"""using W = {name};
        MOBULA_KERNEL peak_kernel(int n, const float* x, const W* w, float* y, W* top) {{
          parfor(n, [&](int i) {{ y[i] = x[i] * w[i], atomic_max(w[i], top); }});
        }}""",
        "x[n], w[n] -> y[n], top[] = -inf",
        publish=False,
    )
    assert peak(x, np.full(5, -3, dtype))[1].item() == -3
    mobula.testing.check(peak, x, x.astype(dtype))


@pytest.mark.needs("torch")
def test_a_layer_trains_and_compiles_in_torch(name):
    import torch

    dtype, floats = getattr(torch, name), torch.tensor(hard_floats(name))
    floats = floats[floats.abs() <= torch.finfo(dtype).max]  # Releases differ on what overflows.
    KERNELS.convert(len(floats), floats, found := torch.empty_like(floats, dtype=dtype))
    assert torch.equal(found.view(torch.uint8), floats.to(dtype).view(torch.uint8))
    x, w = torch.randint(-3, 4, (4, 40)).float(), torch.randn(3, 40).to(dtype)
    leaves = x.requires_grad_(), w.requires_grad_()
    compiled = torch.compile(lambda x, w: linear(x, w), backend="aot_eager", fullgraph=True)
    for function in (linear, compiled):
        y, expected = function(x, w), x @ w.float().T
        torch.testing.assert_close(y, expected)
        gradients = (torch.autograd.grad(z.sum(), leaves) for z in (y, expected))
        for ours, theirs in zip(*gradients, strict=True):
            assert ours.dtype == theirs.dtype
            torch.testing.assert_close(ours.float(), theirs.float())


@pytest.mark.needs("jax")
def test_a_layer_trains_in_jax(name):
    import jax

    x, w = jax.numpy.arange(6.0).reshape(2, 3), jax.numpy.array([[1, -2, 0.5]], name)
    dx, dw = jax.jit(jax.grad(lambda x, w: linear(x, w).sum(), (0, 1)))(x, w)
    assert (dx.tolist(), dw.tolist(), dw.dtype) == ([[1, -2, 0.5]] * 2, [[3, 5, 7]], w.dtype)
