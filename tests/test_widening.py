"""16 bits are for storage: a kernel with such a template argument computes in float32."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mobula

ON_GPU_TOO = True
TYPES = [np.float16, ml_dtypes.bfloat16]

KERNELS = mobula.load_source("""
template <typename T>
struct Pair {
  T first, second;
  MOBULA_DEVICE Pair(float a, T b) : first{a}, second(b) {}
};
template <typename T>
MOBULA_DEVICE T twice(T v) { return v + v; }

template <typename T>
MOBULA_KERNEL values_kernel(int n, const T* x, const double* d, View<float, 2> y, T* stored,
                            T small = T(1e-9), T epsilon = std::numeric_limits<T>::epsilon()) {
  parfor(n, [&](int i) {
    const float third = 1.f / 3;
    T v{float(x[i]) * x[i]}, row[3] = {};
    row[i % 3] = acc_t<T>(v) / T(3);
    const Pair<T> pair{twice(v), math::sqrt(v + v)};
    y(0, i) = row[i % 3];
    y(1, i) = pair.first + pair.second;
    y(2, i) = T(0.1) + static_cast<T>(third) * T(std::sqrt(2.0));
    y(3, i) = small * T(1e9) + epsilon;
    y(4, i) = T(v);
    y(5, i) = (T)(v * 2) + static_cast<T>(v * 4) + T{v * 8};
    y(6, i) = T(d[i]);
    y(7, i) = stored[i] = v;
    y(8, i) = sizeof(v) + std::is_same_v<T, half> + std::numeric_limits<T>::digits;
    y(9, i) = std::numeric_limits<T>::max();
  });
}

MOBULA_KERNEL plain_kernel(int n, const float* x, float* y, half scale) {
  parfor(n, [&](int i) {
    const half h = x[i];
    y[i] = h * scale;
  });
}
""")

SCAN = """
template <typename T>
MOBULA_KERNEL scan_kernel(int64_t n, int64_t steps, View<const T, 2> x, View<T, 2> y,
                          T decay = T(0.9999)) {
  parfor(n, [&](int64_t i) {
    T h = 0;
    for (int64_t t = 0; t < steps; ++t) y(i, t) = h = decay * h + x(i, t) * x(i, t);
  });
}"""


@pytest.mark.parametrize("dtype", TYPES)
def test_only_a_store_or_an_explicit_conversion_rounds(dtype):
    info, x = ml_dtypes.finfo(dtype), np.linspace(1, 3, 50).astype(dtype)
    # Just above a tie, which a conversion to float32 would lose.
    d = np.full(50, 1 + float(info.eps) / 2 + 1e-12)
    y, stored = np.zeros((10, 50), "f4"), np.zeros_like(x)
    KERNELS.values(50, x, d, y, stored)
    v = x.astype("f8") ** 2
    rounded = v.astype(dtype).astype("f8")
    exact = [v / 3, 2 * v + np.sqrt(2 * v), 0.1 + np.sqrt(2) / 3, 1 + float(info.eps)]
    limits = [2 + (dtype is np.float16) + info.nmant + 1, float(info.max)]
    expected = [*exact, rounded, 14 * rounded, 1 + float(info.eps), rounded, *limits]
    for k, row in enumerate(expected):
        assert_allclose(y[k], np.broadcast_to(row, 50), rtol=1e-6, err_msg=f"row {k}")
    assert_array_equal(stored, v.astype(dtype))


@pytest.mark.usefixtures("both_paths")
def test_a_number_is_a_float32():
    x, y = np.ones(1, "f2"), np.zeros((10, 1), "f4")
    for small in (1e-8, 1e5, 1e-60):
        KERNELS.values(1, x, np.ones(1), y, x.copy(), small, 0.0)
        assert y[3, 0] == pytest.approx(small * 1e9, rel=1e-6, abs=1e-40)
    with pytest.raises(ValueError, match=r"'small' is 1e\+39, too large for float32"):
        KERNELS.values(1, x, np.ones(1), y, x.copy(), 1e39, 0.0)


@pytest.mark.usefixtures("both_paths")
def test_a_half_that_is_not_a_template_argument_has_16_bits():
    x, y = np.float32([0.1, 2049]), np.zeros(2, "f4")
    for scale in (0.0, 6e-8, 3.0):
        KERNELS.plain(2, x, y, scale)
        assert_array_equal(y, x.astype("f2") * np.float16(scale))
    with pytest.raises(ValueError, match="'scale' is -1e-08, which would become 0 in float16"):
        KERNELS.plain(2, x, y, -1e-8)
    with pytest.raises(ValueError, match=r"'scale' is 70000\.0, too large for float16"):
        KERNELS.plain(2, x, y, 7e4)


def test_a_scan_and_its_gradient_do_not_drift(framework):
    op = mobula.from_kernel(SCAN, "x[*n, steps] -> y[*n, steps]")
    ones = np.ones((2, 3000), "f2")
    (y,), (dx,) = framework.differentiate(op, [ones])
    sums = np.cumsum(0.9999 ** np.arange(3000))
    assert_allclose(y[1], sums, rtol=1e-3)
    assert_allclose(dx[1], 2 * sums[::-1], rtol=1e-3)
