"""Complex arrays and variables, against NumPy's values and each framework's own gradients."""

import numpy as np
import pytest
from emulation import emulating
from exporting import TARGET

import mobula

# For each function in C++, the same for a module like NumPy.
FUNCTIONS = {
    "a * b - a / b": lambda m, a, b: a * b - a / b,
    "std::conj(a) * std::norm(b) + std::abs(a)": lambda m, a, b: a.conj() * abs(b) ** 2 + abs(a),
    "std::exp(a) + math::log(b) * std::sqrt(a)": lambda m, a, b: m.exp(a) + m.log(b) * m.sqrt(a),
    "std::sin(a) * std::cos(b) + std::tan(a)": lambda m, a, b: m.sin(a) * m.cos(b) + m.tan(a),
    "std::sinh(a) * std::cosh(b) - std::tanh(b)": lambda m, a, b: m.sinh(a) * m.cosh(b) - m.tanh(b),
    "std::pow(a, b) + std::log10(b)": lambda m, a, b: a**b + m.log10(b),
    "std::polar(std::abs(b), std::arg(a) * b.imag()) + a.real()": lambda m, a, b: (
        abs(b) * m.exp(1j * m.angle(a) * b.imag) + a.real
    ),
}
ROTARY = """
template <typename T>
MOBULA_KERNEL rotary_kernel(int64_t n, int64_t c, View<const std::complex<T>, 2> x, const T* angle,
                            std::complex<T>* y, T* power, std::complex<T> scale = 1) {
  parfor(n, [&](int64_t i) {
    for (int64_t j = 0; j < c; ++j) {
      y[i * c + j] = scale * x(i, j) * std::polar(T(1), angle[j]);
      power[i] += std::norm(x(i, j));
    }
  });
}"""
rotary = mobula.from_kernel(ROTARY, "x[*n, c], angle[c] -> y[*n, c], power[*n]", publish=False)


twist = mobula.elementwise(
    "template <class T> MOBULA_DEVICE T twist(T z, T x, T k = 1) {"
    "  return 2 * conj(z) * exp(k * x) + 0.5;"
    "}"
)


def plain_rotary(m, x, angle, scale=1):
    return scale * x * m.exp(1j * angle), (abs(x) ** 2).sum(-1)


def binary(text):
    kernel = f"""template <class T> MOBULA_KERNEL f_kernel(int n, const T* x, const T* z, T* y) {{
      parfor(n, [&](int i) {{ const T a = x[i], b = z[i]; y[i] = {text}; }});
    }}"""
    return mobula.from_kernel(kernel, "x[*n], z[*n] -> y[*n]", publish=False)


def numbers(*shape, dtype="c16", seed=0):
    random = np.random.default_rng(seed)
    return (random.normal(size=shape) + 1j * random.normal(size=shape)).astype(dtype)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("text", FUNCTIONS)
def test_values_are_numpys_and_gradients_are_torchs(text):
    import torch

    op, function = binary(text), FUNCTIONS[text]
    on_axes = [1, -1, 1j, -1j, complex(-2, -0.0), 30 + 1j]
    a, b, dy = (np.append(numbers(70, seed=k), np.roll(on_axes, k)) for k in range(3))
    np.testing.assert_allclose(op(a, b), function(np, a, b), 1e-11)
    leaves = [torch.tensor(x, requires_grad=True) for x in (a, b)]
    results = op(*leaves), function(torch, *leaves)
    torch.testing.assert_close(*(torch.autograd.grad(y, leaves, torch.tensor(dy)) for y in results))


def test_extreme_values_are_numpys():
    a = np.array([1e30 + 1e30j, 1e-30j, 1, 0, 200, 1], "c8")
    b = np.array([2e30 - 1e30j, 1e-30, 0, 1j, -200 + 1j, np.inf], "c8")
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(binary("a / b")(a, b), a / b, 1e-5)
        found = binary("std::sqrt(a) + std::tanh(b)")(a[1:5], b[1:5])
        np.testing.assert_allclose(found, np.sqrt(a[1:5]) + np.tanh(b[1:5]), 1e-5)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_check_passes_with_real_arrays_beside_complex_ones(dtype):
    x = numbers(5, 19, dtype=dtype)
    reference = lambda x, angle, scale: plain_rotary(np, x, angle, scale)  # noqa: E731
    mobula.testing.check(rotary, x, x[0].real.copy(), scale=2 - 1j, reference=reference)


def test_sums_that_meet_a_local_variable_and_bounds():
    source = mobula.load_source("""
    template <typename T>
    MOBULA_KERNEL sums_kernel(int n, const T* x, const int64_t* at, T* y, T* z, T* total) {
      T sum = 0;
      parfor(n, [&](int i) { y[at[i]] += x[i], atomic_add(x[i] * x[i], z + at[i]), sum += x[i]; });
      *total = sum;
    }
    MOBULA_KERNEL wave_kernel(int n, const double* x, double* y) {
      parfor(n, [&](int i) { y[i] = std::exp(std::complex<double>(0, x[i])).imag(); });
    }""")
    sums = mobula.from_kernel(source.sums, "x[n], at[n] -> y[2], z[2], total[]", publish=False)
    x, at = numbers(200_000), np.arange(200_000) % 2
    outputs, pullback = mobula.vjp(sums, x, at)
    expected = x.reshape(-1, 2).sum(0), (x * x).reshape(-1, 2).sum(0), x.sum()
    for y, z in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(y, z)
    dy = numbers(2), numbers(2, seed=1), numbers()
    np.testing.assert_allclose(pullback(dy)[0], dy[0][at] + dy[1][at] * 2 * x.conj() + dy[2])
    with pytest.raises(mobula.KernelError, match=r"out of bounds for '[yz]'"):
        sums(x, at + 1)
    y, pullback = mobula.vjp(mobula.from_kernel(source.wave, "x[n] -> y[n]"), x.real[:9].copy())
    np.testing.assert_allclose([y, *pullback(np.ones(9))], [np.sin(x.real[:9]), np.cos(x.real[:9])])


def test_groups_local_arrays_and_defaults_have_gradients():
    op = mobula.from_kernel(
        """template <typename T>
        MOBULA_KERNEL rows_kernel(int n, int c, const T* x, T* y, T turn = T(0, 2)) {
          parfor_group(n, [&](int i, Group g) {
            const T sum = g.sum(c, [&](int j) { return std::pow(x[i * c + j], 2); });
            T zeros[2] = {}, given[3] = {1, {0, 1}};
            g.once([&] { y[i] = turn * sum * (zeros[1] + given[0] + given[1] + given[2]); });
          });
        }""",
        "x[n, c] -> y[n]",
        publish=False,
    )
    x, dy = numbers(3, 40), numbers(3)
    y, pullback = mobula.vjp(op, x)
    np.testing.assert_allclose(y, (2j - 2) * (x * x).sum(1))
    np.testing.assert_allclose(pullback(dy)[0], dy[:, None] * ((2j - 2) * 2 * x).conj())


def test_a_bundle_holds_a_complex_formula(command, python, write):
    text = "template <class T> MOBULA_DEVICE T f(T z, T k = T(0, 1)) { return k * z * z; }"
    write("Ops/Ops.py", f"import mobula\nmobula.elementwise({text!r})")
    code = "import mobula, numpy as np; mobula.op.load('Ops'); z = np.ones(1, 'c8')\n"
    code += "y, pullback = mobula.vjp(mobula.op.f, z); print(y, *pullback(z))"
    write("calls.py", code)
    command("build", "Ops", "--dtypes=complex64", f"--cpu={TARGET}", "--run=calls.py")
    assert python(code, env={"CXX": "false", "MOBULA_CACHE_DIR": "empty"}) == "[0.+1.j] [0.-2.j]"


def test_a_gpu_gives_the_same():
    x, dy = numbers(70, 40, dtype="c8"), numbers(70, 40, dtype="c8", seed=1)
    inputs, gradients = (x, x[0].real.copy()), (dy, dy[:, 0].real.copy())
    expected, pullback = mobula.vjp(rotary, *inputs, scale=1j)
    with emulating() as cupy:
        found, on_gpu = mobula.vjp(rotary, *map(cupy.asarray, inputs), scale=1j)
        found = *found, *on_gpu([*map(cupy.asarray, gradients)])
    for y, z in zip(found, (*expected, *pullback(gradients)), strict=True):
        np.testing.assert_allclose(y.get(), z, 1e-4, 1e-4)


@pytest.mark.needs("torch")
def test_torchs_lazy_views_graphs_and_higher_derivatives():
    import torch

    x, angle = (torch.tensor(z, requires_grad=True) for z in (numbers(2, 3), numbers(3).real))
    compiled = torch.compile(
        lambda *x, scale: rotary(*x, scale=scale), backend="aot_eager", fullgraph=True
    )
    for function in (rotary, rotary, compiled):
        for view in (torch.clone, torch.conj, torch._neg_view, lambda z: z.mH.contiguous().T):
            results = function(view(x), angle, scale=1j), plain_rotary(torch, view(x), angle, 1j)
            torch.testing.assert_close(*results)
            losses = ((y.conj() * x).imag.sum() + power.sum() for y, power in results)
            gradients = (torch.autograd.grad(z, (x, angle)) for z in losses)
            torch.testing.assert_close(*gradients)
    assert torch.autograd.gradcheck(rotary, (x, angle), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(rotary, (x, angle))
    double = mobula.from_kernel(
        "template <typename T> MOBULA_KERNEL turn_kernel(int n, T* p) { *p *= T(0, 1); }",
        "p[n] -> p",
        publish=False,
    )
    base = torch.tensor([1 + 2j])
    double(base.conj())
    assert base.item() == 2 - 1j


@pytest.mark.needs("jax")
def test_jax_gets_its_own_convention():
    import jax

    x, dy = numbers(2, 3, dtype="c8"), numbers(2, 3, dtype="c8", seed=1)
    inputs, gradients = (x, x[0].real), (dy, dy[:, 0].real)

    def derivatives(function):
        mapped = lambda *given: jax.vmap(function, (0, None))(*given)  # noqa: E731
        pulled = (jax.vjp(f, *inputs)[1](gradients) for f in (function, mapped))
        return *pulled, jax.jvp(function, inputs, (dy, dy[0].imag))

    found = jax.jit(lambda: derivatives(rotary))()
    expected = derivatives(lambda *given: plain_rotary(jax.numpy, *given))
    jax.tree.map(lambda y, z: np.testing.assert_allclose(y, z, 1e-4, 1e-4), found, expected)


@pytest.mark.needs("autograd")
def test_autograd_gets_its_own_convention():
    import autograd.numpy

    x, angle = numbers(2, 3), numbers(3).real
    functions = rotary, lambda *given: plain_rotary(autograd.numpy, *given)
    losses = (lambda z, f=f: autograd.numpy.real(f(z, angle)[0] * x).sum() for f in functions)
    np.testing.assert_allclose(*(autograd.grad(loss)(x) for loss in losses))


@pytest.mark.parametrize(
    "shapes", [((2, 3, 40), (2, 3, 40)), ((4, 1, 5), (3, 1)), ((), (1, 1)), ((0, 3), (3,))]
)
def test_a_formula_broadcasts_and_mixes_real_arrays_and_numbers(shapes):
    z, x = np.array(numbers(*shapes[0])), np.array(numbers(*shapes[1]).real)
    dy = np.array(numbers(*np.broadcast_shapes(*shapes), seed=1))
    y, pullback = mobula.vjp(twist, z, x, k=1j)
    np.testing.assert_allclose(y, 2 * z.conj() * np.exp(1j * x) + 0.5)
    for found, whole in zip(pullback(dy), (2 * np.exp(1j * x) * dy.conj(), None), strict=False):
        whole = (dy.conj() * 1j * (y - 0.5)).real if whole is None else whole
        padded = (1,) * (dy.ndim - found.ndim) + found.shape
        axes = tuple(d for d, length in enumerate(padded) if length == 1)
        np.testing.assert_allclose(found, whole.sum(axes).reshape(found.shape))


@pytest.mark.needs("torch", "jax")
def test_a_formula_in_the_frameworks():
    import torch

    z = numbers(2, 3)
    mobula.testing.check(twist, z, z[0].copy(), k=2)
    leaves = [torch.tensor(x, requires_grad=True) for x in (z, z[0].real)]
    assert torch.autograd.gradcheck(twist, leaves, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(twist, leaves)
    compiled = torch.compile(lambda z, x: twist(z, x), backend="aot_eager", fullgraph=True)
    mapped = torch.vmap(twist, (0, None))
    for function in (compiled, mapped):
        results = function(*leaves), 2 * leaves[0].conj() * leaves[1].exp() + 0.5
        torch.testing.assert_close(*(torch.autograd.grad(y.abs().sum(), leaves) for y in results))


def test_mistakes_are_named():
    x = numbers(2, 3)
    scaled = mobula.elementwise("template <class T> MOBULA_DEVICE T f(T x, T a) { return a * x; }")
    for text, mistake in {
        r"'angle' is float32, but T is float64": lambda: rotary(x, np.ones(3, "f4")),
        r"needs float32 or float64": lambda: rotary(np.ones((2, 3), "f2"), np.ones(3, "f2")),
        "holds only real numbers": lambda: scaled(x.real.copy(), a=1j),
    }.items():
        with pytest.raises((mobula.MobulaError, TypeError), match=text):
            mistake()


@pytest.mark.needs("nvcc")
def test_nvcc_compiles_both_passes_with_8_bit_floats_too(command, write):
    write(
        "Ops/Ops.py",
        f'''import mobula
mobula.from_kernel("""{ROTARY}""", "x[*n, c], angle[c] -> y[*n, c], power[*n]")
mobula.from_kernel("""MOBULA_KERNEL spread_kernel(int n, const float8_e4m3fn* x, float8_e5m2* y) {{
  parfor(n, [&](int i) {{ atomic_add(float8_e5m2(math::abs(x[i]) * 2), y + i / 2); }});
}}""", "x[n] -> y[n]")''',
    )
    command("build", "Ops", "--dtypes=float32", f"--cpu={TARGET}", "--cuda=sm_90")
