"""Derived gradients on each framework and device, their own derivatives, and the tools."""

import gc
import json
import weakref

import numpy as np
import pytest
from derived_cases import CASES, operator_for, samples
from numpy.testing import assert_allclose
from signature_operators import kernels, rms_norm_formula

import mobula

ON_GPU_TOO = HOSTED_TOO = True

norm = mobula.from_kernel(
    kernels.rms_norm,
    "x[*n, c], w[c], bias[c] -> y[*n, c], scale[*n]",
    name="derived_norm",
    hidden_outputs=1,
)
PRODUCT = """
template <typename T>
MOBULA_KERNEL product_kernel(int n, const T* a, const T* b, const T* c, T* y, int32_t* count) {
  parfor(n, [&](int i) { y[i] = a[i] * b[i] + c[i], count[i] = 1; });
}"""
product = mobula.from_kernel(PRODUCT, "a[n], b[n], c[n] -> y[n], count[n]", publish=False)


@pytest.mark.parametrize("shape", [(2, 3, 5), (0, 5)], ids=str)
def test_every_framework_gets_the_gradient(framework, shape):
    random = np.random.default_rng(0)
    x, w, dy = (random.normal(size=size).astype("f4") for size in (shape, 5, shape))
    _, (dx, dw, d_bias) = framework.differentiate(norm, [x, w, w], [dy])
    unit = rms_norm_formula(x, 1)
    along = np.mean(dy * w * unit, axis=-1, keepdims=True)
    scale = 1 / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + 0.25)
    assert_allclose(dx, scale * (dy * w - unit * along), rtol=1e-4, atol=1e-5)
    assert_allclose([dw, d_bias], np.reshape([dy * unit, dy], (2, -1, 5)).sum(1), atol=1e-5)


@pytest.mark.parametrize(
    "name", ["outputs that are read back", "gathers and atomics", "stores that repeat"]
)
def test_the_gpus_kernel_agrees_with_the_cpus(name, emulator):
    op, inputs = operator_for(CASES[name]), samples(n=40)
    found = mobula.vjp(op, *map(emulator.asarray, inputs))[1](1)
    for ours, expected in zip(found[:2], mobula.vjp(op, *inputs)[1](1), strict=False):
        assert_allclose(ours.get(), expected, rtol=1e-9, atol=1e-12)


def test_a_gpu_gets_the_gradient_of_its_own_branch(emulator):
    op = operator_for("\n#if USING_CUDA\ny(i, 0) = 2 * w[0];\n#else\ny(i, 0) = w[0];\n#endif\n")
    inputs = samples()
    assert mobula.vjp(op, *inputs)[1](1)[1][0] == 5
    assert mobula.vjp(op, *map(emulator.asarray, inputs))[1](1)[1].get()[0] == 10


@pytest.mark.needs("nvcc")
def test_nvcc_reads_a_source_and_builds_its_gradient(command, write):
    write(
        "Scan/Scan.cpp",
        """
        template <typename T>
        MOBULA_KERNEL scan_kernel(int n, int c, View<const T, 2> x, const T* w, View<T, 2> y) {
          parfor(n, [&](int i) {
            CHECK_GT(c, 0);
            for (int j = 1; j < c; ++j) y(i, j / 2) = acc_t<T>(y(i, j - 1)) * w[j] + x(i, j);
            while (y(i, 0) > 1) y(i, 0) = y(i, 0) * w[0];
        #if USING_CUDA
            y(i, 0) = math::exp(x(i, 0));
        #endif
          });
        }""",
    )
    write(
        "Scan/Scan.py",
        "import mobula\nmobula.from_kernel(mobula.func.scan, 'x[n, c], w[c] -> y[n, c]')",
    )
    text = command("build", "Scan", "--dtypes", "float16", "--cpu", "x86-64", "--cuda", "sm_90")
    assert "Built 2 cuda specialisations" in text


def test_a_bundle_has_one_general_kernel_and_needs_no_parser(command, python, write, tmp_path):
    signature = "a[n], b[n], c[n] -> y[n], count[n]"
    write("Product/Product.py", f"import mobula\nmobula.from_kernel({PRODUCT!r}, {signature!r})")
    command("build", "Product", "--dtypes", "float32", "--cpu", "x86-64")
    script = """
        import sys, numpy as np, mobula
        instance = mobula.op.load("Product").op.product[np.ndarray]()
        instance(*np.float32([[2], [3], [4]]))
        print(instance.backward(), instance.backward(req=["null", "write", "null"]))
        print("clang" in sys.modules)
    """
    bare = {"PATH": "", "CXX": None, "MOBULA_CACHE_DIR": tmp_path / "empty"}
    printed = python(script, env=bare).replace("array(", "").replace(", dtype=float32)", "")
    assert printed.splitlines() == ["[[3.], [2.], [1.]] [None, [2.], None]", "False"]
    records = json.loads((tmp_path / "Product/prebuilt/manifest.json").read_text())["libraries"]
    assert [[y["divides_work"] for y in x["facts"]] for x in records] == [[True], [True]]


def test_the_printed_kernel_can_be_passed_as_backward(command, write):
    source, signature = kernels._mobula_unit.source.text, norm._mobula_declared.definition.signature
    write("Norm/Norm.cpp", source)
    write(
        "Norm/Norm.py",
        f"import mobula\nmobula.from_kernel(mobula.func.rms_norm, {signature!r}, hidden_outputs=1)",
    )
    text = command("inspect", "Norm", "--backward", "--dtypes", "float64")
    assert "d_s" in text
    assert "fail_check" not in text
    copied = mobula.from_kernel(
        kernels.rms_norm, signature, backward=text, hidden_outputs=1, publish=False
    )
    x, w, _, bias = samples()
    found, expected = (mobula.vjp(op, x, w, bias)[1](x) for op in (copied, norm))
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-12)


@pytest.mark.needs("torch")
class TestTorch:
    @pytest.fixture(autouse=True)
    def torch(self):
        import torch

        with mobula.config.TempConfig(USING_OPTIMIZATION=False):
            yield torch

    @pytest.mark.parametrize("name", CASES)
    def test_forward_mode_and_second_derivatives_pass_torchs_checks(self, torch, name):
        op = operator_for(CASES[name])
        x, w, index, _ = map(torch.tensor, samples(n=3))
        inputs = x.requires_grad_(), w.requires_grad_()

        def function(x, w):
            return op(x, w, index)

        assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
        # A sum that is read back keeps its atomic_add, whose order varies.
        assert torch.autograd.gradgradcheck(
            function, inputs, check_fwd_over_rev=True, fast_mode=True, nondet_tol=1e-12
        )

    def test_the_hessian_is_forward_mode_over_reverse_mode(self, torch):
        hessian = torch.func.hessian(lambda x: product(x, x, x)[0].sum())(torch.ones(2).double())
        assert hessian.tolist() == [[2, 0], [0, 2]]

    def test_an_unused_output_does_not_disturb_a_third_derivative(self, torch):
        text = """MOBULA_KERNEL f_kernel(int n, const double* a, double* y, double* z) {
          parfor(n, [&](int i) { y[i] = a[i] * a[i], z[i] = y[i] * a[i]; });
        }"""
        a = torch.ones(1, dtype=torch.float64, requires_grad=True)
        result = mobula.from_kernel(text, "a[n] -> y[n], z[n]", publish=False)(a)[1].square()
        for expected in (6, 30, 120):
            (result,) = torch.autograd.grad(result.sum(), a, create_graph=True)
            assert result == expected

    def test_transforms_compose_to_the_third_order(self, torch):
        def ours(x):
            return product(x, x, x)[0].sin().sum() + product(x, product(x, x, x)[0], x)[0].sum()

        def theirs(x):
            return (x * x + x).sin().sum() + (x * (x * x + x) + x).sum()

        x, f = torch.tensor([0.3, -0.7], dtype=torch.float64), torch.func
        for transform in (
            f.hessian,
            lambda g: f.jacrev(f.jacfwd(g)),
            lambda g: f.jacrev(f.hessian(g)),
        ):
            torch.testing.assert_close(transform(ours)(x), transform(theirs)(x))

    @pytest.mark.parametrize("mode", ["eager", "strided", "compiled"])
    def test_only_the_inputs_that_backward_reads_are_kept(self, torch, mode):
        def function(a, b):
            left, last = a * 2, a * 3
            y = product(left, b, last)[0]
            references.extend(map(weakref.ref, [left, last] if mode != "compiled" else []))
            last += 1
            return y

        a, b, references = torch.ones(2, requires_grad=True), torch.full((2,), 5.0), []
        b = b[:1].expand(2) if mode == "strided" else b
        run = torch.compile(function, backend="aot_eager") if mode == "compiled" else function
        y = run(a, b)
        gc.collect()
        assert [reference() for reference in references] == [None] * len(references)
        (gradient,) = torch.autograd.grad((y * y).sum(), a, create_graph=mode != "compiled")
        assert gradient.tolist() == [2 * 13 * 13] * 2
        if mode != "compiled":
            assert torch.autograd.grad(gradient.sum(), a)[0].tolist() == [2 * 13 * 13] * 2
