"""Operators and kernels with Python's own tools: workers, type checkers and editors."""

import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from native_operators import MIXED, SIGNATURE, Mixed, declared_rows, samples

import mobula


@pytest.mark.needs("joblib")
def test_a_scripts_operators_reach_workers_but_a_plain_pickle_holds_no_code(python):
    code = """
        import pickle, joblib, mobula, numpy as np
        from native_operators import MIXED, SIGNATURE, formula

        @mobula.op.register
        class Shift:
            def __init__(self, by=1):
                self.by = by
            def infer_shape(self, in_shape):
                return in_shape, [in_shape[0]]
            def forward(self, x, w):
                return x + 1234.5 if self.by == 1 else Shift(x, w) * self.by

        @mobula.op.register(by=2)
        class Twice(Shift):
            pass

        @mobula.op.register
        class FromKernel(mobula.from_kernel(MIXED, SIGNATURE)):
            def forward(self, x, w):
                return super().forward(x, w) + 1

        def local():
            return mobula.op.register(type("FromFormula", (formula.op,), {}))

        x, operators = np.arange(3.0), [Shift, Twice, FromKernel, local()]
        expected = [op(x, x) for op in operators]
        work = joblib.delayed(lambda op: (op(x, x), op))
        found = joblib.Parallel(n_jobs=2, timeout=200)(map(work, operators))
        np.testing.assert_array_equal([y for y, _ in found], expected)
        assert [op for _, op in found] == operators
        stored = pickle.dumps(operators)
        print(pickle.loads(stored) == operators, b"forward" in stored, b"_by_value" in stored)
    """
    assert python(code) == "True False False"


@pytest.mark.needs("cloudpickle", "torch")
def test_a_class_that_has_just_arrived_compiles_whole(python, write):
    import cloudpickle

    @mobula.op.register
    class Twice:
        def infer_shape(self, in_shape):
            return in_shape, in_shape

        def forward(self, x):
            return 2 * x

    write("sent", cloudpickle.dumps(Twice))
    code = """
        import pickle, torch
        op = pickle.load(open("sent", "rb"))
        print(torch.compile(lambda x: op(x), backend="eager", fullgraph=True)(torch.ones(())))
    """
    assert python(code) == "tensor(2.)"


def test_the_stored_pickle_of_format_4_opens():
    cube = pickle.loads((Path(__file__).parent / "fixtures/format-4.pickle").read_bytes())
    assert cube(np.float32([2])) == 8
    assert (cube._record.keeps_layout, cube._record.follows_autocast) == (True, False)


@pytest.mark.needs("torch")
def test_a_formula_from_a_pickle_of_format_2_still_gives_contiguous_results():
    import torch

    swish = pickle.loads((Path(__file__).parent / "fixtures/format-2.pickle").read_bytes())
    for op in (swish, pickle.loads(pickle.dumps(swish))):
        assert op(torch.zeros(2, 3).T, 1).is_contiguous()


@pytest.mark.needs("mypy")
def test_mypy_accepts_a_correct_operator_and_its_calls(python, write, tmp_path):
    program = """
        from typing import Any
        import mobula

        @mobula.op.register
        class Copy(mobula.OperatorBase):
            batched_inputs = ("a",)
            def forward(self, a: Any) -> None:
                self.y[:] = a
            def backward(self, dy: Any) -> None:
                self.assign(self.dX[0], self.req[0], dy)

        @mobula.op.register
        class Scale(Copy):
            def __init__(self, k: float) -> None:
                self.k = self.dZ

        Copy([1]) + mobula.op.Scale([1], k=2), Scale.as_module(k=2)
        Scale([1], k=2) + 1
    """
    write("program.py", program)
    write("mypy.ini", "[mypy]\nplugins = mobula_ops.mypy_plugin\nfollow_imports = silent\n")
    code = "from mypy.api import run; print(run(['--no-error-summary', 'program.py'])[0])"
    (error,) = python(code, env={"MYPYPATH": ROOT}).splitlines()
    assert '"Scale" has no attribute "dZ"' in error


@pytest.mark.needs("clang++")
def test_a_new_folders_flags_let_clang_read_a_kernel_by_itself(command, write, tmp_path):
    command("new", "Fresh")
    flags = (tmp_path / "Fresh/compile_flags.txt").read_text().splitlines()
    assert flags == command("flags").splitlines()
    grouped = write("g.cpp", "MOBULA_KERNEL g(int n) { parfor_group(n, [](int, Group) {}); }")
    for source in (tmp_path / "Fresh/Fresh.cpp", grouped):
        subprocess.run(["clang++", "-fsyntax-only", *flags, source], check=True)


def test_a_flag_may_be_for_one_compiler(emulator):
    text = "MOBULA_KERNEL f_kernel(int n, const float* x, float* y) { *y = K * J * *x; }"
    op = mobula.from_kernel(text, "x[n] -> y[n]", flags=["cpu:-DK=2", "cuda:-DK=3", "-DJ=5"])
    x = np.ones(1, "f4")
    assert [*map(float, (op(x)[0], mobula.vjp(op, x)[1](1)[0][0]))] == [10, 10]
    y, pullback = mobula.vjp(op, emulator.asarray(x))
    assert (y.get(), pullback(1)[0].get()) == (15, 15)
    for flag, words in (("cpu:-ffast-math", "fast math"), ("cuda:-I.", "same folders")):
        with pytest.raises(ValueError, match=words):
            mobula.load_source(text, flags=[flag])


@pytest.mark.needs("nvcc")
def test_nvcc_does_not_get_the_cpus_flags():
    text = "MOBULA_KERNEL f_kernel(int n, float* y) { *y = 1; }"
    flags = ["cpu:-fno-such-flag", "cuda:--maxrregcount=32"]
    kernel = mobula.load_source(text, flags=flags).f
    kernel.build("cuda", arch="sm_90")
    with pytest.raises(mobula.CompileError, match="no-such-flag"):
        kernel.build("cpu")


def test_check_tests_the_claim_of_independent_rows():
    x, w = (array.astype("f8") for array in samples())
    op = mobula.from_kernel(MIXED, SIGNATURE, batched_inputs=("x",), publish=False)
    for right in (op, declared_rows):
        assert mobula.testing.check(right, x, w)["independent rows"].outcome == "passed"

    class Centred(Mixed):
        batched_inputs = ("x",)

        def forward(self, x, w):
            return super().forward(x, w) + len(x)

    with pytest.raises(AssertionError, match="batched_inputs"):
        mobula.testing.check(mobula.op.register(Centred), x, w)
