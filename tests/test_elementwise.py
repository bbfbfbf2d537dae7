"""Operators from a formula. Expected gradients come from torch's autograd or from calculus."""

import copy
import itertools
import logging
import math
import pickle
import tracemalloc

import numpy as np
import pytest
from conftest import ROOT
from derivations import printed_formulas
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy.testing import assert_allclose, assert_array_equal

import mobula

ON_GPU_TOO = True
needs_torch = pytest.mark.needs("torch")
random = np.random.default_rng(0)

SWISH = """
template <typename T>
MOBULA_DEVICE T swish(T x, T beta) { return x * math::sigmoid(beta * x); }
"""
swish = mobula.elementwise(SWISH)

FAST = "exp expm1 log log1p tanh sigmoid erf sqrt rsqrt sin cos".split()  # noqa: SIM905
OTHERS = "exp2 log2 log10 erfc tan sinh cosh asin acos atan asinh atanh".split()  # noqa: SIM905
# What torch calls each, and the same in C++. x is in (0.1, 0.9) and y in (1.1, 1.9).
EXPRESSIONS = {
    **{f"torch.{name}(x * y)": f"math::{name}(x * y)" for name in FAST},
    **{f"torch.{name}(x / y)": f"std::{name}(x / y)" for name in OTHERS},
    **{
        f"torch.{name}(x, y)": f"{name}(x, y)" for name in ["pow", "atan2", "hypot", "fmax", "fmin"]
    },
    "torch.acosh(x + y)": "acosh(x + y)",
    "(x * y) ** (1 / 3)": "cbrt(x * y)",
    "torch.fmod(y, x)": "std::fmod(y, x)",
    "torch.copysign(x, x - 0.5) * y": "copysign(x, x - 0.5) * y",
    "abs(x - 0.5) * abs(y - 1.5)": "math::abs(x - 0.5) * fabs(y - 1.5)",
    "torch.maximum(x + 1, y) * torch.minimum(x + 1, y)": "math::max(x + 1, y) * std::min(x + 1, y)",
    "x.clamp(0.3, 0.6) * y.clamp(min=1.5)": "std::clamp(x, 0.3, 0.6) * math::max(1.5, y)",
    "torch.floor(5 * x) * y + torch.round(5 * y) * x": "floor(5 * x) * y + std::rint(5 * y) * x",
    "2**x - y**2.5": "math::pow(2, x) - math::pow(y, 2.5)",
    "(1 - x) / 3 - 2 / y": "(1 - x) / 3 - 2 / y",
    "torch.where(x > 0.5, 0.5 * x * y, -y)": "x > 0.5 && y != 0 ? 0.5 * x * y : -y",
    "1 + x * y + (x * y) ** 2 + (x * y) ** 3": "series(x * y, 4)",
    "x.detach() * y * x": "math::stop_gradient(x) * y * x",
}
CASES = "".join(f"case {k}: return {text};\n" for k, text in enumerate(EXPRESSIONS.values()))
EVERY = f"""
template <typename T>
MOBULA_DEVICE T series(T x, T terms) {{ T sum = 0, term = 1;
  for (T k = 0; k < terms; ++k, term *= x) sum += term;
  return sum;
}}
template <typename T>
MOBULA_DEVICE T series(T x, int terms) {{ return series(x, T(terms)); }}
namespace mine {{
template <class Real>
MOBULA_DEVICE inline auto every(const Real& x, Real y, int which) {{
  switch (which) {{ {CASES} }}
  return x;
}}
}}"""
every = mobula.elementwise(EVERY)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def swish_and_gradients(x, beta, dy):
    s = sigmoid(beta * x)
    slope = x * s * (1 - s)
    return x * s, summed_to(dy * (s + beta * slope), x), summed_to(dy * x * slope, beta)


def summed_to(values, like):
    values = np.sum(values, tuple(range(np.ndim(values) - np.ndim(like))))
    return np.sum(values, tuple(d for d, n in enumerate(np.shape(like)) if n == 1), keepdims=True)


@pytest.mark.parametrize("shapes", [((2, 5), (2, 5)), ((3, 1, 4), (5, 1)), ((0, 3), (3,))])
def test_values_and_gradients_on_every_framework(framework, shapes):
    x, beta = map(random.standard_normal, shapes)
    dy = random.standard_normal(np.broadcast_shapes(*shapes))
    (y,), gradients = framework.differentiate(swish, [x, beta], [dy])
    for found, expected in zip([y, *gradients], swish_and_gradients(x, beta, dy), strict=True):
        assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize(
    "shapes",
    [
        ((1001,), ()),
        ((5, 3, 64), (3, 1)),
        ((300, 1), (1, 7)),
        ((3, 2100), (2100,)),
        ((2, 3, 2, 5), (3, 1, 5)),
    ],
    ids=str,
)
@pytest.mark.parametrize("start", [0, 1], ids=["aligned", "not aligned"])
def test_a_gpu_takes_packs_and_sums_in_blocks_whatever_the_shapes(emulator, shapes, start):
    x, beta = (random.standard_normal(start + math.prod(s))[start:].reshape(s) for s in shapes)
    dy = random.standard_normal(np.broadcast_shapes(*shapes))
    y, pullback = mobula.vjp(swish, x.view(emulator.ndarray), beta.view(emulator.ndarray))
    found = [y, *pullback(emulator.asarray(dy))]
    for ours, expected in zip(found, swish_and_gradients(x, beta, dy), strict=True):
        assert_allclose(ours.get(), expected, atol=1e-11)


def test_numbers_go_by_position_or_name(framework):
    x = random.standard_normal(5)
    for y in (swish(framework.array(x), 2.5), swish(beta=np.float32(2.5), x=framework.array(x))):
        assert_allclose(mobula.testing.to_numpy(y), x * sigmoid(2.5 * x))
    _, (dx,) = framework.differentiate(swish, [x], beta=2.5)
    assert_allclose(dx, swish_and_gradients(x, 2.5, 1)[1])


def test_numpys_interfaces_take_numbers():
    beta = np.array([1.0, 2.0])
    expected = swish_and_gradients(3, beta, 1)
    y, pullback = mobula.vjp(swish, 3, beta)
    instance = swish[np.ndarray]()
    assert_allclose([y, instance(3, beta)], [expected[0]] * 2)
    assert pullback(1)[0] is instance.backward()[0] is None
    assert_allclose([pullback(1)[1], instance.backward()[1]], [expected[2]] * 2)


@settings(max_examples=150)
@given(mutually_broadcastable_shapes(num_shapes=2, max_dims=4, max_side=5), st.booleans())
def test_any_shapes_broadcast_as_in_numpy(shapes, is_strided):
    x, beta = (random.standard_normal(shape) for shape in shapes.input_shapes)
    dy = random.standard_normal(shapes.result_shape)
    y, pullback = mobula.vjp(swish, np.asarray(x.T.copy().T if is_strided else x), np.asarray(beta))
    for found, expected in zip([y, *pullback(dy)], swish_and_gradients(x, beta, dy), strict=True):
        assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize(
    "shapes",
    [
        ((300, 1), (1, 700)),
        ((3, 1), (1, 90_001)),
        ((70_001, 1), (1, 3)),
        ((2, 1, 50, 60), (1, 37, 1, 1)),
        ((3, 1, 3, 1, 3, 1), (1, 5, 1, 5, 1, 40)),
    ],
)
def test_large_sums_are_right_and_the_same_on_any_number_of_threads(shapes):
    x, beta = map(random.standard_normal, shapes)
    dy, found = random.standard_normal(np.broadcast_shapes(*shapes)), []
    for threads in (1, 3):
        with mobula.config.TempConfig(HOST_NUM_THREADS=threads):
            y, pullback = mobula.vjp(swish, x, beta)
            found.append([y, *pullback(dy)])
    for one, three, expected in zip(*found, swish_and_gradients(x, beta, dy), strict=True):
        assert_array_equal(one, three)
        assert_allclose(one, expected, atol=1e-9)


def test_broadcasting_expands_nothing_in_memory():
    a, b = np.ones((2000, 1)), np.ones((1, 2000))
    instance = swish[np.ndarray]()
    instance(a[:2], b[:, :2]), instance.backward()
    tracemalloc.start()
    y = instance(a, b)
    instance.backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.2 * y.nbytes  # The result and its gradient.


def test_it_passes_the_generic_check_and_16_bit_inputs_are_computed_in_float32():
    x, beta = np.float32(random.uniform(-3, 3, (2, 9000))), np.float32([[0.5], [1.5]])
    product = mobula.elementwise("template <typename T> T product(T x, T k) { return x * k / k; }")
    report = mobula.testing.check(swish, x, beta, reference=lambda x, beta: x * sigmoid(beta * x))
    assert {report[name].outcome for name in ("float16", "gradient of 'beta'")} == {"passed"}
    assert_array_equal(product(np.float16([300, -7]), 1e6), [300, -7])


@needs_torch
def test_each_function_has_torchs_values_and_first_and_second_derivatives():
    import torch

    x = torch.tensor(random.uniform(0.1, 0.9, 40), requires_grad=True)
    y = torch.tensor(random.uniform(1.1, 1.9, 40), requires_grad=True)

    def derivatives(value):
        first = torch.autograd.grad(value.sum(), (x, y), create_graph=True)
        second = torch.autograd.grad((first[0] + x * 0).sum(), (x, y), materialize_grads=True)
        return [value, *first, *second]

    with mobula.config.TempConfig(USING_OPTIMIZATION=False):
        for k, text in enumerate(EXPRESSIONS):
            expected = derivatives(eval(text, {"torch": torch, "x": x, "y": y}))
            torch.testing.assert_close(derivatives(every(x, y, k)), expected, msg=text)


def formula_and_kernel(text, name):
    """`text` ends with a function of x, y and an integer."""
    kernel = f"""{text}
        MOBULA_KERNEL same_kernel(int n, const double* x, const double* y, double* z, int which) {{
          parfor(n, [&](int i) {{ z[i] = {name}(x[i], y[i], which); }});
        }}"""
    return mobula.elementwise(text), mobula.from_kernel(kernel, "x[n], y[n] -> z[n]", publish=False)


@needs_torch
def test_a_formula_and_a_kernel_both_have_torchs_gradient_for_each_function():
    import torch

    x = torch.tensor(random.uniform(0.1, 0.9, 40), requires_grad=True)
    y = torch.tensor(random.uniform(1.1, 1.9, 40), requires_grad=True)
    dz = torch.tensor(random.standard_normal(40))
    ops = formula_and_kernel(EVERY, "mine::every")
    with mobula.config.TempConfig(USING_OPTIMIZATION=False):
        for k, text in enumerate(EXPRESSIONS):
            values = eval(text, {"torch": torch, "x": x, "y": y}), *(f(x, y, which=k) for f in ops)
            expected, *found = ([z, *torch.autograd.grad(z, (x, y), dz)] for z in values)
            torch.testing.assert_close(found, [expected] * 2, msg=text)


# Each expression, with a point and the two derivatives that the manual gives there.
KINKS = {
    "math::abs(x) + y": ((0, 1), (0, 1)),
    "math::pow(x, y)": ((0, 0), (0, 0)),
    "std::max(x, y)": ((1, 1), (0.5, 0.5)),
    "math::min(x, 2 * y)": ((2, 1), (0.5, 1)),
    "std::fmax(x, y)": ((1, np.nan), (1, 0)),
    "std::fmin(x, y)": ((np.nan, 1), (0, 1)),
    "std::max({x, y, 2 * y}) + std::min({y, x})": ((2, 1), (1, 1)),
    "std::clamp(x, y, y + 1)": ((1, 1), (1, 0)),
    "x < y ? 2 * x : 3 * y": ((1, 1), (0, 3)),
    "std::sqrt(x * x) + y": ((0, 1), (0, 1)),
    "1 / (1 + y * std::exp(x))": ((800, 1), (0, 0)),
    "math::sigmoid(std::exp(x)) * y": ((800, 1), (0, 1)),
}


def test_a_formula_and_a_kernel_follow_the_same_rules_at_kinks_and_overflows():
    cases = "".join(f"case {k}: return {text};" for k, text in enumerate(KINKS))
    text = f"""template <typename T>
        MOBULA_DEVICE T kink(T x, T y, int which) {{ switch (which) {{ {cases} }} return x; }}"""
    for op in formula_and_kernel(text, "kink"):
        for k, (expression, (point, expected)) in enumerate(KINKS.items()):
            gradients = mobula.vjp(op, *np.float64(point)[:, None], which=k)[1](1)
            assert_array_equal(np.ravel(gradients), expected, expression)


@pytest.mark.parametrize("rewrites", [True, False])
def test_t_gives_its_precision_to_numbers_and_acts_like_one(rewrites):
    mixed = mobula.elementwise("""
        template <typename T> constexpr T kThird = 1.0 / 3;
        template <typename T> struct Pair { T low, high; };
        template <typename T> MOBULA_DEVICE T blended(T x, T y, T tiny = 1e-10, double one = 1) {
          const T table[] = {1, 2.5, kThird<T>};
          Pair<T> pair{min(x, 0), std::max(0.5, y)};
          T sum = ((one + tiny) - 1.0) * 1e10 + std::numeric_limits<T>::epsilon() * (1 << 23);
          for (const T& item : table) sum += item * x;
          pair.low -= sum++, --sum;
          if (x) sum /= int(y);
          return std::max<T>(x, y) + pair.low * +pair.high - -sum + std::fmax(x, 0) + fabs(x);
        }""")
    x, y = np.float32([-2, 0, 2]), np.float32([2, 3, 2])
    slope, divisor = 3.5 + 1 / 3, np.array([2, 1, 2])
    low = np.minimum(x, 0) - (1 + slope * x)
    with mobula.config.TempConfig(REWRITE_KERNELS=rewrites):
        z, pullback = mobula.vjp(mixed, x, y)
        dx, dy = pullback(1)
    assert_allclose(z, y + low * y + (1 + slope * x) / divisor + [2, 0, 4], rtol=1e-6)
    # At the last point, std::max<T> has a tie, and gives all to its first argument.
    assert_allclose(dx, ([1, 0.5, 0] - np.array(slope)) * y + slope / divisor + [-1, 0.5, 3], 1e-6)
    assert_allclose(dy, low + np.array([1, 1, 0]), rtol=1e-6)


def test_a_formula_that_the_compiler_cannot_read_has_a_value_but_no_gradient():
    power = mobula.elementwise("""template <typename T> MOBULA_DEVICE T power(T x, int n) {
          return n ? max(x, 0.5) * power(x, n - 1) : 1;
        }""")
    y, pullback = mobula.vjp(power, np.array([0.0, 2.0]), 3)
    assert_array_equal(y, [0.125, 8])
    with pytest.raises(mobula.CompileError, match=r"<string>:2: .*power calls itself.*`backward`"):
        pullback(1)


def test_a_message_that_the_compiler_cannot_print_does_not_cost_the_gradient():
    root = mobula.elementwise("""template <typename T> MOBULA_DEVICE T root(T x) {
          const char* const name = "x";
          CHECK(x >= 0) << name << " is " << x;
          return sqrt(x);
        }""")
    assert mobula.vjp(root, np.array([4.0]))[1](1)[0] == 0.25
    with pytest.raises(mobula.KernelError, match=r"<string>:3: .*x is -4"):
        root(np.array([-4.0]))


def test_a_loop_of_any_length_and_a_local_array_have_gradients(emulator):
    text = """template <typename T> MOBULA_DEVICE T powers(T x, T limit) {
          T last[2] = {1, 1};
          for (int k = 0; last[0] * last[1] < limit; ++k) last[k % 2] *= x;
          return last[0] * last[1] + limit;
        }"""
    x, limit, exponents = np.array([2.0, 3, 1.5]), np.array([100.0, 5, 0]), np.array([7, 2, 0])
    for put in (np.asarray, emulator.asarray):
        y, pullback = mobula.vjp(mobula.elementwise(text), put(x), put(limit))
        found = [mobula.testing.to_numpy(array) for array in (y, *pullback(1))]
        assert_allclose(found, [x**exponents + limit, exponents * x ** (exponents - 1), [1] * 3])


def test_a_formulas_own_helper_wins_over_a_function_of_the_same_name():
    hard = mobula.elementwise("""
        template <typename T> MOBULA_DEVICE T sigmoid(T x) { return clamp(x / 4 + 0.5, 0, 1); }
        template <typename T> MOBULA_DEVICE T gated(T x) { return sigmoid(x); }""")
    y, pullback = mobula.vjp(hard, np.array([1.0, 3.0]))
    assert_array_equal([y, *pullback(1)], [[0.75, 1], [0.25, 0]])


def test_the_check_compares_no_differences_if_a_gradient_is_stopped():
    text = "template <typename T> T held(T x) { return x * math::stop_gradient(x); }"
    report = mobula.testing.check(mobula.elementwise(text), np.array([1.0, 2.0]))
    assert report["gradient of 'x'"].outcome == "skipped"


def test_a_formula_is_parsed_once_and_a_warm_start_does_not_load_the_parser(python, tmp_path):
    script = f"""
        import sys, mobula, numpy as np
        swish, x = mobula.elementwise({SWISH!r}), np.zeros(2, "f4")
        mobula.vjp(swish, x, x)[1](1), swish(x.astype("f2"), 2)
        pipeline = sys.modules.get("mobula_ops._compiler.pipeline")
        print("clang" in sys.modules, pipeline and pipeline._formula.cache_info().misses)
    """
    found = [python(script, env={"MOBULA_CACHE_DIR": str(tmp_path)}) for _ in range(2)]
    assert found == ["True 1", "False None"]


def test_a_constants_zero_derivative_does_not_become_nan():
    power = mobula.elementwise("""template <typename T>
        T power(T x, T k, T zero = 0) { return math::pow(x, k) + math::pow(x, 2) + sqrt(zero); }""")
    x = np.array([-3.0, 0.0, 2.0])
    for k, slope in [(2, 2 * x), (3, 3 * x**2), (1, 1), (0, 0)]:
        y, pullback = mobula.vjp(power, x, k)
        assert_allclose([y, pullback(1)[0]], [x**k + x**2, slope + 2 * x])


def test_a_power_of_zero_has_no_slope_by_its_exponent():
    power = mobula.elementwise("template <class T> T raised(T x, T k) { return math::pow(x, k); }")
    pullback = mobula.vjp(power, np.array([0.0, 0, 2]), np.array([0.0, 3, 0]))[1]
    assert_allclose(pullback(1), [[0, 0, 0], [0, 0, np.log(2)]])


@pytest.mark.parametrize(
    ("helper", "test"),
    [
        ("", "std::is_same_v<T,double>"),
        ("", "std::is_same<float, T>::value"),
        ("", "std::is_floating_point_v<T>"),
        ("", "sizeof (T) == 8"),
        ("template <> bool is_wide<double>() { return true; }", "is_wide<T>()"),
    ],
)
def test_asking_whether_t_is_a_double_is_refused(helper, test):
    text = f"""template <class T> bool is_wide() {{ return "a b"[1] != ' '; }}  // sizeof(T)
        {helper} template <class T> T f(T x) {{ return {test} ? x : -x; }}"""
    with pytest.raises(mobula.CompileError, match=r":2: .*numeric_limits<T>"):
        mobula.elementwise(text)


def test_kinks_follow_torch_and_a_stable_softplus_is_right_at_zero():
    softplus = mobula.elementwise("""template <typename T>
        T softplus(T x) { return math::max(x, 0) + math::log1p(math::exp(-math::abs(x))); }""")
    x = np.array([-800, -1, 0, 1, 800, np.nan])
    y, pullback = mobula.vjp(softplus, x)
    assert_allclose(y, [*np.logaddexp(x[:-1], 0), np.nan])
    assert_allclose(pullback(1)[0], [0, sigmoid(-1), 0.5, sigmoid(1), 1, np.nan])


def test_integer_and_boolean_parameters_take_arrays_and_a_check_raises():
    pick = mobula.elementwise("""template <typename T>
        T pick(bool mask, T x, int32_t k, float scale = 0.5) {
          CHECK_GE(x, 0) << "x is " << x;
          return mask ? x * k * scale : 0;
        }""")
    mask, x, k = np.array([[True], [False]]), np.array([1.0, 2.0]), np.int32([3, 4])
    y, pullback = mobula.vjp(pick, mask, x, k)
    assert_array_equal(y, [[1.5, 4], [0, 0]])
    assert_array_equal(pullback(1)[1], [1.5, 2])
    with pytest.raises(mobula.KernelError, match=r"pick\(\): <string>:3: .*\(-2 vs. 0\): x is -2"):
        pick(mask, x * [1, -1], k)
    with pytest.raises(TypeError, match=r"'k' is int64, but `int32_t k` needs int32"):
        pick(mask, x, k.astype(np.int64))
    with pytest.raises(TypeError, match=r"`float scale = 0\.5` takes only a number"):
        pick(mask, x, k, np.float32([1]))


X = np.ones(3, np.float32)


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "words"),
    [
        ((X, X[:2]), {}, ValueError, r"'x' \(3,\) and 'beta' \(2,\) do not broadcast"),
        ((X, np.ones(3)), {}, TypeError, "'beta' is float64, but 'x' is float32"),
        ((np.arange(3), 1), {}, TypeError, "'x' is int64, but must be floating-point"),
        ((X,), {}, TypeError, "no argument for parameter 'beta'"),
        ((X, 1, 2), {}, TypeError, "but 3 were given"),
        ((X, 1), {"beta": 2}, TypeError, "'beta' was given twice"),
        ((X, 1), {"gamma": 2}, TypeError, "no parameter 'gamma'"),
        ((X, [1, 2, 3]), {}, TypeError, "'beta' must be an array"),
        ((X, 1e60), {}, ValueError, "'beta' is 1e\\+60, too large for float32"),
        ((1.0, 2.0), {}, TypeError, "no array"),
    ],
)
def test_a_wrong_argument_is_named(args, kwargs, error, words):
    with pytest.raises(error, match=words):
        swish(*args, **kwargs)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("// nothing", "there is no function"),
        ("float f(float x) { return x; }", "the last function is the operator"),
        ("template <class A, class B> A f(A x, B y) { return x; }", "over one type"),
        ("template <class T> T f(const T* x) { return *x; }", "one element of each"),
        ("template <class T> bool f(T x) { return x > 0; }", "must return T, not bool"),
        ("template <class T> T f(int x) { return x; }", "needs a parameter of type T"),
        ("template <class T>\nT f(T x) { return float(x); }", "(?s)<string>:2.*lose the gradient"),
        ("template <class T>\nT f(T x) { return lgamma(x); }", "(?s)<string>:2.*T is a class"),
    ],
)
def test_a_formula_that_cannot_be_differentiated_is_refused(text, words):
    with pytest.raises(mobula.CompileError, match=words):
        mobula.elementwise(text)(X)


def test_a_subclass_can_check_the_arguments():
    @mobula.op.register
    class Positive(swish):
        def __init__(self, **numbers):
            if numbers.get("beta", 1) <= 0:
                raise ValueError("beta must be positive")
            super().__init__(**numbers)

    assert_allclose(Positive(X, 3), sigmoid(3), rtol=1e-6)
    with pytest.raises(ValueError, match="positive"):
        Positive(X, -3)


def test_a_subclass_can_let_in_other_dtypes():
    @mobula.op.register
    class Wide(swish):
        def infer_type(self, in_type):
            return in_type, [np.float64]

    x, beta = np.float16([0.5, -1.5]), np.int8([2, 3])
    instance = Wide[np.ndarray]()
    y, of_x, _ = swish_and_gradients(np.float64(x), np.float64(beta), np.ones(2))
    assert_allclose(instance(x, beta), y, rtol=1e-14)
    assert_array_equal(instance.backward()[0], np.float16(of_x))


def test_pickles_hold_the_formula_and_that_of_format_2_opens(python, tmp_path):
    assert pickle.loads(pickle.dumps(swish)) is copy.deepcopy(swish) is swish
    (tmp_path / "new").write_bytes(pickle.dumps(swish))
    script = """
        import pickle, sys, numpy as np
        for path in sys.argv[1:]:
            print(pickle.load(open(path, "rb"))(np.float32([0, 50]), 3))
    """
    assert python(script, "new", ROOT / "tests/fixtures/format-2.pickle") == "[ 0. 50.]\n[ 0. 50.]"


@pytest.fixture
def tensors():
    import torch

    return [torch.tensor(random.standard_normal(s), requires_grad=True) for s in ((2, 3), (3,))]


@needs_torch
def test_torchs_checks_of_second_derivatives_and_forward_mode_pass(tensors):
    import torch

    assert torch.autograd.gradcheck(swish, tensors, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(swish, tensors, check_fwd_over_rev=True)


@needs_torch
def test_torch_func_agrees_with_torchs_own_formula(tensors):
    import torch
    from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap

    x, beta = (tensor.detach() for tensor in tensors)
    for transform in (
        lambda f: jvp(f, (x, beta), (x + 1, beta - 1)),
        lambda f: hessian(f, (0, 1))(x, beta),
        lambda f: jacfwd(jacfwd(f, 1), 0)(x, beta),
        lambda f: jacrev(jacfwd(f))(x, beta),
        lambda f: vmap(f, (1, 0))(x, beta),
        lambda f: vmap(grad(lambda b, x: f(x, b).sum()), (None, 0))(beta, x),
    ):
        expected = transform(lambda x, beta: x * torch.sigmoid(beta * x))
        torch.testing.assert_close(transform(swish), expected)


@needs_torch
def test_a_constant_tensor_adds_no_nan_to_forward_mode():
    import torch

    power = mobula.elementwise("template <class T> T raised(T x, T k) { return math::pow(x, k); }")
    x, k = torch.tensor([-3.0, 0.0]), torch.tensor([2.0, 2.0])
    assert torch.func.jvp(power, (x, k), (torch.ones(2), torch.zeros(2)))[1].tolist() == [-6, 0]


@needs_torch
def test_it_compiles_whole_with_changing_shapes_and_numbers_and_exports(tensors):
    import torch

    x, beta = tensors
    compiled = torch.compile(lambda x, beta: swish(x, beta), fullgraph=True, backend="aot_eager")
    for rows, other in itertools.product((2, 4), (beta, 1.5, 2.5, np.float32(0.5))):
        given = x.repeat(rows // 2, 1)
        y = compiled(given, other)
        expected = given * torch.sigmoid(given * other)
        torch.testing.assert_close(
            *[(v, torch.autograd.grad(v.sum(), given)) for v in (y, expected)]
        )
    program = torch.export.export(swish.as_module(beta=1.5), (x.detach(),))
    torch.testing.assert_close(program.module()(x.detach()), x * torch.sigmoid(1.5 * x))


@pytest.mark.needs("mxnet")
def test_it_runs_in_a_hybridized_block():
    mx = mobula.glue.import_mxnet()
    block, values = swish.as_block(beta=2.5), random.standard_normal(5)
    block.hybridize()
    x = mx.nd.array(values, dtype="float64")
    x.attach_grad()
    with mx.autograd.record():
        y = block(x)
    y.backward()
    assert_allclose([y.asnumpy(), x.grad.asnumpy()], swish_and_gradients(values, 2.5, 1)[:2])


@pytest.mark.parametrize(
    "compiler", ["g++", pytest.param("clang++", marks=pytest.mark.needs("clang++"))]
)
def test_a_formula_with_branches_runs_in_lanes_in_both_directions(compiler):
    text = """template <typename T>
        T hard(T x, T k) {
          if (x < -3) return 0;
          if (x > 3) return x;
          return (x > k ? 0.5 * x : math::tanh(k)) + (x < 1 ? math::pow(x, 2) : 1 - math::exp(x));
        }"""
    with mobula.config.TempConfig(CXX=compiler), printed_formulas() as texts:
        _, pullback = mobula.vjp(mobula.elementwise(text), X * 2, X)
        assert_allclose(pullback(1), [X * (0.5 - np.exp(2)), 0 * X], rtol=1e-6)
    assert ["lanes::exp" in x for x in texts] == [True, True]


@pytest.mark.needs("nvcc")
def test_nvcc_builds_forward_and_backward_without_warnings(emulator, monkeypatch, caplog):
    """The emulator's arrays make the calls, and the real compiler builds what they ask for."""
    from mobula_ops._kernels.kernel import Kernel

    asked = []
    monkeypatch.setattr(Kernel, "__call__", lambda kernel, *args: asked.append(kernel))
    x = emulator.asarray(np.ones((2, 3), np.float16))
    mobula.vjp(every, x, x[0], 0)[1](1)
    assert len(asked) == 3
    with mobula.config.TempConfig(NVCC="nvcc"), caplog.at_level(logging.WARNING):
        for kernel in asked:
            kernel.build("cuda", ["half"], arch="sm_90")
    assert caplog.text == ""
