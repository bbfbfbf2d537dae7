"""Updates of one element by several iterations lose nothing."""

import functools

import numpy as np
import pytest
from derivations import printed
from numpy.testing import assert_allclose, assert_array_equal

import mobula
from mobula.testing import to_numpy

ON_GPU_TOO = True
THREADS = [1, 2, 5, 32]

# Each statement updates a row of its own. Beside it is the ufunc that does the same, and its term.
FLOATS = [
    ("y[k[i]] += x[i];", np.add, "x"),
    ("y[k[i]] -= x[i];", np.subtract, "x"),
    ("y[k[i]] = y[k[i]] + x[i];", np.add, "x"),
    ("y[k[i]] = x[i] + y[k[i]] - 2;", np.add, "x - 2"),
    ("y[k[i]] += 0.5 * x[i];", np.add, "x / 2"),
    ("y[k[i]]++;", np.add, "1"),
    ("auto t = y[k[i]]; for (int j = 0; j < 3; ++j) if (x[i] > j) t += 1; y[k[i]] = t;",
     np.add, "x.clip(0, 3)"),
    ("atomic_add(x[i], y + k[i]);", np.add, "x"),
    ("y[k[i]] *= x[i] < 0 ? -1 : 1;", np.multiply, "1 - 2 * (x < 0)"),
    ("y[k[i]] = std::max(y[k[i]], x[i] + i);", np.maximum, "x + i"),
    ("y[k[i]] = math::min(x[i] - i, y[k[i]]);", np.minimum, "x - i"),
    ("if (x[i] + i > y[k[i]]) y[k[i]] = x[i] + i;", np.maximum, "x + i"),
    ("if (x[i] > 0 && y[k[i]] < i) y[k[i]] = i;", np.maximum, "np.where(x > 0, i, -9)"),
    ("if (-i >= y[k[i]]) return; y[k[i]] = -i;", np.minimum, "-i"),
    ("y[k[i]] = y[k[i]] > x[i] ? y[k[i]] : x[i];", np.maximum, "x"),
]  # fmt: skip
INTEGERS = [
    ("++y[k[i]];", np.add, "1"),
    ("y[k[i]] -= x[i];", np.subtract, "x"),
    ("y[k[i]] ^= i;", np.bitwise_xor, "i"),
    ("y[k[i]] |= 1 << i % 7;", np.bitwise_or, "1 << i % 7"),
    ("y[k[i]] = std::min(x[i], y[k[i]]);", np.minimum, "x"),
]


def kernel_of(name, cases):
    loops = "\ny += m;\n".join(f"parfor(n, [&](int i) {{ {text} }});" for text, *_ in cases)
    head = f"MOBULA_KERNEL {name}_kernel(int n, int m, const int* k, const T* x, T* y)"
    return f"template <typename T>\n{head} {{\n{loops}\n}}\n"


KERNELS = mobula.load_source(kernel_of("floats", FLOATS) + kernel_of("integers", INTEGERS))
OTHERS = mobula.load_source("""
// Its work is so great that atomics are quicker than one thread, or than private sums of a large y.
MOBULA_KERNEL heavy_kernel(int n, const int* k, float* y, int64_t* counts, float* largest) {
  parfor(n, [&](int i) {
    double t = i;
    for (int j = 0; j < 8; ++j) t = std::sqrt(t * t);
    y[k[i]] += 1;
    counts[0] += 2;
    if (t > largest[k[i]]) largest[k[i]] = t;
  });
}

MOBULA_KERNEL phases_kernel(int n, int m, const int* k, float* y, float* shares) {
  parfor(m, [&](int j) { y[j] = 1; });
  parfor(n, [&](int i) { y[k[i]] += 1; });
  parfor(n, [&](int i) {
    y[m + i] = i;
    y[i % 2] += 1;
  });
  parfor(n, [&](int i) { shares[i] = y[k[i]]; });
}

MOBULA_KERNEL groups_kernel(int n, View<const int, 2> k, View<int, 2> rows, int* all, int* most) {
  parfor_group(n, [&](int i, Group g) { g.each(k.shape(1), [&](int j) { ++rows(i, k(i, j)); }); });
  parfor_group(n, [&](int i, Group g) {
    g.each(k.shape(1), [&](int j) {
      all[k(i, j)] += 1;
      most[k(i, j)] = std::max(most[k(i, j)], i + j);
    });
  });
}

MOBULA_KERNEL nans_kernel(int n, const int* k, const float* x, View<float, 2> y) {
  parfor(n, [&](int i) {
    y(0, k[i]) = math::max(y(0, k[i]), x[i]);
    y(1, k[i]) = std::fmax(y(1, k[i]), x[i]);
    if (x[i] > y(2, k[i])) y(2, k[i]) = x[i];
    y(3, k[i]) += x[i];
  });
}

MOBULA_KERNEL buckets_kernel(int n, const int* k, const float* x, int* counts, int* ranks,
                             float* best, int* where) {
  parfor(n, [&](int i) { ranks[i] = counts[k[i]]++; });
  parfor(n, [&](int i) {
    if (x[i] > best[k[i]]) best[k[i]] = x[i], where[k[i]] = i;
  });
}

MOBULA_KERNEL apart_kernel(int n, int c, const int* k, const float* x, float* y, int* h, float* z) {
  parfor(n, [&](int i) {
    for (int j = 0; j < c; ++j) y[i * c + j] += x[j];
    h[i] = std::max(h[i], k[i]);
    for (int j = 0; j < c; ++j) z[k[i] + j] = 0;
    for (int j = 0; j < c; ++j) z[k[i] + j] += x[j];
  });
}
""")

SCATTER = """
template <typename T>
MOBULA_KERNEL scatter_kernel(int64_t n, const T* x, const int64_t* k, T* y) {
  parfor(n, [&](int64_t i) { %s; });
}"""


def on_threads(count):
    return mobula.config.TempConfig(HOST_NUM_THREADS=count)


def check_each_form(kernel, cases, dtype, n, bins, array=np.array):
    rng, i = np.random.default_rng(0), np.arange(n)
    # Whole numbers give the same sum in any order.
    k, x = rng.integers(bins, size=n, dtype="i4"), rng.integers(-5, 6, n).astype(dtype)
    start = rng.integers(-3, 4, (len(cases), bins)).astype(dtype)
    y = array(start.copy())
    kernel(n, bins, array(k), array(x), y)
    for (text, ufunc, term), found, expected in zip(cases, to_numpy(y), start, strict=True):
        ufunc.at(expected, k, np.asarray(eval(term, {"np": np, "x": x, "i": i})).astype(dtype))
        assert_array_equal(found, expected, err_msg=text)


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("bins", [3, 100_000])
def test_each_form_gives_what_numpy_gives(threads, bins):
    with on_threads(threads):
        check_each_form(KERNELS.floats, FLOATS, "f4", 100_000, bins)
        check_each_form(KERNELS.integers, INTEGERS, "i1", 100_000, bins)


@pytest.mark.parametrize("bins", [3, 20_000])
def test_narrow_integers_on_each_device(framework, bins):
    check_each_form(KERNELS.integers, INTEGERS, "i1", 700, bins, framework.array)


def test_every_form_stays_parallel():
    text = printed(KERNELS.floats, "float32").text
    # Each loop has a quick version and a careful one.
    assert text.count("parfor(team.count(") == text.count("parfor(") == 2 * len(FLOATS)


def test_updates_that_cannot_meet_stay_plain():
    assert "sharing.h" not in printed(OTHERS.apart).text


@pytest.mark.parametrize("threads", THREADS)
def test_heavy_iterations_update_a_large_array(threads):
    n, k = 50_000, np.arange(50_000, dtype="i4") % 2
    y, counts, largest = np.zeros(2**22, "f4"), np.zeros(1, "i8"), np.zeros(2, "f4")
    with on_threads(threads):
        OTHERS.heavy(n, k, y, counts, largest)
    assert [*y[:3], *counts, *largest] == [n / 2, n / 2, 0, 2 * n, n - 2, n - 1]


@pytest.mark.parametrize("threads", THREADS)
def test_an_array_may_also_be_set_and_read(threads):
    n, k = 50_000, np.arange(50_000, dtype="i4") % 5
    y, shares = np.zeros(5 + n, "f4"), np.zeros(n, "f4")
    with on_threads(threads):
        OTHERS.phases(n, 5, k, y, shares)
    expected = 1 + n / 5 + np.array([n / 2, n / 2, 0, 0, 0])
    assert_array_equal(y, [*expected, *range(n)])
    assert_array_equal(shares, expected[k])


@pytest.mark.parametrize("threads", [2, 32])
def test_a_loop_that_uses_what_it_updates_runs_in_order(threads):
    k, x = np.arange(60_000, dtype="i4") % 3, (np.arange(60_000) % 999).astype("f4")
    (counts, where), ranks = np.zeros((2, 3), "i4"), np.zeros_like(k)
    with on_threads(threads):
        OTHERS.buckets(60_000, k, x, counts, ranks, np.zeros(3, "f4"), where)
    assert_array_equal(ranks, np.arange(60_000) // 3)
    assert_array_equal(where, 3 * x.reshape(-1, 3).argmax(0) + np.arange(3))
    assert len(printed(OTHERS.buckets).in_order) == 2


@pytest.mark.parametrize("threads", [2, 32])
def test_a_running_sum_for_each_key_and_its_gradient(threads):
    running = mobula.from_kernel(
        """MOBULA_KERNEL sums_kernel(int n, const int* k, const double* x, double* y, double* s) {
          parfor(n, [&](int i) {
            for (int j = 0; j < 2; ++j) s[2 * k[i] + j] += x[2 * i + j];
            for (int j = 0; j < 2; ++j) y[2 * i + j] = s[2 * k[i] + j];
          });
        }""",
        "k[n], x[n, 2] -> y[n, 2], s[3, 2]",
    )
    k, x = np.arange(60_000, dtype="i4") % 3, np.ones((60_000, 2))
    with on_threads(threads):
        (y, sums), pullback = mobula.vjp(running, k, x)
        *_, dx = pullback((x, np.zeros_like(sums)))
    assert_array_equal(y, x.reshape(-1, 3, 2).cumsum(0).reshape(x.shape))
    assert_array_equal(dx, y[::-1])


# What each iteration does to the element that its label chooses, in C++ and in Python.
BY_LABEL = {
    "Y *= 0.5; Y += v;": lambda y, v: y * 0.5 + v,
    "Y = Y * 0.5 + v;": lambda y, v: y * 0.5 + v,
    "Y += v - 4; Y = std::max(Y, 0.0);": lambda y, v: max(y + v - 4, 0),
    "Y = fma(v, v, Y);": lambda y, v: y + v * v,
    "if (v == 0) Y = 0; Y += v;": lambda y, v: y + v if v else 0,
    "if (Y == 0) Y = v;": lambda y, v: y or v,
}


def test_iterations_that_read_and_write_by_label_run_in_order():
    loops = [
        f"parfor(n, [&](int i) {{ double v = x[i], &Y = y({row}, k[i]); {text} }});"
        for row, text in enumerate(BY_LABEL)
    ]
    head = "MOBULA_KERNEL f_kernel(int n, const int* k, const double* x, View<double, 2> y)"
    kernel = mobula.load_source(f"{head} {{\n{chr(10).join(loops)}\n}}").f
    k, x = np.random.default_rng(0).integers(9, size=(2, 20_000), dtype="i4")
    with on_threads(5):
        kernel(k.size, k, x.astype("f8"), y := np.zeros((len(BY_LABEL), 9)))
    for row, step in zip(y, BY_LABEL.values(), strict=True):
        assert_allclose(row, [functools.reduce(step, x[k == label], 0.0) for label in range(9)])
    assert len(printed(kernel).in_order) == len(BY_LABEL)


def test_segments_and_rows_that_are_set_first_stay_parallel():
    kernel = mobula.load_source("""
    MOBULA_KERNEL f_kernel(int n, int c, const int* start, const int* length, float* y) {
      parfor(n, [&](int i) {
        for (int k = start[i]; k < start[i + 1]; ++k) y[k] = y[k] * y[k] + 1;
      });
      parfor(n, [&](int i) {
        float* const own = y + start[i];
        own[0] = 1;
        for (int t = 1; t < length[i]; ++t) own[t] += own[t - 1];
        own[length[i] - 1] /= 2;
      });
      parfor(n, [&](int i) {
        for (int j = 0; j < c; ++j) y[start[i] * c + j] = 1;
        for (int j = 0; j < c; ++j) y[start[i] * c + j] += y[start[i] * c + j] * j;
      });
    }""").f
    assert not printed(kernel).in_order


def test_a_bounding_box_with_cs_fmax_is_a_parallel_reduction():
    kernel = mobula.load_source("""
    MOBULA_KERNEL box_kernel(int n, View<const float, 2> x, float* y) {
      float high[3] = {-9, -9, -9};
      parfor(n, [&](int i) { for (int a = 0; a < 3; ++a) high[a] = fmax(high[a], x(i, a)); });
      for (int a = 0; a < 3; ++a) y[a] = high[a];
    }""").box
    x = np.random.default_rng(0).normal(size=(5000, 3)).astype("f4")
    with on_threads(5):
        kernel(len(x), x, y := np.zeros(3, "f4"))
    assert_array_equal(y, x.max(0))
    assert not printed(kernel).in_order


def test_groups_and_their_members(framework):
    k = np.random.default_rng(0).integers(4, size=(40, 70), dtype="i4")
    rows, total, most = (framework.array(np.zeros(x, "i4")) for x in ((40, 4), 4, 4))
    with on_threads(5):
        OTHERS.groups(40, framework.array(k), rows, total, most)
    is_in_bin = k[..., None] == np.arange(4)
    assert_array_equal(to_numpy(rows), is_in_bin.sum(1))
    assert_array_equal(to_numpy(total), is_in_bin.sum((0, 1)))
    sums = np.add.outer(range(40), range(70))[..., None]
    assert_array_equal(to_numpy(most), (sums * is_in_bin).max((0, 1)))


@pytest.mark.parametrize("threads", [1, 5])
def test_each_maximum_keeps_its_own_rule_for_nan(framework, threads):
    k, x = np.arange(9000, dtype="i4") % 2, np.arange(9000, dtype="f4")
    x[4001] = np.nan
    y = framework.array(np.full((4, 3), -0.0, "f4"))
    with on_threads(threads):
        OTHERS.nans(9000, framework.array(k), framework.array(x), y)
    y = to_numpy(y)
    assert_array_equal(y[:3, :2], [[8998, np.nan], [8998, 8999], [8998, 8999]])
    assert_allclose(y[3, :2], [x[::2].sum(), np.nan], rtol=1e-4)
    assert np.signbit(y[:, 2]).all()


@pytest.mark.needs("torch")
@pytest.mark.parametrize(
    ("update", "reduce"),
    [
        ("y[k[i]] = y[k[i]] + x[i] * x[i]", "sum"),
        ("y[k[i]] = math::max(y[k[i]], x[i] * x[i])", "amax"),
    ],
)
def test_derivatives_match_those_of_torch(update, reduce):
    import torch

    op = mobula.from_kernel(SCATTER % update, "x[n], k[n] -> y[3]")
    generator = torch.Generator().manual_seed(0)
    x, dx = torch.randn(2, 60_000, dtype=torch.float64, generator=generator)
    k, dy = torch.arange(60_000) % 3, torch.tensor([1.0, 2, 3], dtype=torch.float64)

    def derivatives(f):
        return *torch.func.jvp(f, (x,), (dx,)), *torch.func.vjp(f, x)[1](dy)

    expected = derivatives(lambda x: x.new_zeros(3).scatter_reduce(0, k, x * x, reduce))
    with on_threads(5):
        for ours, theirs in zip(derivatives(lambda x: op(x, k)), expected, strict=True):
            assert_allclose(ours, theirs, rtol=1e-10)


@pytest.mark.needs("torch")
def test_deterministic_mode_adds_in_order():
    import torch

    op = mobula.from_kernel(SCATTER % "y[k[i]] += x[i]", "x[n], k[n] -> y[3]")
    x, k = np.random.default_rng(0).normal(size=60_000).astype("f4"), np.arange(60_000) % 3
    np.add.at(expected := np.zeros(3, "f4"), k, x)
    torch.use_deterministic_algorithms(True)
    try:
        with on_threads(5):
            assert_array_equal(op(torch.from_numpy(x), torch.from_numpy(k)), expected)
    finally:
        torch.use_deterministic_algorithms(False)
