"""Operators from a kernel and a signature. The graph modes' own tests have such operators too."""

import inspect
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from signature_operators import (
    histogram,
    kernels,
    rms_norm,
    rms_norm_formula,
    slide,
    slide_formula,
    top,
    top_formula,
)

import mobula
from mobula.testing import to_numpy

ON_GPU_TOO = HOSTED_TOO = True


def normal(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype("f4")


def made(parameters, body, signature, templates="typename T", **options):
    text = f"template <{templates}> MOBULA_KERNEL f_kernel({parameters}) {{ {body} }}"
    return mobula.from_kernel(text, signature, **options)


def raises(words, kind=mobula.MobulaError):
    return pytest.raises(kind, match=re.escape(words))


@pytest.mark.parametrize("shape", [(5,), (3, 5), (2, 3, 5), (2, 0, 5)], ids=str)
def test_a_starred_name_stands_for_any_axes_in_both_passes(framework, shape):
    x, w, dy = normal(*shape), normal(5) + 2, normal(*shape) * 2
    (y,), (dx, dw) = framework.differentiate(rms_norm, [x, w], [dy], eps=0.5)
    assert_allclose(y, rms_norm_formula(x, w, eps=0.5), rtol=1e-5, strict=False)
    unit = rms_norm_formula(x, 1, eps=0.5)
    along = np.mean(dy * w * unit, axis=-1, keepdims=True)
    scale = 1 / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + 0.5)
    assert y.shape == dx.shape == shape
    assert_allclose(dx, scale * (dy * w - unit * along), rtol=1e-4, atol=1e-5)
    assert_allclose(dw, (dy * unit).reshape(-1, 5).sum(0), rtol=1e-4, atol=1e-5)


def test_lengths_are_computed_from_parameters_and_their_defaults(framework):
    x = normal(2, 7)
    for parameters in ({}, {"k": 3, "stride": 2, "gain": 0.5}, {"k": np.int64(7), "gain": None}):
        (y,), (dx,) = framework.differentiate(slide, [x], **parameters)
        known = {name: value for name, value in parameters.items() if value is not None}
        assert_allclose(y, slide_formula(x, **known), rtol=1e-5, atol=1e-6)
        assert_allclose(dx[0], slide_formula(np.eye(7), **known).sum(1))


def test_integer_outputs_have_their_declared_dtype_and_start_as_zeros(framework):
    x = normal(2, 3, 4)
    (value, index), (dx,) = framework.differentiate(top, [x])
    assert index.dtype == np.int32
    assert_array_equal([value, index], top_formula(x))
    assert_array_equal(dx, x == value[..., None])


@pytest.mark.parametrize(
    ("op", "inputs", "formula", "parameters"),
    [
        (rms_norm, [normal(2, 3, 5), normal(5), normal(5)], rms_norm_formula, {"eps": 1}),
        (slide, [normal(3, 7)], slide_formula, {"k": 3}),
    ],
)
def test_every_check_passes(op, inputs, formula, parameters):
    report = mobula.testing.check(op, *inputs, reference=formula, **parameters)
    assert report["gradient of 'x'"].outcome == report["reference"].outcome == "passed"


def test_arguments_go_by_position_or_name_and_a_free_length_is_a_parameter():
    x, w = normal(2, 5), normal(5)
    assert_allclose(rms_norm(bias=w, w=2 * w, x=x), rms_norm_formula(x, 2 * w, w), rtol=1e-5)
    assert histogram(np.int32([[0, 2], [2, 9]]), bins=3).tolist() == [1, 0, 2]
    assert [str(inspect.signature(op)) for op in (rms_norm, histogram)] == [
        "(x, w, bias=None, *, eps=0.25f)",
        "(x, *, bins)",
    ]
    assert "x[*n] -> h[bins]" in histogram.__doc__
    assert mobula.op.histogram is histogram


def test_names_that_python_reserves_or_that_we_use_are_allowed():
    op = made(
        "int n, const T* in, const T* b = nullptr, const T* self = nullptr, T* out = nullptr, "
        "T lambda = 2, int forward = 0, int device = 0",
        "parfor(n, [&](int i) { out[i] = lambda * in[i] + (self ? self[i] : 0) + forward; });",
        "b[n], in[n], self[n] -> out[n]",
    )
    x = np.float32([1, 2])
    assert op(None, x, lambda_=3, forward=1).tolist() == [4, 7]
    assert op(in_=x, self=x).tolist() == [3, 6]


def test_template_parameters_take_lengths_ranks_and_keywords():
    op = made(
        "View<const T, N> x, U* y",
        "parfor(x.shape(0), [&](int i) { y[i] = x(i, C - 1) * K + N; });",
        "x[*n, C] -> y[*n]",
        "typename T, int N, int C, int K = 10, typename U = T",
    )
    x = np.arange(6, dtype="f4").reshape(1, 2, 3)
    assert (op(x).tolist(), op(x).dtype) == ([[22, 52]], np.float32)
    assert (op(x, K=1, U="int").tolist(), op(x, K=1, U=np.int32).dtype) == ([[4, 7]], np.int32)


def test_an_operator_may_have_no_inputs_and_an_array_no_axes():
    op = made(
        "int n, T* y, T* total",
        "parfor(n, [&](int i) { y[i] = i; atomic_add(y[i], total); });",
        "-> y[n], total[]",
    )
    y, total = op[np.ndarray](n=4, T=np.float64)()
    assert (y.tolist(), total.shape, total.dtype, total) == ([0, 1, 2, 3], (), np.float64, 6)
    with raises("no argument settles the template parameter 'T'"):
        op[np.ndarray](n=4)()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (
            lambda: rms_norm(normal(3, 8), normal(7)),
            "rms_norm(): 'w' has length 7 on axis 0, but c is 8 (set by 'x').",
        ),
        (lambda: rms_norm(normal(8), normal(8), normal(9)), "'bias' has length 9 on axis 0"),
        (lambda: rms_norm(normal(8), normal(1, 8)), "(1, 8), but w[c] needs rank 1"),
        (lambda: rms_norm(np.ones((), "f4"), normal(1)), "x[*n, c] needs rank 1 or more"),
        (lambda: rms_norm(normal(8), np.ones(8)), "'w' is float64, but T is float32 (set by 'x')"),
        (lambda: rms_norm(normal(8)), "input 'w' is missing"),
        (lambda: rms_norm(normal(8), normal(8), None, 0.5), "too many positional"),
        (lambda: rms_norm(normal(8), normal(8), epsilon=1), "'epsilon'"),
        (lambda: rms_norm(normal(8), normal(8), c=8), "'c'"),
        (lambda: rms_norm(normal(8), normal(8), eps="1"), "'eps' must be a number"),
        (lambda: histogram(np.int32([1])), "'bins'"),
        (lambda: histogram(np.int64([1]), bins=2), "is int64, but const int32_t* needs int32"),
        (lambda: histogram(np.int32([1]), bins=2.5), "holds only whole numbers"),
        (lambda: histogram(np.int32([1]), bins=-1), "is -1, but a length cannot be negative"),
        (lambda: histogram(np.int32([1]), bins=2**62), "'h' would be too large"),
        (lambda: histogram(np.int32([1]), bins=2**70), "does not fit int64"),
        (lambda: slide(normal(3), k=9), "where w = 3, k = 9, stride = 1. That is -5"),
        (
            lambda: slide(normal(3), stride=0),
            "(w - k) // stride + 1, where w = 3, k = 2, stride = 0",
        ),
        (lambda: slide(normal(3), stride=0), "That divides by zero"),
        (lambda: slide(normal(8, 3), k=-(2**62)), "too large for a length"),
        (lambda: slide(normal(8, 3), k=-(2**29)), "the kernel's `int count` is 4294967328"),
    ],
)
def test_a_wrong_call_is_refused_with_its_cause(call, words):
    with raises(words):
        call()


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        ((2, 3, 4), (3, 2, 3, 8), "'b' has length 3 on axis 0, but *n is (2, 3) (set by 'a')"),
        ((2, 3, 4), (6, 3, 8), "'b' has the axes (6,) for *n, but *n is (2, 3) (set by 'a')"),
        ((2, 4), (2, 4, 8), "'b' has length 4 on axis 1, but b[*n, 3, 2 * c] needs 3"),
        ((2, 4), (2, 3, 9), "'b' has length 9 on axis 2, but 2 * c is 8, where c = 4"),
    ],
)
def test_starred_fixed_and_computed_lengths_of_inputs_are_checked(a, b, words):
    op = made("int n, const T* a, const T* b, T* y", "", "a[*n, c], b[*n, 3, 2 * c] -> y[]")
    with raises(words, ValueError):
        op(normal(*a), normal(*b))


SET = "int n, const T* x, T* y"
BACK = "template <typename T> MOBULA_KERNEL b_kernel({}) {{}}".format


@pytest.mark.parametrize(
    ("parameters", "options", "words"),
    [
        (SET, {"overwrites": ["x"]}, "must list new outputs, which are ['y'], not 'x'"),
        (SET, {"overwrites": True}, "must list outputs"),
        (SET, {"hidden_outputs": 1}, "a count below 1"),
        (SET, {"num_outputs": 2}, "the signature has 1 outputs"),
        (SET, {"mutates": ["x"]}, "no keyword 'mutates'"),
        (SET, {"takes_16_bit": ["z"]}, "must list inputs"),
        (SET, {"name": 3}, "'name' must be a string"),
        (SET, {"backward": print}, "'backward' must be one kernel or C++ text"),
        (SET, {"backward": "int f();"}, "MOBULA_KERNEL or __global__ function, but it has 0"),
        (SET, {"backward": BACK("int n") + BACK("int n").replace("b_", "c_")}, "has 2, b, c"),
        (SET, {"backward": BACK("int n, const T* dy")}, "nor the gradient of one"),
        (SET, {"backward": BACK("int n, float epsilon = 1")}, "'epsilon' is neither a length"),
        (f"{SET}, float k", {"backward": BACK("int n, double k")}, "Give both the same type"),
        (SET, {"backward": BACK("int n, T* d_y")}, "must be const"),
        (SET, {"backward": BACK("int n, T* x")}, "must be const"),
        (SET, {"backward": BACK("int n, const T* d_x")}, "cannot be const"),
        (SET, {"backward": BACK("int n, int* d_x")}, "must be floating-point"),
        (SET, {"backward": BACK("int n, View<T, 2> d_x")}, "has rank 2, but x[n] has rank 1"),
        (f"{SET}, int d_x", {"backward": BACK("int n, T* d_x")}, "the forward kernel's own 'd_x'"),
        (f"{SET}, void* state", {}, "neither an array nor a number"),
        ("int n, T* x, T* y", {}, "Declare it const"),
        ("int n, const T* x, T* y, T* z", {}, "`T* z` is missing on the right"),
        ("int n, View<const T, 2> x, T* y", {}, "has rank 2, but x[n] has rank 1"),
    ],
)
def test_a_wrong_definition_is_refused_when_it_is_made(parameters, options, words):
    with raises(words):
        made(parameters, "", "x[n] -> y[n]", **options)


def test_names_flags_and_publishing(write):
    header = write("include/k.h", "#define K 3")
    text = '#include "k.h"\nMOBULA_KERNEL f_kernel(int n, const float* x, float* y) { *y = K * J; }'
    options = {"flags": iter(["-DJ=2"]), "include_dirs": [header.parent]}
    op = mobula.from_kernel(text, "x[n] -> y[]", name="Six", publish=False, **options)
    assert (op.__name__, op(normal(1))) == ("Six", 6)
    assert not hasattr(mobula.op, "Six")
    with raises("apply only to C++ text"):
        mobula.from_kernel(kernels.histogram, "x[n] -> h[bins]", flags=["-O1"])


def test_defaults_that_only_the_compiler_can_evaluate_reach_lengths_and_backward():
    forward = """
        namespace my {
        constexpr int kCopies = 1 + 2;
        template <typename T>
        MOBULA_KERNEL repeat_kernel(int n, const T* x, T* y, int copies = kCopies,
                                    T gain = T(1) / sizeof(T), double small = 0.1f) {
          parfor(n * copies, [&](int i) { y[i] = (gain + small) * x[i / copies]; });
        }}"""
    backward = """
        template <typename T>
        MOBULA_KERNEL back_kernel(int n, int copies, const T* d_y, T* d_x, double small,
                                  T gain = 100) {
          parfor(n, [&](int i) { d_x[i] = (gain + small) * copies * d_y[i * copies]; });
        }"""
    op = mobula.from_kernel(forward, "x[n] -> y[n, copies]", backward=backward)
    y, pullback = mobula.vjp(op, np.ones(1))
    factor = 1 / 8 + float(np.float32(0.1))
    assert_allclose([*y[0], *pullback(1)[0]], [factor] * 3 + [3 * factor], rtol=1e-14)
    with raises("cannot depend on a template parameter"):
        made(f"{SET}, int k = sizeof(T)", "", "x[n] -> y[k]")


def test_a_gradient_that_backward_does_not_declare_is_an_error_and_not_zero():
    op = made(
        "int n, const T* a, const T* b, T* y, T* z",
        "parfor(n, [&](int i) { y[i] = a[i] * b[i], z[i] = a[i]; });",
        "a[n], b[n] -> y[n], z[n]",
        backward=BACK("int n, const T* b, const T* d_y, T* d_a").replace(
            "{}", "{ parfor(n, [&](int i) { d_a[i] = b[i] * d_y[i]; }); }"
        ),
    )
    a, b = np.float32([2]), np.float32([3])
    assert mobula.vjp(op, a, b)[1](1, 0) == (3, None)
    with raises("was given a gradient for 'z', but b has no parameter d_z"):
        mobula.vjp(op, a, b)[1](1, 1)
    instance = op[np.ndarray]()
    instance(a, b)
    with raises("no gradient for 'b', because b has no parameter d_b"):
        instance.backward([1, 0], req="write")


def test_only_wanted_gradients_are_computed_and_they_are_summed_in_their_declared_dtype():
    x, w = np.ones((3000, 1), "f2"), np.ones(1, "f2")
    instance = rms_norm[np.ndarray](eps=0)
    instance(x, w, w)
    dx, dw, d_bias = instance.backward(req=["null", "write", "null"])
    # In float16, a running sum of ones would stop at 2048.
    assert (dx, dw.tolist(), dw.dtype, d_bias) == (None, [3000], np.float16, None)


@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        ("if (i) y[i] = x[i];", "f4"),
        ("y[i] += x[i];", "f4"),
        ("y[i] += x[i];", "i4"),
        ("y[i] = y[i] > x[i] ? y[i] : x[i];", "f4"),
        ("y[i] = fmaxf(y[i], fabsf(x[i]));", "f4"),
    ],
)
def test_a_false_claim_to_overwrite_is_found(body, dtype):
    loop, x = f"parfor(n, [&](int i) {{ {body} }});", np.array([-1, -2], dtype)
    with mobula.config.TempConfig(DEBUG=True):
        made(SET, loop, "x[n] -> y[n]")(x)
        op = made(SET, loop, "x[n] -> y[n]", overwrites="y")
        with raises("'y' is among `overwrites`, but the kernel leaves", mobula.KernelError):
            op(x)
    with raises("among `overwrites`", AssertionError):
        mobula.testing.check(op, x)


@pytest.mark.parametrize("is_debug", [False, True])
def test_with_no_threads_even_an_overwritten_output_is_zeros(is_debug):
    body = "for (int i = get_thread_num(); i < 99; i += get_num_threads()) y[i] = 7;"
    op = made(SET, body, "x[n] -> y[99]", overwrites=["y"])
    with mobula.config.TempConfig(DEBUG=is_debug):
        assert op(normal(1)).tolist() == [7] * 99
        assert op(normal(0)).tolist() == [0] * 99


class Sized(slide):
    def __init__(self, size):
        if size < 1:
            raise ValueError("The size must be positive.")
        super().__init__(k=size, stride=size)


class DoubledNorm(rms_norm):
    def forward(self, x, w):
        super().forward(x, w)
        self.y[:] = self.y * 2

    def backward(self, dy):
        return super().backward(dy * 2)


class Mirrored(slide):
    def forward(self, x):
        return super().forward(x) - super().forward(-x)

    def backward(self, dy):
        return super().backward(dy) * 2


class Straight(slide):
    def backward(self, dy):
        return 5


DERIVED = [*map(mobula.op.register, (Sized, DoubledNorm, Mirrored, Straight))]


def test_a_derived_class_translates_arguments_or_replaces_methods(framework):
    sized, doubled, mirrored, straight = DERIVED
    x, w = normal(2, 4), normal(4)
    for op, parameters, expected, slopes in [
        (sized, {"size": 2}, slide_formula(x, 2, 2), [1, 1, 1, 1]),
        (mirrored, {}, 2 * slide_formula(x), [2, 4, 4, 2]),
        (straight, {}, slide_formula(x), [5, 5, 5, 5]),
    ]:
        (y,), (dx,) = framework.differentiate(op, [x], **parameters)
        assert_allclose(y, expected, rtol=1e-5)
        assert dx.tolist() == [slopes] * 2
    (y,), (_, dw) = framework.differentiate(doubled, [x, w])
    assert_allclose(y, 2 * rms_norm_formula(x, w), rtol=1e-5)
    assert_allclose(dw, 2 * rms_norm_formula(x, 1).sum(0), rtol=1e-5)


def test_a_class_that_only_checks_shapes_keeps_what_is_known_of_the_kernels():
    base = made(
        "int n, const T* x, const T* b = nullptr, const T* w = nullptr, T* y = nullptr",
        "*y = *x * *w + sizeof(A);",
        "b[n], x[n], w[n] -> y[n]",
        "typename T, typename A = int16_t",
        backward="""template <typename T, typename A = double>
            MOBULA_KERNEL b_kernel(int n, const T* d_y, T* d_x) { *d_x = sizeof(A); }""",
    )

    class Checked(base):
        def infer_shape(self, in_shape):
            return super().infer_shape(in_shape)

    y, pullback = mobula.vjp(mobula.op.register(Checked), None, np.ones(1), np.ones(1))
    assert (y, *pullback(1)) == (3, None, 2, None)


def test_a_derived_class_must_call_the_constructor():
    forgetful = mobula.op.register(type("Forgetful", Sized.__bases__, {"__init__": lambda _: None}))
    with raises("Forgetful.__init__ must call super().__init__()"):
        forgetful(normal(3))


def test_pickles_open_here_as_the_same_operator_and_elsewhere_as_an_equal_one(python, write):
    assert all(pickle.loads(pickle.dumps(op)) is op for op in (rms_norm, histogram, *DERIVED))
    write("ops", pickle.dumps([slide, slide[np.ndarray](k=3)]))
    code = """
        import pickle, mobula, numpy as np
        slide, instance = pickle.load(open("ops", "rb"))
        print(slide(np.ones(3)), instance(np.ones(4)), instance.backward())
        print(hasattr(mobula.op, "slide"), pickle.loads(pickle.dumps(slide)) is slide)
    """
    assert python(code).splitlines() == ["[2. 2.] [3. 3.] [1. 2. 2. 1.]", "False True"]


def test_the_stored_pickle_of_format_3_opens():
    """Never regenerate the fixture: it stands for what users have saved."""
    stored = pickle.loads((Path(__file__).parent / "fixtures/format-3.pickle").read_bytes())
    x, w = normal(2, 4), normal(4)
    y, pullback = mobula.vjp(stored["with backward"], x, w)
    assert_allclose(y, rms_norm_formula(x, w), rtol=1e-5)
    assert_allclose(pullback(1)[1], rms_norm_formula(x, 1).sum(0), rtol=1e-5)
    assert stored["from text"](np.float32([1, 2])).tolist() == [3, 6]
    p = np.ones(1)
    assert stored["in place"](p, np.ones(1), np.zeros(1))[0] is p
    assert p == 0.5


@pytest.mark.needs("torch")
class TestTorch:
    def test_a_module_learns_and_an_input_that_backward_does_not_read_may_change(self):
        import torch

        weight = torch.nn.Parameter(torch.ones(4))
        x = torch.tensor(normal(2, 4), requires_grad=True)
        hidden = x * 1
        y = slide(hidden)
        hidden.zero_(), y.mul_(2)
        (rms_norm.as_module(w=weight, eps=1)(x.detach()).sum() + y.sum()).backward()
        assert_allclose(weight.grad, rms_norm_formula(to_numpy(x), 1, eps=1).sum(0), rtol=1e-5)
        assert x.grad.tolist() == [[2, 4, 4, 2]] * 2

    def test_outputs_start_as_zeros_when_selective_checkpointing_repeats_forward(self):
        import torch
        from torch.utils import checkpoint

        def contexts():
            policy = lambda *_, **__: checkpoint.CheckpointPolicy.MUST_SAVE  # noqa: E731
            return checkpoint.create_selective_checkpoint_contexts(policy)

        x = torch.ones(3, requires_grad=True)
        function = lambda x: (slide(x) ** 2).sum()  # noqa: E731
        checkpoint.checkpoint(function, x, use_reentrant=False, context_fn=contexts).backward()
        assert x.grad.tolist() == [4, 8, 4]

    def test_autocast_follows_takes_16_bit(self):
        import torch

        narrow = mobula.from_kernel(
            kernels.top, "x[n, c] -> value[n], index[n]", takes_16_bit=True, publish=False
        )
        with torch.autocast("cpu", torch.bfloat16):
            assert narrow(torch.ones(1, 2))[0].dtype is torch.bfloat16
            assert top(torch.ones(1, 2).bfloat16())[0].dtype is torch.float32

    def test_an_exported_program_keeps_min_and_max_of_dynamic_lengths_open(self):
        import torch

        op = made(
            "int m, const T* x, T* y",
            "parfor(m, [&](int i) { y[i] = x[i]; });",
            "x[n] -> y[max(8, n)] where m = min(n, 5)",
        )
        shapes = {"inputs": ({0: torch.export.Dim("n", max=99)},)}
        model = torch.export.export(
            op.as_module(), (torch.ones(4),), dynamic_shapes=shapes
        ).module()
        assert model(torch.ones(3)).tolist() == [1] * 3 + [0] * 5
        assert model(torch.ones(9)).tolist() == [1] * 5 + [0] * 4

    def test_a_compiled_length_parameter_stays_dynamic_and_a_wrong_shape_is_named(self):
        import torch

        count = torch.compile(lambda x, bins: histogram(x, bins=bins), dynamic=True, fullgraph=True)
        x = torch.tensor([0, 2, 2, 1, 0, 0, 0], dtype=torch.int32)
        assert count(x, 3).tolist() == [4, 1, 2]
        with torch.compiler.set_stance("fail_on_recompile"):
            assert count(x[:5], 4).tolist() == [2, 1, 2, 0]
        with pytest.raises(Exception, match="'w' has length 7 on axis 0, but c is 8"):
            torch.compile(rms_norm, fullgraph=True)(torch.ones(2, 8), torch.ones(7))


@pytest.mark.needs("mxnet")
def test_mxnet_infers_a_weights_shape_and_runs_a_hybridized_block():
    mx = mobula.glue.import_mxnet()
    symbol = rms_norm(mx.sym.var("x"), mx.sym.var("w"))
    assert symbol.infer_shape(x=(2, 3, 5))[:2] == ([(2, 3, 5), (5,)], [(2, 3, 5)])
    block = slide.as_block(k=3)
    block.hybridize()
    assert block(mx.nd.ones((2, 4))).asnumpy().tolist() == [[3, 3]] * 2


@pytest.mark.needs("jax")
def test_jax_maps_it_over_a_batch():
    import jax

    x, w = normal(3, 2, 4), normal(4)
    y = jax.jit(jax.vmap(rms_norm, (1, None)))(x, w)
    assert_allclose(y, rms_norm_formula(x.swapaxes(0, 1), w), rtol=1e-5)
