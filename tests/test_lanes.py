"""Loops in SIMD lanes give what their text gives, at every width and under both compilers."""

import re

import numpy as np
import pytest
import random_lanes
from derivations import derived_text, printed
from numpy.testing import assert_allclose, assert_array_equal
from random_lanes import WIDTHS, fenced

import mobula

SOURCE = """
MOBULA_KERNEL escape_kernel(int64_t n, const float* x, int* steps) {
  parfor(n, [&](int64_t i) {
    float z = x[i];
    int k = 0;
    for (; k < 20; ++k) {
      if (z > 100) break;
      if (k % 3 == 1) continue;
      z = 2 * z + 1;
    }
    steps[i] = k;
  });
}
MOBULA_KERNEL blur_kernel(int h, int w, View<const float, 2> x, float* y) {
  parfor(h * w, [&](int i) {
    const int row = i / w, column = i % w;
    for (int k = -1; k <= 1; ++k) y[i] += x(row, std::clamp(column + k, 0, w - 1));
  });
}
MOBULA_KERNEL pick_kernel(int n, const int* index, const float* table, float* y) {
  parfor(n, [&](int i) {
    if (index[i] >= 0) y[i] = std::exp(table[index[i]]) + 12 / (index[i] + 1) + table[index[i] + 1];
  });
}
MOBULA_KERNEL argmax_kernel(int n, int c, const float* x, int* where, float* most) {
  parfor(n, [&](int i) {
    float best = -1, running = -1;
    for (int j = 0; j < c; ++j) {
      if (x[i * c + j] > best) best = x[i * c + j], where[i] = j;
    }
    for (int j = 0; j < c; ++j) running = running > x[i * c + j] ? running : x[i * c + j];
    most[i] = running;
  });
}
MOBULA_KERNEL count_kernel(int n, const int* labels, const float* x, float* bins) {
  parfor(n, [&](int i) { bins[labels[i]] += std::sqrt(x[i] * x[i]) * std::cos(0 * x[i]); });
}
MOBULA_KERNEL shift_kernel(int n, const float* x, float* y) {
  for (int i = 0; i < n; ++i) y[i] = x[i] + 1;
}
MOBULA_KERNEL chain_kernel(int threads, int n, const int* parents, float* y) {
  parfor(n, [&](int i) { y[i] = std::exp(0 * y[i]) + y[parents[i]]; });
}
MOBULA_KERNEL scratch_kernel(int n, const float* x, float* y) {
  float powers[4];
  parfor(n, [&](int i) {
    for (int k = 0; k < 4; ++k) powers[k] = k ? powers[k - 1] * x[i] : 1;
    y[i] = powers[i % 4];
  });
}
MOBULA_KERNEL unit_kernel(int n, int step, View<const float, 2> x, float* y) {
  parfor(n, [&](int i) {
    const float length = std::sqrt(x(i, 0) * x(i, 0) + x(i, 1) * x(i, 1));
    for (int k = 0; k < 2; ++k) y[(step < 0) * (1 - n) * step + i * step + k] = x(i, k) / length;
  });
}
MOBULA_KERNEL fields_kernel(int n, const double* x, const uint8_t* rgb, float* y) {
  parfor(n, [&](int i) {
    y[i] = x[4 * i + 2] * (rgb[3 * i] + 2 * rgb[3 * i + 1] + 4 * rgb[3 * i + 2]);
  });
}
MOBULA_KERNEL log_sum_kernel(int n, int c, View<const float, 2> x, float* y) {
  parfor_group(n, [&](int i, Group g) {
    const auto join = [](float& a, const float& b) { a = std::log(std::exp(a) + std::exp(b)); };
    const float total = g.reduce(c, [&](int j) { return x(i, j); }, join, 0.0f);
    g.once([&] { y[i] = total; });
  });
}
"""
BUILDS = [
    *(("g++", width) for width in WIDTHS),
    *(pytest.param(("clang++", x), marks=pytest.mark.needs("clang++")) for x in WIDTHS[:2]),
]
LENGTHS = [*range(1, 20), 63, 64, 65, 150]


@pytest.fixture(params=BUILDS, ids="-".join)
def kernels(request):
    compiler, width = request.param
    with mobula.config.TempConfig(CXX=compiler):
        yield mobula.load_source(SOURCE, flags=[f"-march={width}"])


def at_a_fence(values, dtype):
    return fenced(np.asarray(values, dtype), at_end=True)


def notes(source, name):
    reading = printed(getattr(mobula.load_source(source), name), lanes=True)
    lines = source.splitlines()
    return [(lines[place.line - 1].strip(), text) for place, text in reading.lane_notes]


@pytest.mark.parametrize(
    "name", [x.split("_kernel")[0] for x in SOURCE.split("MOBULA_KERNEL ")[1:]]
)
def test_each_of_these_kernels_has_lanes(name):
    assert "this loop has the lanes" in dict(map(reversed, notes(SOURCE, name)))


def test_lanes_leave_a_loop_at_different_times(kernels):
    def expected(z):
        for k in range(20):
            if z > 100:
                return k
            z = z if k % 3 == 1 else 2 * z + 1
        return 20

    for n in LENGTHS:
        x, steps = at_a_fence(np.arange(n) * 7 % 131 - 3, "f4"), at_a_fence([0] * n, "i4")
        kernels.escape(n, x, steps)
        assert steps.tolist() == [*map(expected, x)]


def test_a_flat_index_is_taken_apart_for_any_width(kernels):
    for w in LENGTHS:
        x, y = at_a_fence(np.arange(3 * w).reshape(3, w) % 11, "f4"), at_a_fence([0] * 3 * w, "f4")
        kernels.blur(3, w, x, y)
        padded = np.pad(x, [(0, 0), (1, 1)], mode="edge")
        assert_array_equal(y.reshape(3, w), padded[:, :-2] + x + padded[:, 2:])


def test_an_idle_lane_loads_nothing_and_divides_by_nothing(kernels):
    table = at_a_fence([0, 1, 2], "f4")
    for n in LENGTHS:
        index, y = at_a_fence(np.resize([1, -1, 0, -(2**31)], n), "i4"), at_a_fence([7] * n, "f4")
        kernels.pick(n, index, table, y)
        assert_allclose(y, np.resize([np.e + 6 + 2, 7, 1 + 12 + 1, 7], n), rtol=1e-6)


@pytest.mark.parametrize(("stray", "shown"), [(3, 3), (2, 3), (2**31 - 2, 2**31 - 2)])
def test_a_stray_index_in_any_lane_is_named(kernels, stray, shown):
    for position in (0, 5, 15, 40):
        index = np.zeros(41, "i4")
        index[position] = stray
        with pytest.raises(mobula.KernelError, match=f"index {shown} is out of bounds for 'table'"):
            kernels.pick(41, index, at_a_fence([0, 1, 2], "f4"), np.zeros(41, "f4"))


def test_a_search_keeps_the_first_of_equals_and_a_nan_keeps_its_place(kernels):
    for c in LENGTHS:
        x = np.random.default_rng(c).integers(0, 4, (5, c)).astype("f4")
        x[1, -1] = x[2, c // 2] = np.nan
        where, most = np.zeros(5, "i4"), np.zeros(5, "f4")
        kernels.argmax(5, c, x, where, most)
        assert_array_equal(where, np.nan_to_num(x, nan=-1).argmax(1))
        after_nan = max(x[2, c // 2 + 1 :], default=np.nan)
        assert_array_equal(most, [x[0].max(), np.nan, after_nan, x[3].max(), x[4].max()])


def test_lanes_that_add_to_one_element_lose_no_term(kernels):
    labels, x, bins = (
        np.arange(1003, dtype="i4") % 3,
        np.arange(1003, dtype="f4"),
        np.zeros(3, "f4"),
    )
    kernels.count(1003, labels, x, bins)
    assert_array_equal(bins, np.bincount(labels, x))


def test_a_kernel_that_orders_its_own_accesses_reads_what_it_wrote(kernels):
    y = np.zeros(101, "f4")
    for _ in range(2):  # The launcher must not take the second call for an ordinary one.
        kernels.shift(100, np.zeros(100, "f4"), np.zeros(100, "f4"))
        y[:] = 0
        kernels.shift(100, y[:-1], y[1:])
        assert_array_equal(y, np.arange(101))


def test_a_first_argument_of_1_keeps_a_hidden_dependence_in_order(kernels):
    y = np.zeros(100, "f4")
    kernels.chain(1, 100, np.maximum(np.arange(-1, 99, dtype="i4"), 0), y)
    assert_array_equal(y, np.arange(1, 101))


def test_each_lane_has_its_own_scratch(kernels):
    x, y = np.arange(50, dtype="f4"), np.zeros(50, "f4")
    kernels.scratch(50, x, y)
    assert_array_equal(y, x ** (np.arange(50) % 4))


@pytest.mark.parametrize("step", [-2, 2, 3, 4, 5])
def test_records_may_have_a_size_that_only_the_call_knows(kernels, step):
    for n in LENGTHS:
        x = at_a_fence(np.random.default_rng(n).normal(size=(n, abs(step))), "f4")
        y = at_a_fence([7] * ((n - 1) * abs(step) + 2), "f4")
        kernels.unit(n, step, x, y)
        expected = np.full(x.shape, 7.0)
        expected[:, :2] = x[:, :2] / np.hypot(x[:, :1], x[:, 1:2])
        assert_allclose(y, expected[:: np.sign(step)].ravel()[: len(y)], rtol=1e-6)


def test_the_fields_of_a_record_share_loads_that_end_with_the_last_one(kernels):
    for n in LENGTHS:
        x, rgb = at_a_fence(np.arange(4 * n - 1) ** 2, "f8"), at_a_fence(np.arange(3 * n) % 7, "u1")
        kernels.fields(n, x, rgb, y := np.zeros(n, "f4"))
        assert_array_equal(y, x[2::4] * (rgb.reshape(n, 3) @ [1, 2, 4]))


def test_a_group_reduces_with_an_operator_of_the_authors(kernels):
    for c in [0, *LENGTHS]:
        x, y = np.random.default_rng(c).normal(size=(2, c)).astype("f4"), np.ones(2, "f4")
        kernels.log_sum(2, c, x, y)
        assert_allclose(y, np.log1p(np.exp(x).sum(1)), rtol=1e-5)


def test_an_elements_bits_depend_neither_on_its_lane_nor_on_the_threads():
    kernel = mobula.load_source("""
        MOBULA_KERNEL wave_kernel(int n, const float* x, float* y) {
          parfor(n, [&](int i) { y[i] = std::sin(x[i]) * x[i] + std::pow(x[i], 0.3f) * x[i]; });
        }""").wave
    for threads in (1, 2, 7):
        y = np.zeros(301, "f4")
        with mobula.config.TempConfig(HOST_NUM_THREADS=threads):
            kernel(301, np.resize(np.float32([0.3, 1.7, 41.9]), 301), y)
        assert len({*y}) == 3


CHOICES = """
MOBULA_KERNEL rows_kernel(int n, int c, View<const float, 2> x, float* y) {
  parfor(n, [&](int i) {
    float total = 0;
    for (int k = 0; k < c; ++k) total += x(i, k);
    y[i] = total;
  });
}
MOBULA_KERNEL columns_kernel(int n, int c, View<const float, 2> x, float* y) {
  parfor(c, [&](int j) {
    float total = 0;
    for (int i = 0; i < n; ++i) total += x(i, j);
    y[j] = total;
  });
}
MOBULA_KERNEL scatter_kernel(int n, const int* index, const float* x, float* y) {
  parfor(n, [&](int i) { y[index[i]] += x[i]; });
}
MOBULA_KERNEL prefix_kernel(int n, const float* x, float* y) {
  float total = 0;
  for (int i = 0; i < n; ++i) y[i] = total += x[i];
}
"""


@pytest.mark.parametrize(
    ("name", "start", "text"),
    [
        ("rows", "for (int k", "this loop has the lanes"),
        ("columns", "parfor(c", "this loop has the lanes"),
        ("scatter", "parfor(n", "this loop has no lanes, because lanes would be slower"),
        ("prefix", "for (int i", "because each iteration needs what the last one left in 'total'"),
    ],
)
def test_the_lanes_go_where_the_elements_are_consecutive(name, start, text):
    assert any(x.startswith(start) and y.endswith(text) for x, y in notes(CHOICES, name))


def test_each_pass_over_a_row_tests_its_own_count_and_fetches_the_next_rows():
    kernel = mobula.load_source("""
        MOBULA_KERNEL scale_kernel(int n, int few, int c, View<const float, 2> w,
                                   View<const float, 2> x, View<float, 2> y) {
          parfor(n, [&](int i) {
            float total = 0;
            for (int k = 0; k < few; ++k) total += w(i, k);
            for (int j = 0; j < c; ++j) y(i, j) = std::exp(x(i, j));
            for (int j = 0; j < c; ++j) y(i, j) *= total;
          });
        }""").scale
    text = printed(kernel, lanes=True).text
    assert text.count("parfor(") == 1
    assert all(f"prefetch(&{name}." in text for name in "wxy")
    for few in (1, 40):
        w, x = (at_a_fence(np.arange(3 * k).reshape(3, k) % 5, "f4") for k in (few, 70))
        kernel(3, few, 70, w, x, y := at_a_fence(x, "f4"))
        assert_allclose(y, np.exp(x) * w.sum(1, keepdims=True), rtol=1e-6)


def test_a_derived_gradient_keeps_a_tape_for_each_lane():
    op = mobula.from_kernel(
        """template <typename T>
        MOBULA_KERNEL halve_kernel(int64_t n, const T* x, T* y) {
          parfor(n, [&](int64_t i) {
            T z = x[i];
            for (int round = 0; round < 2; ++round) {
              while (z > 2) z = std::sqrt(z);
              z = z * z * z;
            }
            y[i] = z;
          });
        }""",
        "x[n] -> y[n]",
        publish=False,
    )
    assert re.search(r"lanes::.*_tape", derived_text(op, wanted=("x",), lanes=True))

    def power(z):
        exponent = 1
        for _ in range(2):
            while z > 2:
                z, exponent = z**0.5, exponent / 2
            z, exponent = z**3, exponent * 3
        return exponent

    x = np.random.default_rng(0).permutation(np.geomspace(0.5, 1e9, 131))
    exponents = np.array([*map(power, x)])
    y, pullback = mobula.vjp(op, x)
    assert_allclose([y, *pullback(1)], [x**exponents, exponents * x ** (exponents - 1)])


@pytest.mark.parametrize("k", range(len(WIDTHS)))
def test_random_kernels(k):
    found, with_lanes = random_lanes.failures(range(5 * k, 5 * k + 5), WIDTHS[k])
    assert found == {}
    assert with_lanes >= 3


@pytest.mark.parametrize("is_parfor", [False, True])
@pytest.mark.parametrize(
    ("update", "winner"),
    [
        ("if (x[j] > m) m = x[j]", 0),
        ("if (x[j] >= m) m = x[j]", -1),
        ("m = std::max(m, x[j])", 0),
        ("m = std::max<double>(m, x[j])", 0),
        ("m = m > x[j] ? m : x[j]", -1),
    ],
)
def test_a_maximum_keeps_the_sign_of_the_zero_that_wins(update, winner, is_parfor):
    loop = "parfor(n, [&](int64_t j) { %s; });" if is_parfor else "for (int j = 0; j < n; ++j) %s;"
    most = mobula.load_source(f"""
        MOBULA_KERNEL most_kernel(int64_t n, const float* x, float* y) {{
          float m = -5;
          {loop % update}
          *y = m;
        }}""").most
    random, y = np.random.default_rng(0), np.empty((), np.float32)
    with mobula.config.TempConfig(HOST_NUM_THREADS=3, MIN_PARALLEL_WORK=0):
        for n in range(30, 300, 7):
            x = random.choice(np.float32([-1, -2, -0.0, 0.0]), n)
            most(n, x, y)
            assert y.tobytes() == x[x == 0][winner].tobytes()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("fields", [2, 3, 4, 8])
def test_the_fields_of_a_record_are_stored_and_added_together(fields, dtype):
    kernel = mobula.load_source(f"""template <typename T>
        MOBULA_KERNEL spread_kernel(int n, const T* x, T* y, T* z) {{
          parfor(n, [&](int i) {{
            for (int k = {fields} - 1; k >= 0; --k) y[{fields} * i + k] = x[i] + k;
            if (x[i] != 70) for (int k = 0; k < {fields}; ++k) z[{fields} * i + k] += x[i] * k;
          }});
        }}""").spread
    assert "store_fields" in printed(kernel, np.dtype(dtype).name, lanes=True).text
    x, steps = at_a_fence(np.arange(83), dtype), np.arange(fields)
    y, z = (at_a_fence(np.ones((83, fields)), dtype) for _ in "yz")
    kernel(83, x, y, z)
    assert_allclose(y, x[:, None] + steps)
    assert_allclose(z, 1 + np.outer(x * (x != 70), steps))


def test_a_loop_without_lanes_divides_its_counter_once_for_each_run():
    kernel = mobula.load_source("""
        MOBULA_KERNEL place_kernel(int64_t n, int64_t c, int64_t* y) {
          parfor(n, [&](int64_t i) {
            if (c > 0) y[i] = 100 * (i / c) + i % c;
            if (n < 0) LOG(INFO) << "This keeps it from lanes.";
          });
        }""").place
    assert "share_start" in printed(kernel, lanes=True).text
    for c in (-1, 0, 1, 7, 60):
        kernel(50, c, y := np.zeros(50, "i8"))
        assert y.tolist() == [100 * (i // c) + i % c if c > 0 else 0 for i in range(50)]


def test_lanes_fill_their_own_rows_one_after_another():
    source = """MOBULA_KERNEL fill_kernel(int n, int c, const float* x, View<float, 2> y) {
      parfor(n, [&](int i) {
        for (int j = 0; j < c; ++j) y(i, j) = 3;
        float h = x[i];
        for (int j = 1; j < c; j += 2) y(i, j) = h = std::floor(std::sqrt(h * h) + 1.5f);
      });
    }"""
    x, y = np.arange(139, dtype="f4"), np.zeros((139, 20), "f4")
    with mobula.config.TempConfig(USING_OPTIMIZATION=True):
        mobula.load_source(source).fill(139, 20, x, y)
    assert_array_equal(y[:, ::2], 3)
    assert_array_equal(y[:, 1::2], x[:, None] + np.arange(1, 11))


def test_a_value_from_an_earlier_branch_is_merged_again_in_a_later_one():
    source = """MOBULA_KERNEL merge_kernel(int n, const float* x, float* y) {
      parfor(n, [&](int i) {
        float first = 0, second = 0;
        if (x[i] > 2) first = x[i], y[n + i] = 1;
        if (i % 2) second = first, y[n + i] += 2;
        y[i] = second;
      });
    }"""
    x, y = np.arange(139, dtype="f4"), np.zeros((2, 139), "f4")
    with mobula.config.TempConfig(USING_OPTIMIZATION=True):
        mobula.load_source(source).merge(139, x, y)
    assert_array_equal(y, [x * (x > 2) * (x % 2), (x > 2) + 2 * (x % 2)])
