"""Each of testing.check's checks, against an operator that is broken in just that way."""

import re

import numpy as np
import pytest
from derivations import readings
from operators import Affine, Mul, SumAndDifference, operator

import mobula
from mobula.testing import check
from mobula_ops._compiler import pipeline

K = mobula.load_source("""
MOBULA_KERNEL copy_kernel(int n, int how, const double* x, double* y) {
  if (how == 0) parfor(n + 1, [&](int i) { y[i] = x[i]; });
  if (how == 1) parfor(n - 1, [&](int i) { y[i] = x[i]; });
  if (how == 2) parfor(n, [&](int i) { y[i] = i == 0 ? x[0] : y[i - 1] + x[i]; });
  if (how == 3) parfor(n, [&](int i) { y[i] = x[i] + (get_num_threads() == 3 && i == 4); });
  if (how == 4) parfor(n, [&](int i) { y[i] = std::fmax(y[i], x[i]); });
}
MOBULA_KERNEL total_kernel(int n, const double* x, double* y) {
  parfor(n, [&](int i) { atomic_add(x[i], y); });
}
""")
X = np.random.default_rng(0).uniform(0.5, 2, (2, 3))


def doubling(backward=None, **members):
    return operator(lambda self, x: 2 * x, backward or (lambda self, dy: 2 * dy), **members)


def failures(op, *inputs, **options):
    with pytest.raises(AssertionError) as caught:
        check(op, *inputs, **options)
    return dict(re.findall(r"^  (.*?): (.*)$", str(caught.value), re.M))


@pytest.mark.needs("torch", "mxnet")
def test_a_right_operator_passes_and_the_table_says_what_ran():
    report = check(
        Mul, X.astype(np.float32), b=X.astype(np.float32) - 1, reference=lambda a, b: a * b
    )
    passed = {row.name for row in report.rows if row.outcome == "passed"}
    assert passed >= {"reference", "gradient of 'b'", "bfloat16", "PyTorch on cpu", "MXNet on cpu"}
    assert re.search(r"thread count +passed +identical on 1, 2, 3, 7", str(report))
    assert re.search(r"gradient of 'a' +passed +6 of 6 elements, in float64", str(report))


def test_a_reference_that_rounding_would_swallow_does_not_count_as_passed():
    tiny = operator(lambda self, x: 1e-8 * x)
    assert (
        check(tiny, np.float32(X), reference=lambda x: -9e-8 * x)["reference"].outcome == "skipped"
    )
    assert "reference" in failures(tiny, X, reference=lambda x: -9e-8 * x)


def test_parameters_optional_inputs_and_integer_outputs_pass():
    check(Affine, X, None, X, scale=3.0, reference=lambda x, _, bias, scale: x * scale + bias)
    check(Affine, X, scale=3.0, reference=lambda x: x * 3)
    check(SumAndDifference, X, X[::-1], reference=lambda a, b: (a + b, [6], a - b))


@pytest.mark.parametrize("x", [np.array(2.0), np.ones((0, 3)), np.array([1, np.nan, -np.inf])])
def test_scalar_empty_and_non_finite_samples_pass(x):
    assert check(doubling(), x, reference=lambda x: x + x)["reference"].outcome == "passed"


def test_what_cannot_run_is_skipped_with_a_reason():
    def forward(self, x):
        self.y[:] = 0
        K.total(6, x, self.y)

    report = check(operator(forward), X)
    assert report["reference"][1:] == ("skipped", "none was given")
    assert report["accumulation"][1:] == ("skipped", "the operator gives no gradient")
    assert report["float32"].outcome == "skipped"
    assert "needs float64" in report["float32"].note
    assert check(doubling(), np.arange(3))["float16"].outcome == "skipped"


def test_a_wrong_value_is_caught_with_its_index():
    wrong = np.where(np.arange(6).reshape(2, 3) == 5, 1.001, 1)
    found = failures(doubling(), X, reference=lambda x: 2 * x * wrong)
    assert list(found) == ["reference"]
    assert re.match(r"output 0 is .* at index \(1, 2\), but the reference", found["reference"])
    assert "shape (2, 3)" in failures(doubling(), X, reference=np.ravel)["reference"]
    assert "nan" in failures(doubling(), X, reference=lambda x: x * np.nan)["reference"]


def test_one_wrong_element_of_a_large_gradient_is_found():
    def backward(self, dy):
        self.dx[:] = 2 * dy
        self.dx[77, 13] = 2.05 * dy[77, 13]

    found = failures(doubling(backward), np.random.default_rng(0).normal(size=(100, 50)))
    assert list(found) == ["gradient of 'x'"]
    assert "at index (77, 13), but central differences" in found["gradient of 'x'"]


def test_a_forgotten_gradient_fails_unless_it_is_declared():
    def backward(self, dy):
        return dy * self.X[1]

    def strict(self, dy):
        assert self.req[1] == "null"
        return dy * self.X[1]

    with pytest.raises(mobula.OperatorError, match="no gradient for 'w'"):
        check(operator(lambda self, x, w: x * w, backward), X, X)
    found = failures(operator(lambda self, x, w: x * w, lambda *a: (backward(*a), 0)), X, X)
    assert "unchecked_gradients" in found["gradient of 'w'"]
    for method in (backward, strict):
        op = operator(lambda self, x, w: x * w, method, unchecked_gradients=("w",))
        assert check(op, X, X)["gradient of 'w'"].outcome == "skipped"


@pytest.mark.parametrize(
    ("how", "name", "words"),
    [
        (0, "debug mode", "index 6 is out of bounds for 'x'"),
        (1, "debug mode", r"unwritten by copy\(\).* index \(1, 2\)"),
        (2, "debug mode", "a race on parameter 'y'"),
        (3, "thread count", r"on 3 threads, output 0 .* index \(1, 1\), but one thread"),
        (4, "fully written", r"output 0 .* index \(0, 0\), but a run whose new arrays hold zeros"),
    ],
)
def test_a_broken_kernel_is_caught(how, name, words):
    found = failures(operator(lambda self, x: K.copy(6, how, x, self.y), overwrites=True), X)
    assert re.search(words, found[name])


def test_a_wrong_translation_of_a_kernel_is_caught(monkeypatch):
    print_forward = pipeline.print_forward
    monkeypatch.setattr(
        pipeline, "print_forward", lambda *x: print_forward(*x).replace("7.0", "8.0")
    )
    kernel = mobula.load_source(
        "MOBULA_KERNEL fill_kernel(int n, double* y) { parfor(n, [&](int i) { y[i] = 7; }); }"
    ).fill
    with readings():
        found = failures(operator(lambda self, x: kernel(x.size, self.y)), X)
    assert re.search(
        r"is 8.* own text gives 7.* a fault in the toolkit", found["source as written"]
    )


def test_a_random_operator_is_told_apart_from_an_unwritten_one():
    op = operator(lambda self, x: np.random.default_rng().random(x.shape))
    assert "a run just like it" in failures(op, X)["fully written"]


@pytest.mark.parametrize(
    ("victim", "words"),
    [
        ("forward", r"forward changes input 'x' at index \(1, 0\)"),
        ("x", r"backward changes input 'x' at index \(1, 0\)"),
        ("dy", r"backward changes the gradient of output 0 at index \(1, 0\)"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*that is a copy")
def test_a_changed_input_is_caught(victim, words):
    def forward(self, x):
        self.y[:] = 2 * x
        if victim == "forward":
            x[1, 0] = 0

    def backward(self, dy):
        self.dx[:] = 2 * dy
        if victim != "forward":
            getattr(self, victim)[1, 0] = 0

    x = X.copy()
    assert re.search(words, failures(operator(forward, backward), x)["inputs unchanged"])
    assert (x == X).all()


def test_a_backward_that_spends_what_a_closure_holds_fails_accumulation():
    def forward(self, x):
        self.next_factor = [1, 2].pop
        return 2 * x

    found = failures(operator(forward, lambda self, dy: dy * self.next_factor()), X)
    assert "the gradient of 'x'" in found["accumulation"]


def test_a_gradient_that_needs_another_to_be_wanted_is_caught():
    def backward(self, dy):
        return [dy, dy] if self.req[0] != "null" else None

    found = failures(operator(lambda self, a, b: a + b, backward), X, X)
    assert re.match("the gradient of 'b' is 0 .* not this alone", found["accumulation"])


def test_an_operator_that_reads_memory_in_order_fails_on_strided_inputs():
    def forward(self, x):
        return x.ravel("K").reshape(x.shape) if self.F is np else x

    assert list(failures(operator(forward), X)) == ["strided inputs"]


def test_a_dtype_that_goes_wrong_is_named():
    found = failures(operator(lambda self, x: x * 250 * 250 / 250 / 250), X)
    assert re.match("output 0 is inf at index .* float32", found["float16"])


@pytest.mark.needs("torch", "mxnet")
@pytest.mark.parametrize(("module", "name"), [("torch", "PyTorch"), ("mxnet.ndarray", "MXNet")])
def test_a_framework_that_disagrees_or_raises_is_named(module, name):
    op = doubling(lambda self, dy: dy * (3 if self.F.__name__ == module else 2))
    assert re.match("the gradient of 'x' .* but NumPy", failures(op, X)[f"{name} on cpu"])
    op = operator(lambda self, x: self.F.absent if self.F.__name__ == module else x)
    assert failures(op, X)[f"{name} on cpu"].startswith("raises AttributeError")


def test_a_device_that_disagrees_is_named(emulator):
    op = operator(lambda self, x: x + (self.device.kind == "cuda"))
    assert list(failures(op, X)) == ["CuPy on cuda:0"]


def test_wrong_arguments_are_errors_and_not_failures():
    with pytest.raises(TypeError, match="takes an operator"):
        check(np.exp, X)
    with pytest.raises(TypeError, match="input 'x' must be a NumPy array"):
        check(doubling(), [1.0])
    with pytest.raises(TypeError, match="'reference' must be a function"):
        check(doubling(), X, reference=X)
    with pytest.raises(TypeError, match="no parameters"):
        check(doubling(), X, factor=2)


@pytest.mark.parametrize(("size", "wrong"), [(4100, 4), (100_000, 1000), (20_000, 1)])
def test_a_few_wrong_gradients_of_a_float32_only_operator_are_found(size, wrong):
    def backward(self, dy):
        self.dx = 2 * dy
        self.dx[-wrong:] = 0

    op = doubling(backward, infer_type=lambda self, types: (["f4"], ["f4"]))
    x = np.random.default_rng(1).normal(size=size).astype(np.float32)
    assert list(failures(op, x)) == ["gradient of 'x'"]


def test_small_inputs_pass_and_what_a_large_output_hides_is_not_counted():
    log = operator(lambda self, x: self.F.log(x), lambda self, dy: dy / self.x)
    exp = operator(lambda self, x: self.F.exp(x), lambda self, dy: dy * self.y)
    assert check(log, np.array([3e-5, 0.5]))["gradient of 'x'"].note.startswith("2 of 2")
    assert check(exp, np.array([-1.0, 40]))["gradient of 'x'"].note.startswith("1 of 2")
