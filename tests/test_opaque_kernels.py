"""A kernel that the compiler cannot read still gives what its text gives on one thread."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mobula
from mobula import KernelError
from mobula_ops._build.forward import read_forward

HELPERS = """#include <algorithm>
#include <functional>
#include <mutex>
#include <numeric>
#include <random>
#include <vector>
void bump(float& total, float by) { total += by; }
template <typename Body> void each(int n, Body body) { parfor(n, [&](int i) { body(i); }); }
struct Mean {
  float total = 0;
  void add(float v) { total += v; }
};
struct Writer {
  Writer(float* to, int c) : out(to), row(c) {}
  float* out;
  std::vector<float> row;
};
std::mutex lock;
int calls;
"""
FILL = "parfor(n, [&](int i) { y[i] = x[i]; });"
# Each body, with the reason for running it on one thread.
IN_ORDER = {
    "float s = 0; parfor(n, [&](int i) { s += x[i]; y[i] = s; });": "writes to 's'",
    "float s = 0; each(n, [&](int i) { bump(s, x[i]); });": "writes to 's'",
    "float s = 0, *p = &s; parfor(n, [&](int i) { *p = x[i]; });": "writes to 's'",
    "int k = 0; parfor(n, [&](int i) { if (x[i]) y[k++] = i; });": "writes to 'k'",
    "half h = 0; parfor(n, [&](int i) { h += half(x[i]); });": "writes to 'h'",
    "float a = 0, b = 1; parfor(n, [&](int i) { std::swap(a, b); y[i] = a; });": "writes to 'a'",
    "Mean m; parfor(n, [&](int i) { m.add(x[i]); });": "writes to 'm'",
    "float s = 0; std::function<void(int)> f = [&](int i) { s += i; }; parfor(n, f);": "to 's'",
    "float s = 0; parfor(n, [&](int i) { std::for_each(x, x + i, [&](float v) { s += v; }); });": (
        "writes to 's'"
    ),
    "float s = 0; parfor_group(n, [&](int i, Group g) { g.once([&] { s += i; }); });": "to 's'",
    "std::mt19937 g; parfor(n, [&](int i) { y[i] = g(); });": "writes to 'g'",
    "parfor(n, [&](int i) { y[i] = ++calls; });": "writes to 'calls'",
    "std::vector<int> h(4); parfor(n, [&](int i) { y[i] = h[i % 4]++; });": "writes to 'h'",
    "std::vector<int> v; parfor(n, [&](int i) { v.push_back(i); });": "writes to 'v'",
    "std::vector<float> v(1); parfor(n, [&](int i) { if (x[i]) v[0] = x[i]; y[i] = v[0]; });": (
        "writes to 'v'"
    ),
    "std::vector<float> v(n); parfor(n, [&](int i) { v[i] = x[i]; });"
    "parfor(n, [&](int i) { y[i] = v[n - 1 - i]; });": "writes to 'v'",
    "float* t = new_array<float>(n); parfor(n, [&](int i) { t[i] = x[i]; });"
    "parfor(n, [&](int i) { y[i] = t[0]; });": "writes to 't'",
    f"y[0] += 1; {FILL}": "writes to 'y' outside",
    f"{FILL} atomic_add(1.f, y);": "writes to 'y' outside",
    f"std::fill(y, y + n, 0.f); {FILL}": "writes to 'y' outside",
    f"{FILL} std::sort(y, y + n);": "writes to 'y' outside",
    f"memset(y, 0, 4); {FILL}": "writes to 'y' outside",
    f"Writer w(y, 2); w.out[1] = 0; {FILL}": "writes to 'y' outside",
    f"std::vector<float*> ys{{y}}; for (float* p : ys) *p = 0; {FILL}": "writes to 'y' outside",
    f"auto [p, k] = std::make_pair(y, 1); p[k] = 0; {FILL}": "writes to 'y' outside",
}
# Each body that stays parallel, with whether it needs barriers.
PARALLEL = {
    FILL: False,
    "parfor_group(n, [&](int i, Group g) { float s = g.sum(n, [&](int j) { return x[j]; });"
    "g.once([&] { y[i] = s; }); });": False,
    "std::vector<float> v(x, x + n); std::sort(v.begin(), v.end());"
    "parfor(n, [&](int i) { y[i] = *std::lower_bound(v.begin(), v.end(), x[i]); });": False,
    "each(n, [&](int i) { Mean m; m.add(x[i]); bump(y[i], m.total); });": False,
    "parfor(n, [&](int i) { std::vector<float> v; v.push_back(i); y[i] = v[0]; });": False,
    "Writer w(y, 4); w.row[0] = 0; parfor(n, [&](int i) { w.out[i] = w.row[0]; });": False,
    "parfor(n, [&](int i) { std::lock_guard<std::mutex> held(lock); y[0] += x[i]; });": False,
    "parfor(n, [&](int i) { float s = 0; parfor(n, [&](int j) { s += x[j]; });y[i] = s; });": False,
    f"if (n > 9) {{ {FILL} }} else {{ {FILL} }}": False,
    f"if (n > 9) {{ {FILL} return; }} {FILL}": False,
    f"switch (n) {{ case 1: {FILL} break; default: {FILL} }}": False,
    f"{FILL} {FILL}": True,
    f"for (int k = 0; k < 2; ++k) {FILL}": True,
    "const float first = y[0]; parfor(n, [&](int i) { y[i] -= first; });": True,
}


def test_only_what_threads_would_get_wrong_is_kept_to_one_thread():
    bodies = [*IN_ORDER, *PARALLEL]
    kernels = mobula.load_source(
        HELPERS
        + "".join(
            f"MOBULA_KERNEL k{k}_kernel(int n, const float* x, float* y) {{"
            f" std::vector<int> opaque(1); {body} }}\n"
            for k, body in enumerate(bodies)
        )
    )
    unit = kernels.k0._units["cpu"]
    with tempfile.TemporaryDirectory() as folder:
        readings = read_forward(unit.request(unit.buildable(), ()), Path(folder))
    wrong = []
    for body, (_, _, survey) in zip(bodies, readings, strict=True):
        reason = survey.in_order and survey.in_order[1]
        if body in IN_ORDER:
            is_right = IN_ORDER[body] in (reason or "")
        else:
            is_right = survey == (False, None, PARALLEL[body], ("y",))
        wrong += [] if is_right else [(body, survey)]
    assert wrong == []


SOURCE = """#include <vector>
#if USING_CUDA
#define OPAQUE asm("")
#else
#define OPAQUE const std::vector<int> opaque(1)
#endif
MOBULA_KERNEL pick_kernel(View<const float, 2> table, int i, int j, View<float, 1> y) {
  OPAQUE;
  parfor(1, [&](int) { y(0) = table(i, j); });
}
template <typename Rows> MOBULA_DEVICE const float* end_of(const Rows& rows, int i, int c) {
  return &rows(i, c);
}
MOBULA_KERNEL row_sums_kernel(int n, View<const float, 2> x, View<float, 1> y) {
  OPAQUE;
  parfor(n, [&](int i) {
    for (const float* p = &x(i, 0); p != end_of(x, i, x.shape(1)); ++p) atomic_add(*p, &y(i));
  });
}
MOBULA_KERNEL side_kernel(View<const float, 2> x, int d, float* y) { OPAQUE; *y = x.shape(d); }
MOBULA_KERNEL roll_kernel(int shift, int n, const float* x, float* y) {
  OPAQUE;
  parfor(n, [&](int i) { y[(i + shift + n) % n] = x[i]; });
}
MOBULA_KERNEL flip_kernel(int n, const float* x, float* doubled, float* y) {
  OPAQUE;
  parfor(n, [&](int i) { doubled[i] = 2 * x[i]; });
  parfor_group(n, [&](int i, Group g) { g.once([&] { y[i] = doubled[n - 1 - i]; }); });
}
MOBULA_KERNEL total_kernel(int n, const float* x, float* y) {
  OPAQUE;
  float sum = 0;
  parfor(n, [&](int i) { sum += x[i]; });
  y[0] += sum;
}
MOBULA_KERNEL count_threads_kernel(int n, int* count) {
  OPAQUE;
  atomic_add(get_thread_num() >= 0, count);
}
"""
kernels = mobula.load_source(SOURCE)
X = np.arange(8, dtype=np.float32).reshape(2, 4)


@pytest.fixture(params=["cpu", "emulator"])
def device(request):
    """Moves an array to where the kernels are to run, and back."""
    if request.param == "emulator":
        emulator = request.getfixturevalue("emulator")
        yield emulator.asarray, lambda x: x.get()
    else:
        with mobula.config.TempConfig(HOST_NUM_THREADS=5):
            yield np.array, np.array


@pytest.mark.parametrize(("i", "j", "axis"), [(2, 0, 0), (0, 4, 1), (-1, 1, 0), (1, -4, 1)])
def test_a_view_refuses_a_stray_index(device, i, j, axis):
    to, back = device
    y = to(np.zeros(1, np.float32))
    words = f"index {(i, j)[axis]} is out of bounds for axis {axis} of 'table', whose length is"
    with pytest.raises(KernelError, match=rf"<string>:9: {words} {X.shape[axis]}\.$"):
        kernels.pick(to(X), i, j, y)
    kernels.pick(to(X), 1, 3, y)
    assert back(y) == 7


def test_a_view_refuses_an_axis_that_it_lacks():
    with pytest.raises(KernelError, match=r"'x' has rank 2, and no shape\(2\)"):
        kernels.side(X, 2, X.copy())


def test_an_address_may_be_past_the_end_or_of_an_empty_row(device):
    to, back = device
    for x in (X, X[:, :0]):
        kernels.row_sums(2, to(x), y := to(np.zeros(2, np.float32)))
        assert_array_equal(back(y), x.sum(1))
    with pytest.raises(KernelError, match="index 1 is out of bounds for axis 0 of 'y'"):
        kernels.row_sums(2, to(X), to(np.zeros(1, np.float32)))


@pytest.mark.parametrize("shift", [0, -1, 3])
def test_a_first_argument_below_1_means_one_thread(device, shift):
    to, back = device
    kernels.roll(shift, 8, to(X), y := to(np.zeros(8, np.float32)))
    assert_array_equal(back(y), np.roll(X.ravel(), shift))


def test_a_loop_sees_what_the_last_has_written(device):
    to, back = device
    x = np.arange(1000, dtype=np.float32)
    for _ in range(3):
        kernels.flip(1000, to(x), to(np.zeros_like(x)), y := to(np.zeros_like(x)))
        assert_array_equal(back(y), 2 * x[::-1])


def test_a_captured_sum_is_whole_and_is_added_once(device):
    to, back = device
    kernels.total(1000, to(np.ones(1000, np.float32)), y := to(np.ones(1, np.float32)))
    assert back(y) == 1001


def test_one_that_asks_for_its_thread_runs_on_each(device):
    to, back = device
    kernels.count_threads(4, count := to(np.zeros(1, np.int32)))
    assert back(count) == 4
