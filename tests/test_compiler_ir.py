"""The compiler's table of operations, its verifier, and what its pipeline promises."""

import itertools
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from derivations import derived_text
from derived_cases import operator_for
from programs import Sketch, integer

import mobula
from mobula_ops._compiler import ops, pipeline
from mobula_ops._compiler.ir import (
    Block,
    If,
    Label,
    Loop,
    LoopKind,
    Role,
    Value,
    constant,
    instructions,
    walk,
)
from mobula_ops._compiler.listing import listing
from mobula_ops._compiler.ops import OPS
from mobula_ops._compiler.request import CompilerFault, Refusal
from mobula_ops._compiler.verify import MalformedProgram, verify
from mobula_ops._dtypes import BOOL, FLOAT32, FLOAT64, INT32


def test_an_operation_that_is_not_in_the_table_is_an_error():
    code = Sketch()
    with pytest.raises(LookupError, match="'juggle' has no row"):
        code.compute("juggle", code.n)
    with pytest.raises(LookupError, match="'fence' has no row"):
        code.emit("fence")


@pytest.mark.parametrize(
    ("operation", "reference"),
    {
        "+": np.add,
        "-": np.subtract,
        "*": np.multiply,
        "/": lambda a, b: np.trunc(a / b),
        "%": np.fmod,
        "&": np.bitwise_and,
        "|": np.bitwise_or,
        "^": np.bitwise_xor,
        "max": np.maximum,
        "<=": np.less_equal,
    }.items(),
)
def test_integers_fold_as_they_do_in_c(operation, reference):
    numbers = np.int32([-7, -2, 1, 3, 2**31 - 1])
    expected = reference(numbers[:, None], numbers).ravel().tolist()
    pairs = itertools.product([constant(x, INT32) for x in numbers], repeat=2)
    assert [Sketch().compute(operation, *pair).constant for pair in pairs] == expected


@pytest.mark.parametrize(("operation", "number"), [("+", 0), ("*", 0), ("-", 0)])
def test_an_identity_that_a_nan_or_a_signed_zero_would_break_is_not_used(operation, number):
    x, other = Value(FLOAT32), constant(number, FLOAT32)
    assert OPS[operation].folded([x, other], FLOAT32) is None
    assert OPS[operation].folded([Value(INT32), constant(number, INT32)], INT32)


def test_no_two_rows_have_one_name():
    assert len(OPS) == len(ops._ROWS)


def test_only_an_integer_is_known_to_equal_itself():
    k, x = Value(INT32), Value(FLOAT32)
    assert OPS["=="].folded([k, k], BOOL).constant == 1
    assert OPS["=="].folded([x, x], BOOL) is None


def test_a_division_by_zero_is_left_for_the_kernel():
    assert OPS["/"].folded([integer(1), integer(0)], INT32) is None


def leak(code, x):
    with code.loop(code.n) as i:
        pass
    code.emit("load", i, dtype=FLOAT64, target=x)


def nest(code, x):
    with code.loop(code.n, LoopKind.PARALLEL), code.loop(code.n, LoopKind.PARALLEL):
        pass


def stray_call(code, x):
    with code.loop(code.n, LoopKind.PARALLEL), code.loop(code.n, LoopKind.MEMBERS):
        pass


def repeat(code, x):
    code.compute("load", code.n, target=x)
    code.statements.append(code.statements[-1])


def invent(code, x):
    code.statements.append(replace(code.statements[0], operation="juggle"))


def mismatch(code, x):
    sides = Block([], [code.n]), Block([], [constant(0, INT32)])
    code.statements.append(If(code.compute("<", code.n, integer(1)), *sides, [Value(INT32)]))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (leak, "used outside its block"),
        (nest, "inside another parallel loop"),
        (stray_call, "only a group"),
        (lambda code, x: code.compute("prefix", code.n), "outside a group's call"),
        (repeat, "defined twice"),
        (invent, "no row"),
        (mismatch, r"\(int64\) stands where \(int32\) must"),
        (lambda code, x: code.compute("+", code.n, constant(1, INT32)), "int64, int32, int64"),
        (lambda code, x: code.compute("exp", code.n, code.n), "must be 'T -> T'"),
        (lambda code, x: code.emit("load", code.n, dtype=FLOAT32, target=x), "int64, float32"),
        (lambda code, x: code.emit("load", code.n, target=x), "must be 'int64 -> T'"),
        (lambda code, x: code.emit("jump", target=x), "must be a Label"),
        (lambda code, x: code.emit("add", code.n, constant(1, FLOAT64), target=x), "an input"),
        (lambda code, x: code.compute("load", code.n, target=replace(x)), "declared once"),
        (lambda code, x: code.emit("jump", target=Label()), "outside the scope"),
    ],
)
def test_the_verifier_rejects_a_malformed_program(mistake, words):
    code = Sketch()
    x = code.array("x", Role.INPUT)
    verify(code.program())
    mistake(code, x)
    with pytest.raises(MalformedProgram, match=words):
        verify(code.program())


@pytest.fixture
def uncached(tmp_path):
    """Every pass runs."""
    pipeline._prepared.cache_clear()
    with mobula.config.TempConfig(CACHE_DIR=str(tmp_path)):
        yield
    pipeline._prepared.cache_clear()


def test_no_pass_changes_the_program_that_it_is_given(monkeypatch, uncached):
    def shown(program):
        return listing([*program.checks, *program.body])

    stages = []
    monkeypatch.setattr(pipeline, "_examine", lambda _, x: stages.append((x, shown(x))))
    op = operator_for("""
        CHECK_LT(index[i], c);
        T total = 0;
        for (int j = 0; j < c; ++j) total += x(i, j) * math::exp(w[j]);
        for (int j = 0; j < c; ++j) y(i, j) = math::sqrt(total) * x(i, j);""")
    assert "sets every element" in derived_text(op, tangents=(("w",),), wanted=("x", "w"))
    assert len(stages) > 12
    assert [shown(program) for program, _ in stages] == [text for _, text in stages]


@pytest.fixture
def stages(monkeypatch, uncached):
    """The program after each pass, with the pass's name."""
    found, examine = [], pipeline._examine
    monkeypatch.setattr(pipeline, "_examine", lambda *x: found.append(x) or examine(*x))
    return found


def before_mapping(stages):
    return stages[[name for name, _ in stages].index("map_groups") - 1][1].body


def loops_in(statements):
    return [x for x in walk(statements) if isinstance(x, Loop)]


def test_groups_and_their_calls_stay_loops_of_their_own_kinds_through_reverse_mode(stages):
    op = operator_for("""
        parfor_group(n, [&](int64_t i, Group g) {
          const A total = g.sum(c, [&](int j) { return x(i, j); });
          g.each(c, [&](int j) {
            parfor_group(c, [&](int k, Group inner) {
              y(i, j) += total * inner.sum(c, [&](int m) { return w[m] * x(i, k); });
            });
          });
        });""")
    derived_text(op, wanted=("w",))
    kinds = [x.kind.name for x in loops_in(before_mapping(stages))]
    # The first call is replayed, and the second reversed. A group inside another is one thread.
    assert kinds == ["GROUPS", "MEMBERS", "MEMBERS", "SERIAL", "SERIAL"]
    assert {x.kind.name for x in loops_in(stages[-1][1].body)} == {"PARALLEL", "SERIAL"}


def test_a_scans_operator_stays_marked_and_its_tangent_joins_the_reduction(stages):
    op = operator_for("""
        template <typename T> struct Line { T slope, offset; };
        ---
        parfor_group(n, [&](int64_t i, Group g) {
          const auto then = [](Line<A>& a, const Line<A>& b) {
            a = {a.slope * b.slope, a.offset * b.slope + b.offset};
          };
          g.scan(c, [&](int j) { return Line<A>{w[j], x(i, j)}; }, then, Line<A>{1, 0},
                 [&](int j, Line<A> line) { y(i, j) = line.slope * line.offset; });
        });""")
    derived_text(op, tangents=(("x", "w"),), is_reverse=False)
    _, scan = loops_in(before_mapping(stages))
    totals = [x.operands[0] for x in instructions([scan], "term")]
    assert len(totals) == 4
    assert set(totals) == {x.current for x in scan.carried}
    assert {x.operands[0] for x in instructions([scan], "prefix")} == set(scan.body.outputs)
    # Between the marks, the operator uses nothing but totals and terms.
    body = scan.body.statements
    start = max(k for k, x in enumerate(body) if x.operation == "term") + 1
    operator = body[start : min(k for k, x in enumerate(body) if x.operation == "prefix")]
    known = {*totals, *(x.result for x in (*instructions(body, "term"), *operator))}
    assert operator
    assert {x for part in operator for x in part.operands if x.constant is None} <= known


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (lambda program: 1 / 0, "ZeroDivisionError"),
        (lambda program: replace(program, body=program.body[::-1]), "After <lambda>"),
    ],
)
def test_a_fault_in_a_pass_is_not_blamed_on_the_kernel_and_forward_still_runs(
    broken, words, monkeypatch, uncached
):
    monkeypatch.setattr(pipeline, "clear_results", broken)
    text = "MOBULA_FUNC void f(const double* x, double* y) { *y = *x * *x; }"
    y, pullback = mobula.vjp(mobula.from_kernel(text, "x[] -> y[]"), np.array(3.0))
    assert y == 9
    with pytest.raises(CompilerFault, match=f"{words}.*a fault in the toolkit") as caught:
        pullback(1)
    assert not isinstance(caught.value, Refusal)


def test_a_refusal_that_a_release_pickled_still_opens():
    error = pickle.loads((Path(__file__).parent / "fixtures/refusal-1.pickle").read_bytes())
    assert isinstance(error, Refusal)
    assert "because it uses goto" in str(error)
