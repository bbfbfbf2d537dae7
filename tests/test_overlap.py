"""An input that overlaps an output acts as a copy, unless the kernel orders its own work."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import mobula
from mobula.testing import to_numpy
from mobula_ops._kernels import overlap

pytestmark = pytest.mark.usefixtures("both_paths")

kernels = mobula.load_source(r"""
#define MEET() __syncthreads()
template <typename Body> void each(int n, Body body) { parfor(n, body); }
struct Fence { void pass() const; };
void Fence::pass() const { MEET(); }
template <typename Body = int> auto unused() -> double { return MEET(), 0; }

namespace mobula {
MOBULA_KERNEL twice_kernel(int n, const double* x, double* y) {
  each(n, [&](int i) { y[i] = 2 * x[i]; });
}
}
MOBULA_KERNEL old_twice_kernel(int n, double* x, double* y) {
  parfor(n, [&](int i) { y[i] = 2 * x[i]; });
}
MOBULA_KERNEL by_hand_kernel(View<const double, 1> x, View<double, 1> y) {
  for (int i = get_thread_num(); i < x.size(); i += get_num_threads()) y(i) = 2 * x(i);
}
MOBULA_KERNEL less_first_kernel(int n, const double* first, double* y) {
  parfor(n, [&](int i) { y[i] -= first[0]; });
}
MOBULA_KERNEL fill_both_kernel(int n, double* a, double* b) {
  parfor(n, [&](int i) { a[i] = -1, b[i] = -2; });
}
MOBULA_KERNEL count_both_kernel(int n, double* a, double* b) {
  parfor(n, [&](int i) { atomic_add(1, a + i), atomic_add(1, b + i); });
}
MOBULA_KERNEL pass_on_kernel(int n, double* a, double* b) {
  parfor(n, [&](int i) { b[i] = ++a[i]; });
}
MOBULA_KERNEL old_flip_kernel(int n, double* x, double* y) {
  parfor(n, [&](int i) { y[i] = x[n - 1 - i]; });
}

MOBULA_KERNEL serial_kernel(int threads, int n, const double* x, double* y) {
  parfor(n, [&](int i) { y[i] = 2 * x[i]; });
}
MOBULA_KERNEL first_thread_kernel(int threads, int n, const double* x, double* y) {
  for (int i = 0; i < n && get_thread_num() == 0; ++i) y[i] = 2 * x[i];
}
MOBULA_KERNEL one_iteration_kernel(int threads, int n, const double* x, double* y) {
  parfor(1, [&](int) { for (int i = 0; i < n; ++i) y[i] = 2 * x[i]; });
}
MOBULA_KERNEL in_rounds_kernel(int threads, int n, const double* x, double* y) {
  for (int k = 0; k < n; ++k) {
    parfor(n, [&](int i) { if (i == k) y[i] = 2 * x[i]; });
    Fence().pass();
  }
}
MOBULA_FUNC void on_host(int threads, int n, const double* x, double* y) {
  parfor(n, [&](int i) { y[i] = 2 * x[i]; });
}
""")
START = np.arange(1.0, 41.0)
EACH = "parfor(n, [&](int i) { for (int j = 0; j < n; ++j) { %s; } });"
# Each body, with what it computes, and whether it needs a copy when x and y are one array.
IN_PLACE = {
    "flat": ("parfor(n * n, [&](int k) { Y[k] = X[k] * X[k]; });", np.square, False),
    "rows": (EACH % "y(i, j) = 2 * x(i, j)", lambda x: 2 * x, False),
    "by_hand": (EACH % "Y[i * n + j] = -X[i * n + j]", np.negative, False),
    "branches": (
        EACH % "if (j < 9) y(i, j) = -x(i, j); else y(i, j) = x(i, j)",
        np.negative,
        False,
    ),
    "centred": (
        "parfor_group(n, [&](int i, Group g) { const double most = g.max(n, [&](int j) {"
        "return x(i, j); }); g.each(n, [&](int j) { y(i, j) = x(i, j) - most; }); });",
        lambda x: x - x.max(1, keepdims=True),
        False,
    ),
    "flipped": (EACH % "y(i, j) = x(i, n - 1 - j)", np.fliplr, True),
    "transposed": (EACH % "y(i, j) = x(j, i)", np.transpose, True),
    "read_again": (EACH % "y(i, j) = 1; y(i, j) += x(i, j)", lambda x: x + 1, True),
    "repeated": (
        EACH % "for (int k = 0; k < n; ++k) y(i, j) = x(i, j) + k",
        lambda x: x + 5,
        True,
    ),
    "two_loops": (EACH % "y(i, j) = 0" + EACH % "y(i, j) -= x(i, j)", np.negative, True),
    "read_outside": (
        "const double first = X[0]; Y[0] = 0;" + EACH % "if (i + j) y(i, j) = first",
        lambda x: (x != x[0, 0]) * x[0, 0],
        True,
    ),
    "opaque": ('asm("");' + EACH % "y(i, j) = x(j, i)", np.transpose, True),
}
in_place = mobula.load_source(
    "#define X x.data()\n#define Y y.data()\n"
    + "\n".join(
        f"MOBULA_KERNEL {name}_kernel(int n, View<const double, 2> x, View<double, 2> y) {{{body}}}"
        for name, (body, _, _) in IN_PLACE.items()
    )
)


@pytest.mark.parametrize("name", ["twice", "old_twice", "by_hand"])
@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 10), st.integers(0, 10), st.integers(0, 30), st.sampled_from([1, 3]))
def test_any_two_views_of_one_array_give_what_numpy_gives(name, source, target, n, threads):
    expected, found = START.copy(), START.copy()
    np.multiply(expected[source:][:n], 2, out=expected[target:][:n])
    views = found[source:][:n], found[target:][:n]
    with mobula.config.TempConfig(HOST_NUM_THREADS=threads):
        getattr(kernels, name)(*views if name == "by_hand" else (n, *views))
    assert_array_equal(found, expected)


@pytest.mark.parametrize("is_debugging", [False, True])
def test_it_holds_on_every_framework_after_calls_without_overlap(framework, is_debugging):
    x, apart = framework.array(START), framework.array(START)
    with mobula.config.TempConfig(DEBUG=is_debugging):
        kernels.twice(40, x, apart)
        kernels.twice(40, x, x)
        kernels.twice(39, x[:39], x[1:])
    assert_array_equal(to_numpy(x), [2, *4 * START[:-1]])


def test_an_input_that_is_the_start_of_the_output_keeps_its_values():
    x = START + 1
    kernels.less_first(40, x[:1], x)
    assert_array_equal(x, START - 1)


def test_two_outputs_that_overlap_are_one_array():
    x = np.zeros(5)
    kernels.fill_both(2, x, x[2:])
    assert_array_equal(x, [-1, -1, -2, -2, 0])
    kernels.count_both(4, x, x[1:])
    assert_array_equal(x, [0, 1, 0, 0, 1])
    x = np.zeros(100_001)
    with mobula.config.TempConfig(HOST_NUM_THREADS=5):
        kernels.pass_on(100_000, x[:-1], x[1:])
    assert_array_equal(x[:-1], np.arange(1, 100_001))


@pytest.fixture
def copies(monkeypatch):
    """The names of the arrays that have been copied."""
    names, give = [], overlap.give_copies
    monkeypatch.setattr(
        overlap, "give_copies", lambda x: names.extend(y.name for y in x) or give(x)
    )
    return names


@pytest.mark.parametrize("name", IN_PLACE)
def test_the_same_array_is_copied_only_if_an_element_may_be_read_once_written(name, copies):
    _, function, needs_copy = IN_PLACE[name]
    kernel, start = getattr(in_place, name), START[:36].reshape(6, 6)
    kernel(6, start, np.zeros((6, 6)))
    kernel(6, x := start.copy(), x)
    assert_array_equal(x, function(start))
    assert bool(copies) == needs_copy


def test_one_array_in_two_shapes_is_copied():
    x = START[:12].copy()
    in_place.rows(3, x.reshape(3, 4), np.zeros((4, 3)))
    in_place.rows(3, x.reshape(4, 3), x.reshape(3, 4))
    assert_array_equal(x.reshape(3, 4)[:, :3], 2 * START[:9].reshape(3, 3))


def test_the_shape_of_a_third_view_proves_nothing_about_two_others():
    spread = mobula.load_source("""
    MOBULA_KERNEL spread_kernel(View<const double, 2> x, View<const double, 2> z, double* y) {
      parfor(z.shape(0), [&](int i) {
        for (int j = 0; j < x.shape(1); ++j) y[i * z.shape(1) + j] = x(i, j);
      });
    }""").spread
    spread((x := START.copy()).reshape(20, 2), np.zeros((10, 4)), x)
    assert_array_equal(x.reshape(10, 4)[:, :2], START[:20].reshape(10, 2))


def test_an_input_that_is_not_const_or_is_strided_is_copied_too():
    for x in (START.copy(), START.repeat(2)[::2]):
        kernels.old_flip(40, x, x)
        assert_array_equal(x, START[::-1])


def test_in_an_operator_a_first_argument_of_1_changes_nothing():
    shift = mobula.from_kernel(kernels.serial, "x[n], y[n] -> y")
    shift((x := np.ones(9))[:-1], x[1:], threads=1)
    assert_array_equal(x, [1, *[2] * 8])


@pytest.mark.parametrize(
    "name", ["serial", "first_thread", "one_iteration", "in_rounds", "on_host"]
)
def test_a_kernel_that_orders_its_accesses_reads_what_it_has_written(name):
    x = np.ones(9)
    getattr(kernels, name)(1 if name == "serial" else 4, 8, x[:-1], x[1:])
    assert_array_equal(x, 2 ** np.arange(9))


def test_the_names_of_parameters_and_variables_change_no_result():
    """Each is also the name of something that orders a kernel's accesses, or divides its work."""
    named = mobula.load_source("""
    MOBULA_DEVICE void meet() { __syncthreads(); }
    MOBULA_KERNEL lift_kernel(int n, const double* x, double* y, double barrier, double meet) {
      const auto Reduce = [&](int i) { return x[i] + barrier * meet; };
      parfor(n, [&](int i) { y[i] = Reduce(i); });
    }
    MOBULA_KERNEL in_order_kernel(int n, const double* x, double* y, double parfor) {
      for (int i = 0; i < n && get_thread_num() == 0; ++i) y[i] = x[i] + parfor;
    }""")
    a, b = np.zeros(6), np.zeros(6)
    named.lift(5, a[:-1], a[1:], 1, 1)
    named.in_order(5, b[:-1], b[1:], 1)
    assert (a.tolist(), b.tolist()) == ([0, 1, 1, 1, 1, 1], [0, 1, 2, 3, 4, 5])
