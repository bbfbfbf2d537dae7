"""IPython's magic, and what help, inspect and completion show."""

import inspect
import pydoc

import pytest
from operators import Affine, operator

import mobula


@pytest.mark.needs("IPython")
def test_cells_define_and_replace_kernels_in_real_ipython(python, tmp_path):
    script = r"""
        from IPython.core.completer import provisionalcompleter
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        shell.showtraceback = lambda *args, **kwargs: None

        def run(cell):
            error = shell.run_cell(cell).error_in_exec
            if error:
                words = ("<string>:3", "--elementwise")
                print(type(error).__name__, *(word in str(error) for word in words))

        run("%load_ext mobula_ops")
        run("import mobula, numpy as np")
        for factor in (2, 3):
            run(f"%%mobula -DK={factor}\nMOBULA_FUNC int times(int value) {{ return K * value; }}")
            run("print(times(5), mobula.func.times(5))")
        run("%%mobula\nMOBULA_FUNC int times(int value) { return 4 * value; }")
        run("print(times(5))")
        run("%%mobula --elementwise\ntemplate <typename T> T cube(T x) { return x * x * x; }")
        run("print(mobula.vjp(cube, np.array([2.0]))[1](1)[0])")
        last = "MOBULA_KERNEL last_kernel(int n, const double* x, double* y) { *y = x[n - 1]; }"
        run(f"%%mobula --signature 'x[n] -> y[]' -O1\n{last}")
        run("print(last(np.arange(4.0)))")
        run("%%mobula\n\nMOBULA_FUNC int bad(int** x) { return 0; }")
        run("%%mobula\nint plain() { return 0; }")
        shell.Completer.use_jedi = False
        with provisionalcompleter():
            for text in ("mobula.op.Softm", "mobula.func.tim", "times(valu", "cube.as_mod"):
                found = shell.Completer.completions(text, len(text))
                print(*(completion.text.rpartition(".")[2] for completion in found))
    """
    assert python(script, env={"IPYTHONDIR": tmp_path}).splitlines() == [
        *("10 10", "15 15", "20", "[12.]", "3.0", "SourceError True False"),
        *("ArgumentValueError False True", "Softmax", "times", "value=", "as_module"),
    ]


def test_a_kernel_shows_its_declaration():
    kernels = mobula.load_source("""
        template <typename T, int K = 2>
        MOBULA_KERNEL f_kernel(int n, const T* x, float eps = 1e-5f) {}
        MOBULA_FUNC double g(int, float lambda, bool on) { return 0; }""")
    expected = "(n: int, x: const T*, eps: float = 1e-5f, *, T=<deduced>, K=2) -> None"
    assert str(inspect.signature(kernels.f)) == expected
    assert str(inspect.signature(kernels.g)).endswith("lambda_: float, /, on: bool) -> double")
    for text in (pydoc.render_doc(kernels.f), repr(kernels.f)):
        assert "f(int n, const T* x, float eps = 1e-5f)" in text
    assert {"f", "g"} <= {*dir(kernels)}


def test_an_operator_shows_its_inputs_and_parameters():
    formula = mobula.elementwise("template <typename T> T f(T x, T k = 2) { return k * x; }")
    many = operator(lambda self, *xs: 0, __init__=lambda self, axis, k=1: None)
    optional = operator(lambda self, x, b=None: 0, __init__=lambda self, size: None)
    assert [str(inspect.signature(op)) for op in (Affine, formula, many, optional)] == [
        "(x, weight=None, bias=None, scale=1.0)",
        "(x, k=2)",
        "(*xs, axis, k=1)",
        "(x, b=None, *, size)",
    ]
    text = pydoc.render_doc(Affine)
    assert "Affine(x, weight=None" in text
    assert "where weight and bias are optional" in text
    assert {"forward", "as_module"} <= {*dir(Affine)}
    assert {"Conv2D", "NMS", "load"} <= {*dir(mobula.op)}
