"""parfor_group and Group give NumPy's results on the CPU, on the emulator and on GPUs."""

import numpy as np
import pytest
from gpu_sources import GROUPS
from numpy.testing import assert_allclose, assert_array_equal

import mobula
from mobula import KernelError
from mobula.testing import to_numpy

ON_GPU_TOO = True
LENGTHS = [1, 2, 15, 16, 31, 32, 33, 63, 64, 65, 128, 1000]


def run(framework, kernel, first, *arrays):
    """Gives the last array, as the kernel has left it."""
    arrays = [*map(framework.array, arrays)]
    kernel(first, *arrays)
    return to_numpy(arrays[-1])


def statistics(framework, x):
    out = np.zeros((len(x), 4), np.float32 if x.dtype == np.float16 else x.dtype)
    return run(framework, GROUPS.statistics, len(x), x, out)


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32"])
def test_sums_and_extremes_of_any_length(framework, dtype):
    for c in LENGTHS:
        x = np.random.default_rng(c).normal(-30, 20, (3, c)).astype(dtype)
        wide = x.astype(float)
        expected = [wide.sum(1), wide.max(1), wide.min(1), wide.sum(1) + 100]
        assert_allclose(statistics(framework, x).T, expected, rtol=1e-5)


def test_an_empty_row_gives_the_identity_and_a_nan_wins(framework):
    assert statistics(framework, np.zeros((1, 0))).tolist() == [[0, -np.inf, np.inf, 100]]
    for c in (3, 70):
        assert np.isnan(statistics(framework, np.where(np.eye(c), np.nan, 1.0))).all()


def test_a_struct_is_reduced(framework):
    for c in LENGTHS:
        x = np.random.default_rng(c).integers(0, 9, (5, c)).astype(np.float32)
        assert_array_equal(run(framework, GROUPS.argmax, 5, x, np.zeros(5, int)), x.argmax(1))


def test_a_scan_keeps_its_order_and_may_work_in_place(framework):
    for c in LENGTHS:
        a, b = np.random.default_rng(c).uniform(-1, 1, (2, 3, c))
        h, expected = np.full(3, 3.0), np.empty_like(b)
        for j in range(c):
            h = expected[:, j] = a[:, j] * h + b[:, j]
        assert_allclose(run(framework, GROUPS.recurrence, 3, a, b), expected, atol=1e-13)


def test_members_see_each_others_writes_and_the_result_of_once(framework):
    tickets, y = np.arange(70, dtype=np.int32), np.zeros((70, 45), np.int32)
    found = run(framework, GROUPS.reverse, 70, tickets, y, y)
    assert_array_equal(found, tickets[:, None] + np.arange(45)[::-1])


@pytest.mark.parametrize("place", [0, 5, 39])
def test_a_failed_check_ends_the_whole_group(framework, place):
    x, y = np.where(np.arange(40) == place, -1, 1).astype(np.int32), framework.array([7] * 40, "i4")
    with pytest.raises(KernelError, match=r"x\(i, j\) >= 0 \(-1 vs. 0\)"):
        GROUPS.checked(1, framework.array(x[None]), y)
    assert_array_equal(to_numpy(y), 7)


def test_inside_parfor_each_thread_is_a_group(framework):
    x = np.random.default_rng(0).integers(-3, 3, (9, 50), np.int32)
    assert_array_equal(run(framework, GROUPS.nested, 9, x, np.zeros(9, "i4")), (x > 0).sum(1))


def test_groups_may_stand_between_barriers_but_not_hold_one(framework):
    kernels = mobula.load_source("""
    MOBULA_KERNEL shares_kernel(int n, View<const double, 2> x, double* sums, View<double, 2> y) {
      parfor_group(n, [&](int i, Group g) {
        const double sum = g.sum(x.shape(1), [&](int j) { return x(i, j); });
        g.once([&] { sums[i] = sum; });
      });
      __syncthreads();
      parfor_group(n, [&](int i, Group g) {
        const double total = g.sum(n, [&](int k) { return sums[k]; });
        g.each(x.shape(1), [&](int j) { y(i, j) = x(i, j) / total; });
      });
    }
    MOBULA_KERNEL misplaced_kernel(int n, double* y) {
      parfor_group(n, [&](int i, Group g) { __syncthreads(); });
    }""")
    x = np.random.default_rng(0).random((37, 41))
    assert_allclose(run(framework, kernels.shares, 37, x, np.zeros(37), 0 * x), x / x.sum())
    with pytest.raises(KernelError, match="not reached once by every thread"):
        run(framework, kernels.misplaced, 2, x)


def test_a_gpu_runs_a_warp_for_each_group_and_only_in_a_kernel_with_groups(
    emulator, monkeypatch, tmp_path
):
    monkeypatch.setenv("EMULATOR_LOG", str(tmp_path / "log"))
    threads = emulator.zeros(1, "i4")
    GROUPS.argmax(24, emulator.zeros((24, 3), "f4"), emulator.zeros(24, "i8"))
    GROUPS.team(24, threads)
    assert "launch 3 x 256" in (tmp_path / "log").read_text()
    assert threads[0] == 24


@pytest.mark.parametrize("debug", [False, True])
def test_a_sum_has_the_same_bits_on_any_number_of_threads(debug):
    x = np.random.default_rng(0).normal(size=(11, 1234)).astype(np.float32)
    expected = np.zeros((11, 4), np.float32)
    with mobula.config.TempConfig(HOST_NUM_THREADS=1, DEBUG=debug):
        GROUPS.statistics(11, x, expected)
    for threads in (2, 3, 7):
        out = np.zeros_like(expected)
        with mobula.config.TempConfig(HOST_NUM_THREADS=threads, DEBUG=debug):
            GROUPS.statistics(11, x, out)
        assert_array_equal(out, expected)


def test_a_count_that_does_not_fit_the_index_is_refused():
    kernels = mobula.load_source("""
    MOBULA_KERNEL count_kernel(int n, int c, int* y) {
      parfor_group(n, [&](int8_t i, Group g) {
        const int count = g.sum(c, [&](int8_t j) { return 1; });
        g.once([&] { y[i] = count; });
      });
    }""")
    y = np.zeros(200, np.int32)
    kernels.count(127, 127, y)
    assert y.sum() == 127 * 127
    for n, c in [(128, 1), (1, 128)]:
        with pytest.raises(
            KernelError, match=r"<string>:\d: .* does not fit the type of its index"
        ):
            kernels.count(n, c, y)


@pytest.mark.parametrize(
    "text",
    [
        "struct Group { int size = 4; };",
        "namespace my { struct Group { int size = 4; }; } using namespace my;",
        "struct Group { int size = 4; }; void parfor_group(int, Group) {}",
    ],
)
def test_an_older_source_keeps_its_own_group(text):
    source = f"{text}\n// parfor_group\nMOBULA_FUNC int size() {{ return Group().size; }}"
    assert mobula.load_source(source).size() == 4


BROKEN = [
    ("y[0] += 1;", "writes parameter 'y' at index .0,. outside g.each"),
    ("atomic_add(1, y);", "atomically updates parameter 'y' .* outside g.each"),
    ("g.sum(8, [&](int j) { return y[j] = 1; });", "writes parameter 'y' .* outside g.each"),
    ("float s = 0; g.each(8, [&](int j) { s += y[j]; });", "captured local variable"),
    ("int k[2] = {}; g.once([&] { k[1] = 1; });", "captured local variable"),
    ("g.max(8, [&](int j) { return ++n; });", "captured local variable"),
    ("g.each(8, [&](int j) { y[0] += 1; });", "j = 1 reads it and j = 0 writes it"),
    ("g.each(7, [&](int j) { y[j] = y[j + 1]; });", "j = 1 writes it and j = 0 reads it"),
    ("g.each(8, [&](int j) { g.sum(j, [](int) { return 1; }); });", "a group call inside another"),
    ("g.once([&] { y[get_thread_num()] = 1; });", "get_thread_num.. inside parfor_group"),
]
ALLOWED = """
  struct Wide { double values[9]; };
  const Wide wide = g.once([&] { Wide own{}; own.values[3] = 2; y[0] = 5; return own; });
  g.each(8, [&](int j) { float own[2] = {}; [&] { own[j % 2] += 1; }(); y[j] += own[0]; });
  g.each(8, [&](int j) { atomic_add(wide.values[3], y + 7); });
  g.scan(8, [&](int j) { return y[j]; }, add_func<float>, 0, [&](int j, float s) { y[j] = s; });
"""
RULES = mobula.load_source(
    "MOBULA_KERNEL run_kernel(int n, int how, float* y) {"
    + 'asm(""); /* This makes it opaque. */ parfor_group(n, [&](int i, Group g) {'
    + "".join(f"if (how == {k}) {{ {code} }}\n" for k, (code, _) in enumerate(BROKEN))
    + f"if (how < 0) {{ {ALLOWED} }} }}); }}"
)


@pytest.mark.parametrize(
    "compiler", ["g++", pytest.param("clang++", marks=pytest.mark.needs("clang++"))]
)
class TestDebugMode:
    @pytest.fixture(autouse=True)
    def debug(self, compiler):
        with mobula.config.TempConfig(DEBUG=True, CXX=compiler):
            yield

    @pytest.mark.parametrize("how", range(len(BROKEN)))
    def test_it_finds_what_would_be_wrong_only_on_a_gpu(self, how):
        with pytest.raises(KernelError, match=BROKEN[how][1]):
            RULES.run(1, how, np.arange(8, dtype=np.float32))

    def test_it_allows_what_the_rules_allow(self):
        y = np.zeros(8, np.float32)
        RULES.run(1, -1, y)
        assert_array_equal(y, np.cumsum([6, 0, 1, 0, 1, 0, 1, 16]))
