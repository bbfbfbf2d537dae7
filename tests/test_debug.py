"""Debug mode finds the faults of opaque kernels, and races that the compiler cannot rule out."""

import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT
from gpu_sources import TOGETHER
from numpy.testing import assert_allclose, assert_array_equal
from operators import operator

import mobula
from mobula import KernelError

K = mobula.load_source("""
#define OPAQUE asm("")
MOBULA_KERNEL shift_kernel(int n, const float* x, int from, int to, float* y) {
  OPAQUE;
  parfor(n, [&](int i) { y[i + to] = x[i + from]; });
  __syncthreads();
}
MOBULA_FUNC void bulk(int how, int n, const float* x, float* y) {
  if (how == 0) memcpy(y, x, n * sizeof(float));
  if (how == 1) std::copy(x, x + n, y);
  if (how == 2) memset(y, 0, n * sizeof(float));
  if (how == 3) const_cast<float*>(x)[1] = 5;
}
MOBULA_KERNEL share_kernel(int most, int how, int n, const float* x, float* y) {
  OPAQUE;
  if (how == 0) parfor(n, [&](int i) { y[i / 2] += x[i]; });
  if (how == 1) parfor(n, [&](int i) { y[3] = x[i]; });
  if (how == 2) parfor(n - 1, [&](int i) { y[i + 1] = y[i] + x[i]; });
  if (how == 3) parfor(n - 1, [&](int i) { y[i] = y[i + 1]; });
  if (how == 4 || how == 14) {
    parfor(n, [&](int i) { y[i] = x[i]; });
    if (how == 14) __syncthreads();
    parfor(n, [&](int i) { y[n + i] = y[n - 1 - i]; });
  }
  if (how == 5) parfor(n, [&](int i) { i == 0 ? void(y[0] = 0) : void(atomic_add(x[i], y)); });
  if (how == 10) parfor(n, [&](int i) { atomic_add(x[i], y + i % 2); });
  if (how == 11) parfor(n, [&](int i) { if (x[i] > 2) y[0] = 1; });
  if (how == 12) parfor(n, [&](int i) { y[get_thread_num()] += x[i]; });
  if (how == 13) parfor(n, [&](int i) { parfor(3, [&](int) { y[i] += x[i]; }); });
  if (how == 15) {
    parfor(n, [&](int i) { y[i] = x[i]; });
    parfor(n, [&](int i) { y[i] *= 2; });
  }
}
MOBULA_KERNEL follow_kernel(int n, const int* next, float* y) {
  parfor(n, [&](int i) { y[i] = y[next[i]] + 1; });
}
MOBULA_KERNEL repaired_kernel(int n, const int* k, const int* places, float* sums, float* y) {
  float total = 0;
  parfor(n, [&](int i) { sums[k[i]] += 1, total += 1; });
  parfor(n, [&](int i) { y[places[i]] = sums[k[i]] / total; });
  parfor(n, [&](int i) { y[n + i] = y[places[i]]; });
}
MOBULA_KERNEL add_kernel(int n, const float* x, float* y) {
  parfor(n, [&](int i) { y[i] += x[i]; });
}
""")
X = np.arange(8, dtype=np.float32)


@pytest.fixture(autouse=True)
def debug_mode():
    with mobula.config.TempConfig(DEBUG=True):
        yield


@pytest.fixture
def framework(framework):
    with mobula.config.TempConfig(DEBUG=True):
        yield framework


@pytest.fixture(params=["g++", pytest.param("clang++", marks=pytest.mark.needs("clang++"))])
def compiler(request):
    with mobula.config.TempConfig(CXX=request.param):
        yield


@pytest.mark.parametrize(
    ("n", "source", "target", "words"),
    [
        (8, 1, 0, "iteration 7 reads element 8 of parameter 'x', which has 8 elements"),
        (8, -1, 0, "iteration 0 reads element -1 of parameter 'x'"),
        (8, 0, 1, "iteration 7 writes element 8 of parameter 'y'"),
        (8, 0, -1, "iteration 0 writes element -1 of parameter 'y'"),
        (1, 0, 1_000_000, "writes element 1000000 of parameter 'y'"),
        (9_000_000, 0, 0, r"reads element \d+ of parameter 'x'"),
    ],
)
def test_a_stray_access_is_stopped_before_it_lands(compiler, n, source, target, words):
    memory = np.full(24, 9, np.float32)
    with pytest.raises(KernelError, match=rf"shift\(\): .*{words}"):
        K.shift(n, X, source, target, memory[8:16])
    assert_array_equal(np.delete(memory, range(8, 16)), 9)
    K.shift(8, X, 0, 0, memory[8:16])
    assert_array_equal(memory[8:16], X)


def test_a_wrong_count_is_found_on_every_framework(framework):
    x = framework.array(X)
    with pytest.raises(KernelError, match=r"shift\(\): iteration 8 reads element 8 of parameter"):
        K.shift(9, x, 0, 0, framework.array(np.ones(9, np.float32)))


def test_running_into_a_neighbouring_argument_or_an_empty_array_is_found():
    memory = np.zeros(16, np.float32)
    with pytest.raises(KernelError, match="reads element 8 of parameter 'x'"):
        K.shift(8, memory[:8], 1, 0, memory[8:])
    with pytest.raises(KernelError, match="reads through a null pointer, as parameter 'x' is"):
        K.shift(1, memory[:0], 0, 0, memory)


@pytest.mark.parametrize("how", [0, 1, 2])
def test_the_standard_librarys_copies_are_watched(compiler, how):
    y = np.ones(7, np.float32)
    with pytest.raises(KernelError, match=r"bulk\(\): .* writes element 7 of parameter 'y'"):
        K.bulk(how, 8, X, y)
    K.bulk(how, 7, X, y)
    assert_array_equal(y, X[:7] * (how < 2))


def test_a_write_to_a_const_parameter_is_reported_and_not_kept():
    x = X.copy()
    with pytest.raises(
        KernelError, match=r"writes parameter 'x' at index \(1,\), but that is const"
    ):
        K.bulk(3, 0, x, X.copy())
    assert_array_equal(x, X)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("how", range(6))
def test_a_race_is_found_on_any_number_of_threads(compiler, how, threads):
    with (
        mobula.config.TempConfig(HOST_NUM_THREADS=threads),
        pytest.raises(
            KernelError, match=r"share\(\): a race on parameter 'y' at index \(\d,\): it"
        ),
    ):
        K.share(8, how, 8, X, np.zeros(16, np.float32))


def test_a_race_names_both_iterations():
    with mobula.config.TempConfig(HOST_NUM_THREADS=1), pytest.raises(KernelError) as caught:
        K.share(8, 0, 8, X, np.zeros((2, 2), np.float32))
    assert "at index (0, 0): iteration 1 reads it and iteration 0 writes it" in str(caught.value)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("most", "how", "total"),
    [(8, 10, 28), (8, 11, 1), (8, 12, 28), (8, 13, 84), (8, 14, 56), (8, 15, 56), (1, 2, 56)],
    ids=["atomic", "one value", "own place", "nested", "barrier", "same index", "one thread"],
)
def test_sharing_that_cannot_vary_is_not_reported(compiler, most, how, total, threads):
    y = np.zeros(16, np.float32)
    with mobula.config.TempConfig(HOST_NUM_THREADS=threads):
        K.share(most, how, 8, X, y)
    assert y.sum() == total


@pytest.mark.parametrize("threads", [1, 3])
def test_accesses_that_the_compiler_could_not_prove_apart_are_watched(threads):
    own, y = np.arange(8, dtype=np.int32), np.zeros(16, np.float32)
    with mobula.config.TempConfig(HOST_NUM_THREADS=threads):
        K.follow(8, own, y)
        with pytest.raises(KernelError, match=r"follow\(\): a race on parameter 'y'"):
            K.follow(8, own[::-1], y)
        K.repaired(8, own % 2, own, np.zeros(2, np.float32), y)
    assert_array_equal(y, 0.5)


def test_in_place_and_strided_calls_keep_their_meaning():
    y = np.arange(16, dtype=np.float32)
    K.add(8, y[::2], y[::2])
    assert_array_equal(y, np.arange(16) * np.tile([2, 1], 8))
    expected = y[:-1] + y[1:]
    K.add(15, y[1:], y[:-1])
    assert_array_equal(y[:-1], expected)


def test_reduce_and_a_sources_own_locks_are_not_races():
    x, out = np.random.default_rng(0).normal(size=(2, 9000)), np.zeros((2, 2))
    TOGETHER.rows(9000, x, np.empty(9000), out)
    assert_allclose(out, np.column_stack([x.max(1), 100 + x.sum(1)]))
    locked = mobula.load_source("""#include <mutex>
        MOBULA_KERNEL count_kernel(int n, int* y) {
          static std::mutex lock;
          parfor(n, [&](int i) { std::lock_guard<std::mutex> held(lock); y[i / 8] += 1; });
        }""")
    y = np.zeros(1, np.int32)
    with pytest.raises(KernelError, match="element 1 of parameter 'y'"):
        locked.count(9, y)
    locked.count(8, y)
    assert y[0] == 16


def test_an_output_that_a_kernel_leaves_unwritten_is_reported(framework):
    op = operator(lambda self, x: K.shift(mobula.size(x) - 2, x, 0, 0, self.y), overwrites=True)
    words = r"Sample: output 0 .* by shift\(\), whose parameter 'y' .* 2 of its 8 .* index \(1, 2\)"
    with pytest.raises(KernelError, match=words):
        op(framework.array(X.reshape(2, 4)))


def test_a_gradient_that_is_added_to_without_being_cleared_is_reported(framework):
    op = operator(lambda self, x: x, lambda self, dy: K.add(8, dy, self.dx), overwrites=True)
    with pytest.raises(Exception, match=r"gradient of 'x' is left partly unwritten by add\(\)"):
        framework.differentiate(op, [X])


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32", "bool", mobula.bfloat16])
def test_unwritten_elements_are_found_in_every_dtype_and_in_returned_scratch(dtype):
    def forward(self, x):
        y = mobula.empty(x.shape, like=x)
        y[1:] = x[1:]
        return y

    with pytest.raises(KernelError, match=r"1 of its 3 elements, the first at index \(0,\)"):
        operator(forward)(np.zeros(3, dtype))


def test_nan_and_any_integer_may_be_written():
    assert np.isnan(operator(lambda self, x: x * np.nan)(X)).all()
    every = np.arange(256, dtype=np.uint8)
    assert_array_equal(operator(lambda self, x: x)(every), every)


@pytest.mark.needs("torch")
def test_second_derivatives_and_transforms_work_in_debug_mode():
    import torch

    def backward(self, dy):
        self.dx[:] = 2 * self.x * dy

    square = operator(lambda self, x: x * x, backward)
    x = torch.tensor([3.0], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(square, [x])
    assert torch.func.grad(lambda x: square(x).sum())(x).item() == 6


@pytest.mark.needs("gdb")
def test_gdb_stops_at_a_fault_and_shows_the_users_line(write):
    source = write("mine.cpp", "MOBULA_FUNC void f(int n, float* y) {\n  y[n] = 1;  // Here.\n}\n")
    script = write(
        "run.py",
        f"""import sys; sys.path.insert(0, {str(ROOT)!r})
import mobula, numpy
mobula.config.DEBUG = True
mobula.load_file({str(source)!r}).f(1, numpy.zeros(1, "f"))""",
    )
    commands = ["set breakpoint pending on", "break mobula_fault", "run", "bt", "list mine.cpp:2"]
    options = [word for command in commands for word in ("-ex", command)]
    gdb = ["gdb", "-batch", "-nx", *options, "--args", sys.executable, script]
    printed = subprocess.run(gdb, capture_output=True, text=True).stdout
    assert f"{source}:2" in printed
    assert "// Here." in printed


def test_the_environment_turns_it_on_and_a_normal_build_has_no_hooks(python, tmp_path):
    script = """
        import mobula, numpy
        f = mobula.load_source("MOBULA_FUNC float f(const float* x) { return x[1]; }").f
        try:
            print(f(numpy.arange(2, dtype="f")[:1]))
        except mobula.KernelError as error:
            print(error)
    """
    assert python(script, env={"MOBULA_CACHE_DIR": tmp_path / "cache"}) == "1.0"
    (library,) = (tmp_path / "cache").rglob("*.so")
    assert b"tsan" not in library.read_bytes()
    assert "reads element 1 of parameter 'x'" in python(script, env={"MOBULA_DEBUG": "1"})


@pytest.mark.parametrize(
    "body", ["atomic_add(1, c), y[i] = *c;", "y[int(*c)] = i, atomic_add(1, c);"]
)
@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_a_plain_read_races_with_atomic_add(body, dtype):
    text = f"""template <typename T> MOBULA_KERNEL f_kernel(int n, T* c, T* y) {{
        asm(""); parfor(n, [&](int i) {{ {body} }}); }}"""
    with pytest.raises(KernelError, match="a race on parameter 'c'"):
        mobula.load_source(text).f(9, np.zeros(1, dtype), np.zeros(9, dtype))


@pytest.mark.parametrize("n", [2**25, 2**30, 2**62])
def test_a_count_that_is_far_too_large_is_met_at_the_arrays_end(n):
    far = mobula.load_source("""MOBULA_KERNEL far_kernel(int threads, int64_t n, double* y) {
      asm("");
      parfor(n, [&](int64_t i) { y[i] = 1; });
    }""").far
    with (
        mobula.config.TempConfig(DEBUG=True, HOST_NUM_THREADS=3),
        pytest.raises(KernelError, match="iteration 4 writes element 4 of parameter 'y'"),
    ):
        far(3, n, np.zeros(4))
