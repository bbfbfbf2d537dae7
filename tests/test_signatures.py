"""The text of a shape signature: how it is read, and how each mistake in it is reported."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mobula
from mobula_ops._front_ends.declared.parser import parse

kernels = mobula.load_source("""
template <typename T, int N>
MOBULA_KERNEL f_kernel(int n, View<const T, N> x, const T* w, T* y, const T* b = nullptr,
                       float eps = 1) {}
MOBULA_KERNEL note_kernel(int n, int64_t m, int64_t* y) { y[0] = m; }
""")

ATOMS = st.sampled_from(["a", "b", "min", "where"]) | st.integers(0, 20).map(str)
SPACES = st.sampled_from(["", " ", "  ", "\t"])


def compound(parts):
    symbols = st.sampled_from(["+", "-", "*", "//", "%"])
    calls = st.tuples(st.sampled_from(["min", "max"]), st.lists(parts, min_size=2, max_size=3))
    return (
        st.tuples(parts, SPACES, symbols, SPACES, parts).map("".join)
        | parts.map("({})".format)
        | parts.map("-{}".format)
        | calls.map(lambda call: f"{call[0]}({', '.join(call[1])})")
    )


LENGTHS = st.recursive(ATOMS, compound, max_leaves=10)
NUMBERS = st.integers(-50, 50)


def by_python(text, values):
    try:
        return eval(
            re.sub(r"min(?!\()", "least", text), {**values, "least": values["min"]} | {"min": min}
        )
    except ZeroDivisionError:
        return None


@given(LENGTHS, NUMBERS, NUMBERS)
@settings(max_examples=300)
def test_a_length_has_the_value_that_python_gives_it(text, a, b):
    values = {"a": a, "b": b, "min": 7, "where": -3}
    (length,) = parse(f"-> y[{text}]").outputs[0].axes
    for spelling in (length, parse(f"-> y[] where m = {length.text}").definitions[0].length):
        if (expected := by_python(text, values)) is None:
            with pytest.raises(ZeroDivisionError):
                spelling.value(values)
        else:
            assert spelling.value(values) == expected


@given(LENGTHS, NUMBERS)
@settings(max_examples=60)
def test_a_kernel_gets_a_length_or_the_call_says_what_is_wrong_with_it(text, a):
    op = mobula.from_kernel(kernels.note, f"-> y[1] where n = 1, m = {text}", publish=False)
    values = {"a": a, "b": 2, "min": 7, "where": -3}
    given_values = {name: x for name, x in values.items() if name in op.__signature__.parameters}
    expected = by_python(text, values)
    if expected is not None and expected >= 0:
        assert op[np.ndarray](**given_values)().tolist() == [expected]
    else:
        with pytest.raises(ValueError, match="by zero" if expected is None else "be negative"):
            op[np.ndarray](**given_values)()


WORDS = [*"xwybncN[][],,*/()=-03é²\n\0", "eps", "where", "min", "->", "//", "...", "**", "1x"]
GOOD = re.findall(r"\w+|->|\S", "x[*n, c], w[c], b[c] -> y[*n, m] where m = min(c, 3) * 2")


@st.composite
def damaged(draw):
    words = [*GOOD]
    for _ in range(draw(st.integers(1, 3))):
        k = draw(st.integers(0, len(words) - 1))
        words[k : k + draw(st.integers(0, 2))] = draw(st.lists(st.sampled_from(WORDS), max_size=2))
    return " ".join(words)


@given(damaged() | st.text(max_size=30))
@settings(max_examples=500)
def test_any_text_makes_an_operator_or_an_error_with_a_caret_inside_its_line(text):
    try:
        op = mobula.from_kernel(kernels.f, text, publish=False)
    except mobula.ArgumentValueError as error:
        if "rank" not in str(error).split("\n")[0]:
            line, caret = str(error).split("\n")[-2:]
            assert caret.strip() == "^"
            assert len(caret) <= len(line) + 1 or not line.strip()
    else:
        assert {"x", "w", "b"} <= op.__signature__.parameters.keys()


# In each text, ^ stands just before the place that the error must point to.
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("^", "needs an array's name here, but it ends"),
        ("x[n], w[n], b[n]^", "needs a comma or '->'"),
        ("x[n] ^w[n] -> y[n]", "needs a comma or '->'"),
        ("x^, w[n] -> y[n]", "the axes of 'x'"),
        ("x[n, ^] -> y[n]", "needs a length"),
        ("x[n ^/ 2] -> y[n]", "Use // to divide"),
        ("x[n] -> y[n ^** 2]", "no powers"),
        ("x[^..., c] -> y[n]", "such as *n"),
        ("x[n] -> y[1^.5]", "needs a comma or ']'"),
        ("x[*n, *^m] -> y[n]", "only one starred"),
        ("x[*^3] -> y[n]", "a name after the star"),
        ("x[n] -> y[^abs(n)]", "only functions are min and max"),
        ("x[n] -> y[^__import__('os')]", "only functions are min and max"),
        ("x[n] -> y[min(n^)]", "two or more"),
        ("x[n] -> y[^99999999999999999999]", "too large"),
        ("x[n] -> y[n] where m^", "needs '='"),
        ("x[n] -> y[n] ^when m = 1", "a comma, 'where' or the end"),
        ("x[n], ^z[n] -> y[n]", "the kernel has no array 'z'"),
        ("x[n], w[n], ^x[n] -> y[n]", "listed twice"),
        ("x[n], b[n] ^-> y[n]", "`const T* w` is missing on the left"),
        ("x[n], b[n] -> y[n], ^w[n]", "is const"),
        ("x[n], w[n], b[n], y[n] -> y, ^x", "is const"),
        ("x[n], w[n], b[n] -> ^y", "not an input"),
        ("x[n], w[n], b[n], y[n] -> ^y[n]", "leave out its axes"),
        ("x[n], w[n], b[^m] -> y[m]", "only the optional input 'b'"),
        ("x[n], w[n], b[*^m] -> y[n]", "not optional"),
        ("x[n], w[n], b[n] -> y[*^n]", "must get its axes from an input"),
        ("x[n], w[n], b[n] -> y[^w]", "is an array"),
        ("x[n], w[n], b[n] -> y[^eps]", "not an integer"),
        ("x[n], w[n], b[n] -> y[^T]", "not an integer"),
        ("x[n], w[n], b[n] -> y[^N]", "the rank of a View"),
        ("x[c], w[c], b[c] -> y[c] where n = 1, ^n = 2", "defined twice"),
        ("x[c], w[c], b[c] -> y[c] where n = ^m, m = 2", "before it is defined"),
        ("x[c], w[c], b[c] -> y[c] where ^nn = c", "nothing uses 'nn'"),
        ("x[n],\r\n\tw[n], b[n]\r\n\t-> y[n ^n]\r\n", "needs a comma or ']'"),
    ],
)
def test_a_mistake_is_refused_with_a_caret_at_its_place(text, words):
    with pytest.raises(mobula.ArgumentValueError, match=re.escape(words)) as caught:
        mobula.from_kernel(kernels.f, text.replace("^", ""))
    line, caret = str(caught.value).split("\n")[-2:]
    marked = next(part for part in text.splitlines() if "^" in part).replace("\t", " ")
    assert (line[4:], caret[4:]) == (marked.replace("^", ""), " " * marked.index("^") + "^")
    assert not hasattr(mobula.op, "f")


@pytest.mark.parametrize("length", ["(" * 5000 + "n" + ")" * 5000, "n+" * 5000 + "n", "-" * 5000])
def test_a_huge_length_is_refused_before_it_can_exhaust_the_stack(length):
    with pytest.raises(mobula.ArgumentValueError, match="too long"):
        parse(f"x[n] -> y[{length}]")
