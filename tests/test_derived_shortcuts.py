"""What makes a derived gradient cheap: residuals, searches, checkpoints and parallel phases."""

import numpy as np
import pytest
from derivations import derived, short_segments
from numpy.testing import assert_allclose, assert_array_equal

import mobula

ON_GPU_TOO = HOSTED_TOO = True

nearest = mobula.from_kernel(
    """template <typename T>
    MOBULA_KERNEL nearest_kernel(int64_t n, int64_t m, const T* a, const T* b, T* y) {
      parfor(n, [&](int64_t i) {
        T best = INFINITY, total = 0;
        for (int64_t j = 0; j < m; ++j) {
          const T d = (a[i] - b[j]) * (a[i] - b[j]);
          if (d < best) best = d;
        }
        for (int64_t j = 0; j < m; ++j) total += a[i] * b[j];
        y[i] = best * total;
      });
    }""",
    "a[n], b[m] -> y[n]",
    name="nearest_times_total",
)
lookup = mobula.from_kernel(
    """template <typename T>
    MOBULA_KERNEL lookup_kernel(int64_t n, const T* table, const int* index, T* y) {
      parfor(n, [&](int64_t i) { y[i] = table[index[i]] * table[index[i]]; });
    }""",
    "table[m], index[n] -> y[n]",
    publish=False,
)
BANK = """MOBULA_KERNEL bank_kernel(int steps, const double* x, const double* decay, double* y) {
  double h[64] = {};
  for (int64_t t = 0; t < steps; ++t) {
    for (int j = 0; j < 64; ++j) h[j] = decay[j] * h[j] + x[t];
    y[t] = h[0] + h[63];
  }
}"""
WAVE = """MOBULA_KERNEL wave_kernel(int64_t n, int64_t steps, const double* u, double* y,
                                    View<double, 2> both) {
  parfor(n, [&](int64_t i) { both(0, i) = u[i]; });
  for (int64_t t = 0; t < steps; ++t) {
    parfor(n, [&](int64_t i) {
      both(1 - t % 2, i) = std::sin(both(t % 2, i)) + both(t % 2, (i + 1) % n) / 4;
    });
  }
  parfor(n, [&](int64_t i) { y[i] = both(steps % 2, i); });
}"""


def points(dtype="f4"):
    return [np.random.default_rng(size).normal(size=size).astype(dtype) for size in (37, 21)]


def nearest_formula(a, b, least):
    return least((a[:, None] - b) ** 2) * a * b.sum()


def test_every_framework_gets_the_gradient_of_a_kernel_with_residuals(framework):
    a, b = points()
    (y,), (da, db) = framework.differentiate(nearest, [a, b])
    winners = np.abs(a[:, None] - b).argmin(1)
    gap = a - b[winners]
    assert_allclose(y, gap**2 * a * b.sum(), rtol=1e-4, atol=1e-6)
    assert_allclose(da, (2 * gap * a + gap**2) * b.sum(), rtol=1e-4, atol=1e-6)
    of_winners = np.bincount(winners, -2 * gap * a * b.sum(), len(b))
    assert_allclose(db, of_winners + np.sum(gap**2 * a), rtol=1e-4, atol=1e-5)


def test_with_residuals_the_backward_kernel_does_not_search_again():
    plain, kept = (derived(nearest, has_residuals=x) for x in (False, True))
    assert "infinity" in plain.text.lower()
    assert "infinity" not in kept.text.lower()
    assert {factors for _, _, factors in kept.facts.residuals} == {("n",)}


@pytest.mark.needs("torch")
@pytest.mark.parametrize(
    "way", ["second", "compile", "export", "vmap", "forward mode", "checkpoint"]
)
def test_residuals_combine_with_torchs_other_features(way):
    import torch
    from torch.utils.checkpoint import checkpoint

    def results(function):
        class Model(torch.nn.Module):
            def forward(self, a, b):
                return function(a, b)

        a, b = inputs = [torch.tensor(x, requires_grad=True) for x in points("f8")]
        y = {
            "second": lambda: torch.autograd.grad(function(a, b).sum(), a, create_graph=True)[0],
            "compile": lambda: torch.compile(function, backend="aot_eager", fullgraph=True)(a, b),
            "export": lambda: torch.export.export(Model(), (a, b)).module()(a, b),
            "vmap": lambda: torch.vmap(function, (0, None))(torch.stack([a, 2 * a]), b),
            "forward mode": lambda: torch.func.jvp(function, (a, b), (a, b))[1],
            "checkpoint": lambda: checkpoint(function, a, b, use_reentrant=False),
        }[way]()
        return y, torch.autograd.grad(y.sin().sum(), inputs)

    expected = results(lambda a, b: nearest_formula(a, b, lambda x: x.amin(1)))
    torch.testing.assert_close(results(lambda a, b: nearest(a, b)), expected)


@pytest.mark.needs("jax")
def test_residuals_combine_with_jaxs_transforms():
    import jax

    a, b = map(jax.numpy.asarray, points())
    for transform in (
        lambda f: jax.hessian(lambda a: f(a, b).sum())(a),
        lambda f: jax.jit(jax.vmap(jax.grad(lambda a: f(a, b).sum())))(a * b[:3, None]),
        lambda f: jax.grad(lambda b: jax.vmap(f, (0, None))(a * b[:3, None], b).sum())(b),
    ):
        expected = transform(lambda a, b: nearest_formula(a, b, lambda x: x.min(1)))
        assert_allclose(transform(nearest), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("if (x[j] > best) best = x[j];", [0, 1, 0, 0, 0]),
        ("if (x[j] >= best) best = x[j];", [0, 0, 0, 0, 1]),
        ("best = std::max(best, x[j]);", [0, 0.25, 0, 0.25, 0.5]),
    ],
)
def test_at_a_tie_a_search_follows_the_rule_of_its_own_steps(step, expected):
    text = f"""MOBULA_KERNEL top_kernel(int n, const double* x, double* y) {{
      double best = -1;
      for (int j = 0; j < n; ++j) {{ {step} }}
      *y = best;
    }}"""
    op = mobula.from_kernel(text, "x[n] -> y[]", publish=False)
    assert_array_equal(mobula.vjp(op, np.array([1.0, 3, 2, 3, 3]))[1](1)[0], expected)


def test_a_long_recurrence_is_right_across_its_checkpoints():
    op = mobula.from_kernel(BANK, "x[steps], decay[64] -> y[steps]", publish=False)
    decay = np.linspace(0.5, 0.999, 64)
    for steps in (0, 1, 32, 33, 5000):
        x, dy = np.random.default_rng(steps).normal(size=(2, steps))
        states, later, dx, d_decay = [np.zeros(64)], np.zeros(64), np.zeros(steps), np.zeros(64)
        for value in x:
            states.append(decay * states[-1] + value)
        for t in reversed(range(steps)):
            later[[0, 63]] += dy[t]
            dx[t], d_decay, later = later.sum(), d_decay + later * states[t], later * decay
        found = mobula.vjp(op, x, decay)[1](dy)
        assert_allclose(np.concatenate(found), [*dx, *d_decay], rtol=1e-8, atol=1e-9)


def test_a_recurrence_takes_far_less_memory_than_its_states(python):
    script = f"""
        import resource, mobula, numpy as np
        op = mobula.from_kernel({BANK!r}, "x[steps], decay[64] -> y[steps]")
        def peak_after(steps):
            mobula.vjp(op, np.ones(steps), np.full(64, 0.5))[1](1)
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print((-peak_after(8) + peak_after(250_000)) / 250_000)
    """
    assert float(python(script)) < 64


@pytest.mark.parametrize("threads", [1, 3])
def test_time_steps_are_reversed_in_parallel_from_their_checkpoints(threads):
    text = f"{WAVE} // With short segments."
    op = mobula.from_kernel(text, "u[n] -> y[n], both[2, n]", hidden_outputs=1, publish=False)
    frames, expected = [np.linspace(-1, 1, 101)], np.ones(101)
    for _ in range(23):
        frames.append(np.sin(frames[-1]) + np.roll(frames[-1], -1) / 4)
    for frame in frames[-2::-1]:
        expected = expected * np.cos(frame) + np.roll(expected, 1) / 4
    with short_segments(), mobula.config.TempConfig(HOST_NUM_THREADS=threads, MIN_PARALLEL_WORK=0):
        assert_allclose(mobula.vjp(op, frames[0], steps=23)[1](1)[0], expected, rtol=1e-9)
        assert "team(1)" not in derived(op).text


def tables_and_indices(batch, length):
    index = np.random.default_rng(0).integers(length, size=(batch, 4), dtype="i4")
    table = np.linspace(1, 2, length, dtype="f4")
    return table, index, 2 * table * np.bincount(index.ravel(), minlength=length)


# A gradient of the table for each item would take 40 GB.
@pytest.mark.needs("torch")
def test_under_torchs_vmap_a_shared_input_has_one_gradient():
    import torch

    table, index, expected = map(torch.tensor, tables_and_indices(5000, 2_000_000))
    torch.vmap(lookup, (None, 0))(table.requires_grad_(), index).sum().backward()
    assert_allclose(table.grad, expected, rtol=1e-6)


@pytest.mark.needs("jax")
def test_under_jaxs_vmap_a_shared_input_has_one_gradient():
    import jax

    table, index, expected = map(jax.numpy.asarray, tables_and_indices(5000, 2_000_000))
    flat = jax.vmap(lookup, (None, 0))
    nested = jax.vmap(flat, (None, 0))
    for total in (
        lambda x: flat(x, index).sum(),
        lambda x: nested(x, index.reshape(50, -1, 4)).sum(),
    ):
        assert_allclose(jax.jit(jax.grad(total))(table), expected, rtol=1e-6)


def test_a_kernel_with_very_many_loops_is_printed_in_parts():
    loops = "for (int j = 0; j < m; ++j) s = s * x[j] / 4 + 1;\n" * 70
    text = f"""MOBULA_KERNEL many_kernel(int m, const double* x, double* y) {{
      double s = 1; {loops} *y = s;
    }}"""
    op = mobula.from_kernel(text, "x[m] -> y[]", publish=False)
    assert "MOBULA_OWN_FUNCTION" in derived(op).text
    with mobula.config.TempConfig(USING_OPTIMIZATION=False):
        # It has all but reached 1 / (1 - x / 4).
        assert_allclose(mobula.vjp(op, np.array([2.0]))[1](1)[0], [1])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "score",
    [
        "x(i, 0) * w(j, 0) + x(i, 1) * w(j, 1) + x(i, 2) * w(j, 2)",
        "std::exp(x(i, 0)) * std::sin(w(j, 0)) + std::tanh(x(i, 1) / w(j, 1))",
        "[&] { T s = 0; for (int k = 0; k < c; ++k) s += x(i, k) * w(j, k); return s; }()",
    ],
    ids=["products", "functions", "a sum"],
)
def test_a_score_that_is_computed_again_equals_the_largest_one(score, dtype):
    op = mobula.from_kernel(
        f"""template <typename T>
        MOBULA_KERNEL winner_kernel(int64_t n, int64_t m, int64_t c, View<const T, 2> x,
                                    View<const T, 2> w, const T* gain, View<T, 2> y) {{
          parfor(n, [&](int64_t i) {{
            const auto score = [&](int64_t j) {{ return {score}; }};
            T most = -1e30f;
            for (int64_t j = 0; j < m; ++j) most = std::max(most, score(j));
            for (int64_t j = 0; j < m; ++j) y(i, j) = score(j) >= most ? score(j) + gain[i] : 0;
          }});
        }}""",
        "x[n, c], w[m, c], gain[n] -> y[n, m]",
        publish=False,
    )
    random = np.random.default_rng(0)
    inputs = [random.normal(size=x).astype(dtype) for x in ((211, 40), (37, 40), 211)]
    with mobula.config.TempConfig(USING_OPTIMIZATION=True):
        y, pullback = mobula.vjp(op, *inputs)
        assert np.stack([y, op(*inputs)]).any(2).all()
        assert (pullback(np.ones_like(y))[2] == (y != 0).sum(1)).all()


DOT = """template <typename T>
MOBULA_KERNEL dot_kernel(int64_t n, int64_t c, View<const T, 2> x, const T* w, T* y) {
  parfor(n, [&](int64_t i) {
    T sum = 0;
    for (int64_t j = 0; j < c; ++j) sum += x(i, j) * w[j];
    y[i] = sum * sum;
  });
}"""


@pytest.mark.needs("torch")
def test_a_checkpoint_is_right_if_only_its_first_pass_is_under_a_mode():
    import torch
    from torch.utils.checkpoint import checkpoint
    from torch.utils.flop_counter import FlopCounterMode

    op = mobula.from_kernel(DOT, "x[n, c], w[c] -> y[n]", publish=False)
    x, w = torch.rand(9, 5), torch.rand(5, requires_grad=True)
    for _ in range(3):  # A repeated call takes another path.
        with FlopCounterMode(display=False):
            loss = checkpoint(lambda w: op(x, w).sin().sum(), w, use_reentrant=False)
        expected = torch.autograd.grad(((x @ w) ** 2).sin().sum(), w)
        torch.testing.assert_close(torch.autograd.grad(loss, w), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.needs("torch")
def test_a_compiled_vmap_of_an_operator_with_residuals_trains():
    import torch

    op = mobula.from_kernel(DOT, "x[n, c], w[c] -> y[n]", publish=False)
    x, w = torch.rand(3, 9, 5, requires_grad=True), torch.rand(5, requires_grad=True)
    batched = torch.compile(torch.vmap(op, (0, None)), backend="aot_eager", fullgraph=True)
    found, expected = (torch.autograd.grad(y.sum(), w) for y in (batched(x, w), (x @ w) ** 2))
    torch.testing.assert_close(found, expected)
