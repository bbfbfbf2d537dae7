"""No access leaves its array, no index overflows, and no call that stays inside is refused."""

import re

import numpy as np
import pytest
import random_indices
import random_meanings
from derivations import derived_text, printed

import mobula

ON_GPU_TOO = True
SOURCE = """#include <array>
template <typename T>
MOBULA_KERNEL mul_kernel(int64_t n, const T* a, const T* b, T* out) {
  parfor(n, [&](int64_t i) { out[i] = a[i] * b[i]; });
}
MOBULA_KERNEL axes_kernel(int i, int j, View<const float, 2> x, float* y) {
  y[0] = x(i, j);
}
MOBULA_KERNEL locals_kernel(int which, int k, float* y) {
  struct { float v[2], w; } s = {{1, 2}, 3};
  float table[2][3] = {{4, 5, 6}, {7, 8, 9}}, one = 10;
  std::array<float, 2> pair = {11, 12};
  if (which == 0) y[0] = s.v[k];
  if (which == 1) y[0] = table[0][k];
  if (which == 2) y[0] = (&one)[k];
  if (which == 3) y[0] = pair[k];
  if (which == 4) y[0] = (&table[0][0])[k];
  if (which == 5) table[k][0] = 1;
}
MOBULA_KERNEL guarded_kernel(int n, const uint8_t* wanted, const float* x, float* y) {
  parfor(n, [&](int i) { if (wanted[i]) y[i] = x[i]; });
}
MOBULA_KERNEL ends_kernel(int n, View<const float, 2> x, float* y) {
  parfor(n, [&](int i) {
    for (const float* p = &x(i, 0); p != &x(i, x.shape(1)); ++p) y[i] += *p;
  });
}
MOBULA_KERNEL absent_kernel(int n, bool uses, float* y, const float* bias = nullptr) {
  const float* other = n > 2 ? y : nullptr;
  parfor(n, [&](int i) { y[i] = uses ? bias[i] : other[i] + 1; });
}
MOBULA_KERNEL add_at_kernel(int j, View<float, 2> y) { atomic_add(1.f, &y(0, j)); }
MOBULA_KERNEL axis_kernel(int axis, View<const float, 2> x, float* y) { y[0] = x.shape(axis); }
MOBULA_KERNEL arithmetic_kernel(int which, int a, int b, int64_t end, const int* x, int* y) {
  if (which == 0) y[0] = x[a * b];
  if (which == 1) y[0] = a / b;
  if (which == 2) y[0] = a % b;
  if (which == 3) y[0] = x[(a * 73856093 ^ b) & 1];
  if (which == 4) for (int k = 0; k < end; ++k) y[0] += x[k];
}
MOBULA_KERNEL strided_kernel(int64_t n, int64_t stride, const float* x, float* y) {
  parfor(n, [&](int64_t i) { y[i] = x[i * stride]; });
}
template <typename T>
MOBULA_KERNEL swish_kernel(int64_t n, const T* table, const int* ids, T* y) {
  parfor(n, [&](int64_t i) { y[i] = table[ids[i]] * math::sigmoid(table[ids[i]]); });
}
"""
SPARSE = """
MOBULA_KERNEL product_kernel(int n, bool in_groups, const int* starts, const int* columns,
                             const float* x, float* y) {
  if (in_groups) {
    parfor_group(n, [&](int i, Group g) {
      y[i] = g.sum(starts[i + 1] - starts[i], [&](int j) { return x[columns[starts[i] + j]]; });
    });
  } else {
    parfor(n, [&](int i) {
      for (int k = starts[i]; k < starts[i + 1]; ++k) y[i] += x[columns[k]];
    });
  }
}"""
EMBED = """
template <typename T>
MOBULA_KERNEL embed_kernel(int64_t n, int64_t c, const T* table, const int32_t* ids, T* y) {
  parfor(n, [&](int64_t i) {
    for (int64_t j = 0; j < c; ++j) y[i * c + j] = table[ids[i] * c + j];
  });
}"""


@pytest.fixture(scope="module")
def kernels():
    return mobula.load_source(SOURCE)


def ones(*shape):
    return np.ones(shape, np.float32)


def raises(text):
    return pytest.raises(mobula.KernelError, match=re.escape(text))


@pytest.mark.parametrize("short", ["a", "b", "out"])
def test_a_count_beyond_an_array_names_it_and_writes_nothing_past_it(kernels, short, both_paths):
    memory = np.full((3, 40), 2, np.float32)
    arrays = {
        x: row[: 39 if x == short else 40] for x, row in zip(("a", "b", "out"), memory, strict=True)
    }
    kernels.mul(39, **arrays)
    with raises(f":4: index 39 is out of bounds for '{short}', whose length is 39."):
        kernels.mul(40, **arrays)
    assert memory[2].tolist() == [4] * 39 + [2]


@pytest.mark.parametrize(("i", "j", "axis"), [(0, 3, 1), (1, -1, 1), (2, 0, 0), (-1, 2, 0)])
def test_each_axis_of_a_view_is_checked(kernels, i, j, axis):
    index, length = (i, j)[axis], (2, 3)[axis]
    with raises(
        f":7: index {index} is out of bounds for axis {axis} of 'x', whose length is {length}"
    ):
        kernels.axes(i, j, ones(2, 3), ones(1))


@pytest.mark.parametrize(
    ("which", "name", "length", "last"),
    [
        (0, "v", 2, 2),
        (1, "table", 3, 6),
        (2, "one", 1, 10),
        (3, "pair", 2, 12),
        (4, "table", 6, 9),
        (5, "table", 2, 1),
    ],
)
def test_local_objects_are_checked(kernels, which, name, length, last):
    kernels.locals(which, length - 1, y := ones(1))
    assert y[0] == last
    for k in (length, -1):
        with raises(
            f":{13 + which}: index {k} is out of bounds for '{name}', whose length is {length}"
        ):
            kernels.locals(which, k, y)


def test_an_access_that_the_data_skips_is_not_refused(kernels):
    kernels.guarded(4, np.uint8([1, 1, 0, 0]), np.float32([5, 6]), y := ones(3))
    assert y.tolist() == [5, 6, 1]
    with raises("index 2 is out of bounds for 'x'"):
        kernels.guarded(4, np.uint8([1, 1, 1, 0]), np.float32([5, 6]), y)


@pytest.mark.parametrize("columns", [0, 3])
def test_an_address_may_lie_past_the_end(kernels, columns):
    kernels.ends(2, ones(2, columns), y := ones(2))
    assert y.tolist() == [1 + columns] * 2


def test_the_element_of_an_atomic_add_is_checked_on_each_axis(kernels):
    with raises("index 3 is out of bounds for axis 1 of 'y'"):
        kernels.add_at(3, ones(2, 3))


def test_a_null_pointer_is_not_followed(kernels):
    kernels.absent(3, False, y := ones(3))
    assert y.tolist() == [2, 2, 2]
    with raises("'bias' is used, but it is null"):
        kernels.absent(3, True, y)
    with raises("a pointer is used, but it is null"):
        kernels.absent(2, False, y)


def test_a_view_has_only_its_own_axes(kernels):
    kernels.axis(-1, ones(2, 3), y := ones(1))
    assert y[0] == 3
    for axis in (2, -3):
        with raises(f"index {axis} is out of bounds for the shape of 'x'"):
            kernels.axis(axis, ones(2, 3), y)


@pytest.mark.parametrize(
    ("which", "a", "b", "end", "message"),
    [
        (0, 2**16, 2**16, 0, "65536 * 65536 overflows int. Use int64_t"),
        (1, 7, 0, 0, "an integer is divided by zero"),
        (2, 7, 0, 0, "an integer is divided by zero"),
        (1, -(2**31), -1, 0, "overflows int"),
        (2, -(2**31), -1, 0, "overflows int"),
        (4, 0, 0, 2**32 + 1, "this loop's end does not fit the type of its counter"),
    ],
)
def test_undefined_arithmetic_is_an_error(kernels, which, a, b, end, message):
    with raises(message):
        kernels.arithmetic(which, a, b, end, np.int32([5, 6]), np.int32([0]))


def test_an_index_from_the_data_does_not_wrap_round_in_64_bits():
    kernel = mobula.load_source("""
    MOBULA_KERNEL f_kernel(int64_t c, const double* x, const int64_t* ids, double* y) {
      y[int64_t(x[0]) * c + 1] = y[ids[0] * c];
    }""").f
    for x, row in ((2.0**62, 0), (0.0, -(2**63))):
        with raises("* 4 overflows int64_t"):
            kernel(4, np.array([x]), np.array([row]), np.zeros(8))


def test_an_inner_loop_has_a_quick_version_even_if_the_outer_test_fails():
    """The test before the parfor asks for whole blocks, but the last block may be short."""
    kernel = mobula.load_source("""
    MOBULA_KERNEL f_kernel(int64_t blocks, int64_t n, int64_t extra, float* y) {
      parfor(blocks, [&](int64_t i) {
        const int64_t first = i * n + (i < extra ? i : extra);
        for (int64_t j = first; j < first + n + (i < extra); ++j) y[j] += 1;
      });
    }""").f
    careful = printed(kernel).text.rpartition("parfor(")[2]
    assert "inner_needs_no_checks" in careful
    kernel(4, 5, 2, y := np.zeros(22, "f4"))
    assert y.tolist() == [1] * 22
    with raises("index 21 is out of bounds for 'y'"):
        kernel(4, 5, 2, y[:21])


def test_a_hash_may_wrap_round(kernels):
    kernels.arithmetic(3, 1001, 0, 0, np.int32([5, 6]), y := np.int32([0]))
    assert y[0] == 6


@pytest.mark.parametrize("stride", [2**62, -(2**62), 2**63 - 1, 2**32, 2**53 + 1])
def test_the_test_before_a_loop_does_not_overflow(kernels, stride):
    with raises("is out of bounds for 'x'"):
        kernels.strided(5, stride, ones(5), ones(5))


@pytest.mark.parametrize("place", [0, 17, 99])
@pytest.mark.parametrize("bad", [-1, 5, 2**31 - 1])
def test_a_gather_in_vectors_finds_any_bad_index(kernels, place, bad):
    table, ids = np.linspace(-1, 1, 5, dtype=np.float32), np.arange(100, dtype=np.int32) % 5
    kernels.swish(100, table, ids, y := ones(100))
    np.testing.assert_allclose(y, table[ids] / (1 + np.exp(-table[ids])), rtol=1e-5)
    ids[place] = bad
    with raises(f"index {bad} is out of bounds for 'table', whose length is 5"):
        kernels.swish(100, table, ids, y)
    with raises("whose length is 0"):
        kernels.swish(100, table[:0], ids, y)


@pytest.mark.parametrize("in_groups", [False, True])
def test_a_sparse_product_checks_its_rows_and_its_columns(framework, in_groups):
    def product(starts, columns):
        arrays = np.int32(starts), np.int32(columns), np.float32([1, 10, 100]), np.zeros(3, "f4")
        *inputs, y = map(framework.array, arrays)
        mobula.load_source(SPARSE).product(3, in_groups, *inputs, y)
        return mobula.testing.to_numpy(y).tolist()

    columns = [0, 1, 2] * 25
    assert product([0, 70, 70, 75], columns) == [24 + 230 + 2300, 0, 1 + 20 + 200]
    with raises("index 75 is out of bounds for 'columns', whose length is 75"):
        product([0, 70, 70, 76], columns)
    with raises("index -4 is out of bounds for 'x', whose length is 3"):
        product([0, 70, 70, 75], [*columns[:37], -4, *columns[38:]])


@pytest.mark.needs("torch")
def test_a_gradient_checks_the_indices_that_it_is_given():
    import torch

    embed = mobula.from_kernel(EMBED, "table[v, c], ids[n] -> y[n, c]", publish=False)
    table, ids = torch.ones(4, 6, requires_grad=True), np.int32([3, 1, 3])
    y = embed(table, torch.from_numpy(ids))
    (gradient,) = torch.autograd.grad(y.sum(), table, retain_graph=True)
    assert gradient[:, 0].tolist() == [0, 1, 0, 2]
    ids[1] = 4  # torch cannot see this change.
    with raises("is out of bounds for 'd_table', whose length is 24"):
        y.sum().backward()


def rows(body):
    return f"parfor(n, [&](int64_t i) {{ {body} }});"


COLUMNS = "for (int64_t j = 0; j < c; ++j)"
PROVED = {
    "rows": rows(f"{COLUMNS} y[i * c + c - 1 - j] += x(i, j);"),
    "a flat index": "parfor(n * c, [&](int64_t k) { y[k] = x(k / c, k % c); });",
    "a clamp": rows("y[i] = x(std::min(i + 1, n - 1), 0);"),
    "a guard": rows("if (i == 0 || i + 1 >= n) return; y[i] = x(i - 1, 0) + x(i + 1, 0);"),
    "a wrap": rows("y[i] = x(i == 0 ? n - 1 : i - 1, 0);"),
    "pairs": "parfor(n / 2, [&](int64_t i) { y[i] = x(2 * i, 0) + x(2 * i + 1, 0); });",
    "a break": rows(f"{COLUMNS} {{ if (x(i, j) > 0) break; y[i] += x(i, j); }}"),
    "a moving pointer": rows(f"const float* p = &x(i, 0); {COLUMNS} y[i] += *p++;"),
    "a step": rows("for (int64_t j = c - 1; j >= 0; j -= 2) y[i] += x(i, j);"),
    "int": "const int w = c; parfor(n * w, [&](int k) { y[k] = x(k / w, k - k / w * w); });",
    "size_t": rows("for (size_t j = 0; j < size_t(c); ++j) y[i * c + j] = x(i, j);"),
}


@pytest.mark.parametrize("name", PROVED)
def test_indices_from_counters_are_tested_before_their_loop(name):
    start = "MOBULA_KERNEL f_kernel(int64_t n, int64_t c, View<const float, 2> x, float* y)"
    text = printed(mobula.load_source(f"{start} {{ {PROVED[name]} }}").f).text
    quick, careful = text[text.index("parfor(") :].split("\n  } else {\n")
    assert "checked_" not in quick
    assert "checked_index" in careful


def test_a_view_whose_axes_are_looked_up_keeps_its_known_lengths():
    kernel = mobula.load_source("""
        MOBULA_KERNEL edge_kernel(int axis, View<const float, 2> x, float* y) {
          for (int64_t j = 0; j < x.shape(1); ++j) *y += x(x.shape(0) - 1, j) * x.shape(axis);
        }""").edge
    assert "j < x.shape(1)" in printed(kernel).text
    for axis, length in enumerate((2, 3)):
        kernel(axis, ones(2, 3), y := np.zeros(1, np.float32))
        assert y[0] == 3 * length


def test_a_gradient_needs_no_check_that_follows_from_its_signature():
    source = EMBED.replace("ids[i] * c", "i * c")
    op = mobula.from_kernel(source, "table[n, c], ids[n] -> y[n, c]", publish=False)
    assert "checked_" not in derived_text(op)


def test_proofs_agree_with_brute_force():
    successes, removed = map(sum, zip(*map(random_indices.compared, range(120)), strict=True))
    assert successes > 500
    assert removed > 100


def test_random_kernels_agree_with_sanitised_builds_of_their_text():
    found, errors, successes = random_meanings.failures(range(12))
    assert not found
    assert min(errors, successes) > 10


@pytest.mark.needs("nvcc")
def test_nvcc_compiles_every_kind_of_check(kernels, caplog):
    kernels.arithmetic.build("cuda", arch="sm_90")
    assert not caplog.records
