"""atomic_max and atomic_min, maxima that may meet, and the value that an output starts with."""

import numpy as np
import pytest

import mobula

ON_GPU_TOO = HOSTED_TOO = True
SCATTER = """
template <typename T>
MOBULA_KERNEL scatter_kernel(int64_t n, int64_t c, View<const T, 2> x, const int64_t* at,
                             View<T, 2> y) {{
  parfor(n, [&](int64_t i) {{
    for (int64_t j = 0; j < c; ++j) {{
      const T v = x(i, j);
      T& e = y(at[i], j);
      {};
    }}
  }});
}}"""
# For each: the value that y starts with, and 1 for a maximum.
UPDATES = {
    "atomic_max(v, &e)": ("-inf", 1),
    "atomic_min(v, &e)": ("inf", -1),
    "e = math::max(e, v)": ("-inf", 1),
    "if (v < e) e = v": ("1", -1),
}


def scatter(update, start="-inf"):
    signature = f"x[n, c], at[n] -> y[m, c] = {start}"
    return mobula.from_kernel(SCATTER.format(update), signature, publish=False)


def samples(rows=300, dtype="f8"):
    """Most elements have several winners, and the last segment has no rows."""
    random = np.random.default_rng(0)
    x, dy = random.integers(-3, 4, (rows, 19)), random.integers(1, 9, (8, 19))
    return x.astype(dtype), random.integers(0, 7, rows), dy.astype(dtype)


def reference(x, at, dy, start=-np.inf, sign=1):
    y, counts = np.full(dy.shape, start), np.zeros(dy.shape)
    (np.maximum if sign > 0 else np.minimum).at(y, at, x)
    np.add.at(counts, at, wins := x == y[at])
    return y, wins * dy[at] / np.maximum(counts[at], 1)


def with_gradient(op, x, at, dy):
    y, pullback = mobula.vjp(op, x, at, m=len(dy))
    return y, pullback(dy)[0]


@pytest.mark.parametrize("update", UPDATES)
def test_winners_share_the_gradient_equally_and_no_loop_runs_in_order(update):
    start, sign = UPDATES[update]
    op = scatter(update, start)
    for rows in (0, 5, 3000):
        expected = reference(*samples(rows), float(start), sign)
        for found, right in zip(with_gradient(op, *samples(rows)), expected, strict=True):
            np.testing.assert_allclose(found, right)
    for kernel in op._mobula_declared.derived._kernels.values():
        assert "Team team(1)" not in kernel._source.text
        assert not kernel._units["cpu"].unread_facts(kernel._signature).in_order


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_every_framework_agrees(framework, dtype):
    x, at, dy = samples(dtype=dtype)
    op = scatter("atomic_max(v, &e)")
    (y,), (dx, _) = framework.differentiate(op, [x, at], [dy], [True, False], m=8)
    np.testing.assert_allclose(y, reference(x, at, dy)[0])
    np.testing.assert_allclose(dx, reference(x, at, dy)[1], 2e-3)


def test_a_nan_wins_and_infinite_winners_keep_a_finite_gradient():
    x = np.array([[np.nan], [5], [-np.inf], [-np.inf], [np.inf], [1]])
    y, dx = with_gradient(scatter("atomic_max(v, &e)"), x, np.arange(6) // 2, np.ones((3, 1)))
    np.testing.assert_equal(y.ravel(), [np.nan, -np.inf, np.inf])
    assert dx.ravel().tolist() == [1, 0, 0.5, 0.5, 1, 0]
    y, dx = with_gradient(
        scatter("e = std::fmax(e, v)", "nan"), x, np.arange(6) // 2, np.ones((3, 1))
    )
    assert (y[0], dx[:2].ravel().tolist()) == (5, [0, 1])


def test_computed_values_find_their_winners():
    x, at, dy = samples(2000, "f4")
    x = x / 3
    found = with_gradient(scatter("atomic_max(math::exp(v * T(0.7) + T(0.1)), &e)"), x, at, dy)
    y, dx = reference(values := np.exp(0.7 * x.astype("f8") + 0.1), at, dy)
    np.testing.assert_allclose(found[0], y, 1e-5)
    np.testing.assert_allclose(found[1], 0.7 * values * dx, 1e-5)


def test_earlier_values_and_several_loops_count_as_winners_too():
    op = mobula.from_kernel(
        """template <typename T>
        MOBULA_KERNEL both_kernel(int n, int m, const T* base, const T* a, const T* b,
                                  const int64_t* at, T* y) {
          parfor(m, [&](int k) { y[k] = base[k]; });
          parfor(n, [&](int i) { atomic_max(a[i], y + at[i]); });
          parfor(n, [&](int i) { atomic_max(b[i], y + at[i]); });
        }""",
        "base[m], a[n], b[n], at[n] -> y[m]",
    )
    given = [np.array(x, "f8") for x in ([2, 0, 7, 1], [2, 2, 1, 3], [2, 0, 4, 3])]
    y, pullback = mobula.vjp(op, *given, np.array([0, 0, 1, 2]))
    assert y.tolist() == [2, 4, 7, 1]
    found = [x.tolist() for x in pullback(np.ones(4))[:3]]
    np.testing.assert_allclose(found, [[0.25, 0, 1, 1], [0.25, 0.25, 0, 0], [0.25, 0, 1, 0]])


@pytest.mark.needs("torch")
def test_a_softmax_over_segments_has_every_derivative():
    import torch

    op = mobula.from_kernel(
        """template <typename T>
        MOBULA_KERNEL softmax_kernel(int n, const T* x, const int64_t* at, T* y, T* top, T* sum) {
          parfor(n, [&](int i) { atomic_max(x[i], top + at[i]); });
          parfor(n, [&](int i) { sum[at[i]] += exp(x[i] - top[at[i]]); });
          parfor(n, [&](int i) { y[i] = exp(x[i] - top[at[i]]) / sum[at[i]]; });
        }""",
        "x[n], at[n] -> y[n], top[m] = -inf, sum[m]",
        hidden_outputs=1,
    )
    x, at = torch.randn(9, dtype=torch.float64, requires_grad=True), torch.arange(9) // 3
    y, top = op(x, at, m=3)
    torch.testing.assert_close((y, top), (x.view(3, 3).softmax(1).ravel(), x.view(3, 3).amax(1)))
    assert torch.autograd.gradcheck(lambda x: op(x, at, m=3), (x,), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda x: op(x, at, m=3), (x,))


def test_the_usual_checks_pass_and_integers_start_at_their_limit():
    x, at, dy = samples()
    op = scatter("atomic_max(v, &e)")
    mobula.testing.check(
        op, x[:12, :2] + np.random.default_rng(0).random((12, 2)), at[:12] % 2, m=2
    )
    y = op(x.astype("i4"), at, m=8)
    assert y.tolist() == np.maximum(reference(x, at, dy)[0], -(2**31)).tolist()
    with pytest.raises(mobula.KernelError, match="index 6"):
        op(x, at, m=6)


@pytest.mark.parametrize(
    "body",
    [
        "for (int i = get_thread_num(); i < n; i += get_num_threads()) atomic_max(x[i], y);",
        "parfor(n, [&](int i) { if (atomic_max(x[i], y) > 1e9) y[0] = 0; });",
        "T m = -1; parfor(n, [&](int i) { atomic_max(x[i], &m); }); y[0] = m;",
        "std::vector<T> unused(3); parfor(n, [&](int i) { atomic_max(x[i], y); });",
    ],
)
def test_it_loses_nothing_however_it_is_used(body):
    text = (
        "#include <vector>\ntemplate <typename T> MOBULA_KERNEL top_kernel(int n, const T* x, T* y)"
    )
    op = mobula.from_kernel(f"{text} {{ {body} }}", "x[n] -> y[1]", publish=False)
    assert op(np.arange(100_000.0)).tolist() == [99_999]


def test_a_sources_own_atomic_max_wins():
    text = """
    template <typename T> MOBULA_DEVICE void atomic_max(T* address, T value) { *address = -value; }
    MOBULA_KERNEL own_kernel(const float* x, float* y) { atomic_max(y, x[0]); }"""
    assert mobula.from_kernel(text, "x[1] -> y[1]")(np.ones(1, "f4")).tolist() == [-1]


HALF = "template <typename T> MOBULA_KERNEL half_kernel(const T* x, T* y) { y[0] *= x[0]; }"


@pytest.mark.parametrize(("text", "start"), [("2", 2), ("- 1.5e1", -15), ("+.25", 0.25)])
def test_a_starting_value_is_seen_by_the_kernel_and_its_gradient(text, start):
    op = mobula.from_kernel(HALF, f"x[1] -> y[2] = {text}", publish=False)
    y, pullback = mobula.vjp(op, np.array([3.0]))
    assert (y.tolist(), pullback(np.ones(2))[0].tolist()) == ([3 * start, start], [start])


def test_a_bad_starting_value_is_refused():
    for signature, text in {
        "x[1] -> y[2] = big": "the number that 'y' starts with",
        "x[1] -> y[2] = 1.5.2": "the number that 'y' starts with",
        "x[1] = 3 -> y[2]": "a comma or '->'",
    }.items():
        with pytest.raises(ValueError, match=text):
            mobula.from_kernel(HALF, signature)
    with pytest.raises(ValueError, match="has a starting value"):
        mobula.from_kernel(HALF, "x[1] -> y[2] = 1", overwrites="y")
    with pytest.raises(ValueError, match=r"starting value of 'y' is 0\.5"):
        mobula.from_kernel(HALF, "x[1] -> y[2] = 0.5")(np.ones(1, "i4"))
