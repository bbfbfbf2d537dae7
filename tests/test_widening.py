"""16 bits are for storage: a kernel with such a template argument computes in float32."""

import ml_dtypes
import numpy as np
import pytest
from derivations import printed
from numpy.testing import assert_allclose, assert_array_equal

import mobula
from mobula.testing import to_numpy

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

SCATTER = """
template <typename T>
MOBULA_KERNEL scatter_kernel(int n, const T* x, T* y, T* z) {
  parfor(n, [&](int i) { y[i %% 3] += x[i]; });
  parfor(n, [&](int i) { z[i] = %s x[i]; });
}"""

SUMS = """
template <typename T>
MOBULA_KERNEL sums_kernel(int n, const T* x, T* total, View<T, 1> bins, T* rows, T* counts,
                          T* unused = nullptr) {
  %s
  parfor(n, [&](int i) { atomic_add(x[i], total); });
  parfor(bins.size(), [&](int i) {
    for (int j = 0; j < n; ++j) rows[i] = rows[i] + x[j];
    counts[i] = 2;
  });
  parfor(n, [&](int i) {
    atomic_add(x[i], &bins(i %% 2));
    atomic_add(1, counts + i %% 2);
    if (unused) unused[0] += 1;
  });
}"""
# The compiler does not read a kernel with this statement.
OPAQUE = "volatile int opaque = 0;"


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


@pytest.mark.parametrize("start", ["", OPAQUE], ids=["read", "opaque"])
def test_an_array_is_summed_in_float32(framework, start):
    n, kernel = 6000, mobula.load_source(SUMS % start).sums
    arrays = [framework.array(np.full(size, 4, "f2")) for size in (1, 3, 3, 3)]
    kernel(n, framework.array(np.ones(n, "f2")), *arrays)
    expected = [[6004], [3004, 3004, 4], [6004] * 3, [3002, 3002, 2]]
    assert [to_numpy(x).tolist() for x in arrays] == expected


@pytest.mark.parametrize("threads", [1, 2, 5, 32])
def test_a_plain_scatter_into_bfloat16(threads):
    op = mobula.from_kernel(SCATTER % "", "x[n] -> y[3], z[n]")
    with mobula.config.TempConfig(HOST_NUM_THREADS=threads):
        y, _ = op(np.ones(3 * 4096, ml_dtypes.bfloat16))
    assert y.tolist() == [4096] * 3


def test_a_gradient_sees_the_same_sums(framework):
    op = mobula.from_kernel(SCATTER % "y[i % 3] *", "x[n] -> y[3], z[n]")
    _, (dx,) = framework.differentiate(op, [np.ones(3 * 4096, "f2")])
    assert_allclose(dx, 1 + 2 * 4096, rtol=1e-3)


def test_a_sum_may_be_cleared_first_and_scaled_afterwards(framework):
    op = mobula.from_kernel(
        """template <typename T>
        MOBULA_KERNEL rms_kernel(int n, int c, View<const T, 2> x, T* y) {
          parfor(c, [&](int j) {
            y[j] = 0;
            for (int i = 0; i < n; ++i) y[j] += x(i, j) * x(i, j);
            y[j] = math::sqrt(y[j] / n);
          });
        }""",
        "x[n, c] -> y[c]",
    )
    (y,), (dx,) = framework.differentiate(op, [np.full((8192, 2), 4, "f2")])
    assert_array_equal(y, 4)
    assert_allclose(dx, 1 / 8192, rtol=1e-2)


def test_a_summed_array_may_share_its_memory_with_another():
    kernel = mobula.load_source("""
    MOBULA_KERNEL both_kernel(int n, half* a, half* b, half* c) {
      parfor(n, [&](int i) {
        a[1] += 1;
        b[0] += 2;
      });
      parfor(1, [&](int) { c[2] = 7; });
    }""").both
    y = np.zeros(3, "f2")
    kernel(3000, y, y[1:], y)
    assert y.tolist() == [0, 9000, 7]


def test_one_addition_to_each_element_needs_no_copy():
    kernel = mobula.load_source("""
    template <typename T>
    MOBULA_KERNEL add_kernel(int n, View<const T, 2> x, View<T, 2> y) {
      parfor(n, [&](int i) {
        for (int j = 0; j < x.shape(1); ++j) y(i, j) += x(i, j);
      });
    }""").add
    assert "View<mobula_ops::half, 2> y" in printed(kernel, "float16").text


@pytest.mark.parametrize("is_reference", [False, True])
def test_the_authors_own_text_does_not_drift(is_reference):
    start = "" if is_reference else OPAQUE
    scan = mobula.load_source(SCAN.replace("T h = 0;", f"{start} T h = 0;")).scan
    x = np.ones((2, 3000), "f2")
    with mobula.config.TempConfig(REWRITE_KERNELS=not is_reference):
        scan(2, 3000, x, x)
    assert_allclose(x[1], np.cumsum(0.9999 ** np.arange(3000)), rtol=1e-3)


def test_an_opaque_kernel_that_asks_about_its_type_keeps_it():
    kernel = mobula.load_source(f"""
    template <typename T>
    MOBULA_KERNEL size_kernel(int n, T* y) {{ {OPAQUE} y[0] = sizeof(T); }}""").size
    kernel(1, y := np.zeros(1, "f2"))
    assert y == 2
