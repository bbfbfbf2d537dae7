"""Derivatives where numbers overflow, and where local arrays are larger than a thread's stack."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mobula

# Each passes through an infinite value or an infinite derivative, on the way to a finite result.
SATURATING = {
    "1 / (1 + exp(-x))": lambda t, x: t.sigmoid(x),
    "1 / (1 + exp(-10 * x))": lambda t, x: t.sigmoid(10 * x),
    "1 / (1 + x * x * exp(-x))": lambda t, x: 1 / (1 + x * x * t.exp(-x)),
    "x / (1 + exp(-x))": lambda t, x: x * t.sigmoid(x),
    "math::sigmoid(exp(x))": lambda t, x: t.sigmoid(t.exp(x)),
    "exp(-exp(x))": lambda t, x: t.exp(-t.exp(x)),
    "x * tanh(log(1 + exp(x)))": lambda t, x: x * t.tanh(t.log1p(t.exp(x))),
    "atan(exp(x) + exp(2 * x))": lambda t, x: t.atan(t.exp(x) + t.exp(2 * x)),
    "atan2(exp(x), T(2))": lambda t, x: t.atan(t.exp(x) / 2),
    "sqrt(x * x / (1 + exp(x)))": lambda t, x: x.abs() * t.exp(-t.log1p(t.exp(x)) / 2),
}
POINTS = [-150, -100, -8.8, -1, 0.5, 2, 8.8, 100, 150]


def as_kernel(expression):
    text = f"""template <typename T> MOBULA_KERNEL f_kernel(int64_t n, const T* input, T* y) {{
      using std::atan, std::atan2, std::exp, std::log, std::sqrt, std::tanh;
      parfor(n, [&](int64_t i) {{ const T x = input[i]; y[i] = {expression}; }});
    }}"""
    return mobula.from_kernel(text, "input[*n] -> y[*n]", publish=False)


def as_formula(expression):
    text = f"template <typename T> MOBULA_DEVICE T f(T x) {{ return {expression}; }}"
    return mobula.elementwise(text)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("make", [as_kernel, as_formula])
def test_an_overflow_that_the_result_survives_leaves_every_derivative_right(make):
    """The reference is PyTorch in float64, in which nothing overflows at these points."""
    import torch

    def forward_mode(f):
        return lambda x: torch.func.jvp(f, (x,), (torch.ones_like(x),))[1]

    def reverse_mode(f):
        return torch.func.grad(lambda x: f(x).sum())

    # One operator serves all the expressions. The thousands of its input choose among them.
    branches = (f"which == {k} ? {text} : " for k, text in enumerate(SATURATING))
    choice = f"[](int which, T x) -> T {{ return {''.join(branches)}T(0); }}"
    op = make(f"{choice}(int(x + 500) / 1000, x - int(x + 500) / 1000 * 1000)")
    offsets = 1000 * torch.arange(len(SATURATING))[:, None]
    x = torch.tensor(POINTS) + offsets

    def reference(x):
        return torch.stack([f(torch, row) for f, row in zip(SATURATING.values(), x, strict=True)])

    exact = x.double() - offsets
    first, second = reverse_mode(reference)(exact), reverse_mode(reverse_mode(reference))(exact)
    for inner in (forward_mode, reverse_mode):
        assert_allclose(inner(op)(x), first, rtol=1e-3, atol=1e-5, equal_nan=False)
        for outer in (forward_mode, reverse_mode):
            assert_allclose(outer(inner(op))(x), second, rtol=1e-3, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("text", ["log(1 + exp(x))", "sqrt(exp(x))", "pow(exp(x), T(0.25))"])
def test_a_formula_that_overflows_has_no_finite_gradient(text):
    """The true derivative is at least 1, so a zero would pass for a result."""
    y, pullback = mobula.vjp(as_formula(text), np.float32([100]))
    assert np.isinf(y)
    assert np.isnan(pullback(1)[0])


@pytest.mark.needs("torch")
def test_in_forward_mode_a_zero_tangent_ignores_an_infinite_factor():
    import torch

    op = mobula.from_kernel(
        """MOBULA_KERNEL f_kernel(int n, const float* x, const float* w, float* y) {
          parfor(n, [&](int i) { y[i] = math::exp(x[i] * w[i]) + w[i]; });
        }""",
        "x[n], w[n] -> y[n]",
    )
    x, w = torch.tensor([-torch.inf, -torch.inf, 0]), torch.ones(3)
    tangents = torch.ones(3), torch.tensor([0.0, 1, 1])
    assert torch.func.jvp(op, (x, w), tangents)[1].tolist() == [0, 1, 2]


LAYERS = """
template <typename T>
MOBULA_DEVICE T layer(T h, int64_t m) {
  T buffer[%d];
  for (int64_t k = 0; k < m; ++k) buffer[k] = h * h * k;
  T sum = 0;
  for (int64_t k = 0; k < m; ++k) sum += buffer[m - 1 - k] * h;
  return sum;
}
template <typename T>
MOBULA_KERNEL deep_kernel(int64_t n, int64_t m, const T* x, T* y) {
  parfor(n, [&](int64_t i) { y[i] = layer(layer(layer(x[i], m), m), m); });
}"""


@pytest.mark.needs("torch")
def test_local_arrays_that_fit_the_forward_kernels_stack_serve_every_derivative(python):
    """With m = 2 each layer is a cube. One array takes a quarter of each thread's stack."""
    script = f"""
        import threading, mobula, torch
        from torch.func import grad, jvp
        op = mobula.from_kernel({LAYERS % 16384!r}, "x[n] -> y[n]")
        f, x = lambda x: op(x, m=2), torch.ones(64, dtype=torch.float64)
        slope = grad(lambda x: f(x).sum())

        def run():
            torch.set_num_threads(2)
            for y in f(x), slope(x), jvp(f, (x,), (x,))[1], grad(lambda x: slope(x).sum())(x):
                print(*set(y.tolist()))

        threading.stack_size(512 << 10)
        threading.Thread(target=run).start()
    """
    found = python(script, env={"OMP_STACKSIZE": "512K"})
    assert [*map(float, found.split())] == [1, 27, 27, 27 * 26]


def test_on_a_gpu_large_local_arrays_are_scratch_arrays(emulator):
    """An emulated thread has 64 KiB of stack, which is enough only for the forward kernel."""
    op = mobula.from_kernel(LAYERS % 1536, "x[n] -> y[n]")
    x = np.linspace(0.9, 1.1, 5)
    (dx,) = mobula.vjp(op, emulator.asarray(x), m=2)[1](1)
    assert_allclose(dx.get(), 27 * x**26)


@pytest.mark.parametrize("length", [8, 8192])
def test_a_local_array_starts_as_zeros_in_each_iteration_of_a_gradient(length):
    op = mobula.from_kernel(
        f"""MOBULA_KERNEL f_kernel(int n, const double* x, double* y) {{
          parfor(n, [&](int i) {{
            double bins[{length}];
            bins[i % 2] += x[i];
            y[i] = bins[i % 2] * bins[i % 2];
          }});
        }}""",
        "x[n] -> y[n]",
    )
    x = np.arange(40.0)
    assert_allclose(mobula.vjp(op, x)[1](1)[0], 2 * x)


# Each loop, with the number of iterations that it makes for a limit that is not too large.
LOOPS = {
    "for (int j = 0; j < limit; ++j) @": lambda limit: limit,
    "for (unsigned j = 0; j < limit; ++j) @": lambda limit: limit,
    "for (int j = -2; j <= limit; ++j) @": lambda limit: limit + 3,
    "for (int64_t j = 5; j < limit; j += 2) @": lambda limit: (limit - 4) // 2,
    "for (int64_t j = -5; ~limit < j; --j) @": lambda limit: limit - 4,
}


@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_whose_limit_is_far_behind_its_start_adds_no_gradient(loop):
    text = f"""MOBULA_KERNEL repeat_kernel(int n, const double* x, double* y, int64_t limit) {{
      {loop.replace("@", "y[0] += x[0];")}
    }}"""
    op = mobula.from_kernel(text, "x[n] -> y[n]", publish=False)
    for limit in (9, -1, 3 - 2**32, 2 - 2**63):
        y, pullback = mobula.vjp(op, np.ones(1), limit=limit)
        assert y.tolist() == pullback(1)[0].tolist() == [max(LOOPS[loop](limit), 0)]


def test_a_parfor_whose_count_is_far_below_zero_adds_no_gradient():
    text = """MOBULA_KERNEL first_kernel(int n, const double* x, double* y, int64_t count) {
      parfor(count, [&](int i) { y[i] = 2 * x[i]; });
    }"""
    op = mobula.from_kernel(text, "x[n] -> y[n]", publish=False)
    for count, expected in ((2, [2, 2, 0]), (2 - 2**32, [0, 0, 0])):
        y, pullback = mobula.vjp(op, np.ones(3), count=count)
        assert y.tolist() == pullback(1)[0].tolist() == expected
