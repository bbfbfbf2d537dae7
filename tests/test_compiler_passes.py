"""Each of the compiler's passes by itself, on a small program that is written in the IR."""

import textwrap

import pytest
from programs import Sketch, integer

from mobula_ops._compiler.analysis.teams import partial_sums
from mobula_ops._compiler.ir import (
    REGION,
    Label,
    Loop,
    LoopKind,
    Memory,
    Message,
    Region,
    Role,
    Scope,
    constant,
    instructions,
    targets,
    walk,
)
from mobula_ops._compiler.listing import listing
from mobula_ops._compiler.passes.addresses import name_memory
from mobula_ops._compiler.passes.checks import separate_checks
from mobula_ops._compiler.passes.counting import count_loops
from mobula_ops._compiler.passes.infinities import guard_infinities
from mobula_ops._compiler.passes.jumps import remove_jumps
from mobula_ops._compiler.passes.refusals import refuse_unknowns
from mobula_ops._compiler.passes.reverse import reverse_mode
from mobula_ops._compiler.passes.simplifying import simplify
from mobula_ops._compiler.passes.tangent import forward_mode
from mobula_ops._compiler.request import Refusal
from mobula_ops._compiler.targets.clearing import clear_results
from mobula_ops._compiler.targets.sums import reorder_sums
from mobula_ops._compiler.verify import verify
from mobula_ops._dtypes import FLOAT64

ZERO, ONE, TWO = (constant(x, FLOAT64) for x in (0, 1, 2))


@pytest.fixture
def code():
    """A kernel that has declared an input x[n] and a result y[n]."""
    sketch = Sketch()
    sketch.x, sketch.y = sketch.array("x", Role.INPUT), sketch.array("y", Role.RESULT)
    return sketch


def after(program, *passes):
    verify(program)
    for run in passes:
        verify(program := run(program))
    return program


def assert_listing(statements, expected):
    """Leaves out the declarations of arrays."""
    rest = [x for x in statements if getattr(x, "operation", "") != "declare"]
    assert listing(rest) == textwrap.dedent(expected).strip()


def loops(program):
    return [x for x in walk(program.body) if isinstance(x, Loop)]


def test_a_jump_guards_the_rest_of_its_scope_and_nothing_after_it(code):
    label = Label()
    with code.block() as body:
        with code.only_if(code.compute("<", code.n, integer(3))):
            code.emit("jump", target=label)
        code.emit("store", integer(0), ONE, target=code.y)
    code.statements.append(Scope(label, body))
    code.emit("store", integer(1), TWO, target=code.y)
    expected = """
        %0 = <(n%1, 3)
        if %0
        else
          store y%2(0, 1.0)
        store y%2(1, 2.0)"""
    assert_listing(after(code.program(), remove_jumps, simplify).body, expected)


def test_a_pointer_that_is_chosen_at_run_time_becomes_a_branch(code):
    regions = [Region(1, "x", 0, code.x), Region(2, "y", 0, code.y)]
    first, second = constant(1, REGION), constant(2, REGION)
    region = code.compute("select", code.compute("<", code.n, integer(3)), first, second)
    code.emit("store_at", second, integer(0), code.emit("load_at", region, code.n, dtype=FLOAT64))
    expected = """
        %0 = <(n%1, 3)
        %2 = select(%0, 1, 2)
        %3 = ==(%2, 1)
        %4 = if %3
          %5 = load x%6(n%1)
          give %5
        else
          %7 = load y%8(n%1)
          give %7
        store y%8(0, %4)"""
    assert_listing(after(code.program(regions=regions), name_memory, simplify).body, expected)


def test_simplifying_carries_a_variable_round_its_loop_and_drops_one_that_is_unused(code):
    total, unused = code.variable(FLOAT64, "total"), code.variable(FLOAT64)
    with code.loop(code.n) as i:
        for variable in (total, unused):
            term = code.compute("*", code.load(code.x, i), ONE)
            code.write(variable, code.compute("+", code.read(variable), term))
    code.emit("store", integer(0), code.read(total), target=code.y)
    expected = """
        loop i%0 from 0 to n%1, total%2 from 0.0 giving total%3
          %4 = load x%5(i%0)
          total%6 = +(total%2, %4)
          give total%6
        store y%7(0, total%3)"""
    assert_listing(after(code.program(), simplify).body, expected)


def test_simplifying_keeps_both_loads_of_an_array_that_is_written_between_them(code):
    for _ in range(2):
        code.emit("store", integer(0), code.load(code.y, code.n), target=code.y)
    assert len(instructions(after(code.program(), simplify).body, "load")) == 2


@pytest.mark.parametrize(("update", "is_counted"), [("+", True), ("*", False)])
def test_only_a_loop_that_counts_gets_a_range(update, is_counted, code):
    k = code.variable(code.n.dtype, "k", integer(1))
    with code.block() as body:
        again = code.compute("<", code.read(k), code.n)
        with code.only_if(again):
            code.emit("store", code.read(k), ONE, target=code.y)
            code.write(k, code.compute(update, code.read(k), integer(2)))
    code.statements.append(Loop(body, code.place, again=again))
    (loop,) = loops(after(code.program(), count_loops))
    assert (bool(loop.range), bool(loop.carried)) == (is_counted, not is_counted)


def test_a_load_leaves_its_loop_but_happens_only_if_the_loop_runs(code):
    with code.loop(code.n) as i:
        code.emit("store", i, code.load(code.x, integer(0)), target=code.y)
    expected = """
        %0 = <(0, n%1)
        %2 = if %0
          %3 = load x%4(0)
          give %3
        else
          give 0.0
        loop i%5 from 0 to n%1
          store y%6(i%5, %2)"""
    assert_listing(after(code.program(), count_loops).body, expected)


def test_only_a_check_of_an_input_is_set_apart_and_none_stays_in_the_body(code):
    code.emit("store", integer(0), ONE, target=code.y)
    for memory in (code.x, code.y):
        with code.only_if(code.compute("<", code.load(memory, integer(0)), ZERO)):
            code.emit("fail", target=Message())
    program = after(code.program(), separate_checks)
    assert_listing(program.body, "store y%0(0, 1.0)")
    assert_listing(program.checks, "%0 = load x%1(0)\n%2 = <(%0, 0.0)\nif %2\n  fail()")


def summed(code, operation, kind=LoopKind.SERIAL, is_backwards=False):
    """Folds the elements of x with the operation."""
    total = code.variable(FLOAT64)
    with code.loop(code.n, kind, is_backwards) as i:
        code.write(total, code.compute(operation, code.read(total), code.load(code.x, i)))
    return code.read(total)


@pytest.mark.parametrize(("operation", "is_joined"), [("+", False), ("max", True)])
def test_only_a_sum_may_stay_partial_after_a_parallel_loop(operation, is_joined, code):
    code.emit("atomic_add", integer(0), summed(code, operation, LoopKind.PARALLEL), target=code.y)
    assert (partial_sums(after(code.program(), simplify).body, ()) is None) is is_joined


def reverse(program):
    return reverse_mode(program, "d_", ["x"])


def forward(program):
    return forward_mode(program, "t_", ["x"])


def test_both_modes_multiply_by_the_partial_derivative_and_stay_parallel(code):
    with code.loop(code.n, LoopKind.PARALLEL) as i:
        code.emit("store", i, code.compute("*", code.load(code.x, i), TWO), target=code.y)
    expected = """
        parallel {}loop i%0 from 0 to n%1
          %2 = load {}%3(i%0)
          %4 = scale(%2, 2.0)
          {}%5(i%0, %4)"""
    program = code.program()
    assert_listing(after(program, forward, simplify).body, expected.format("", "t_x", "store t_y"))
    backward = expected.format("backwards ", "d_y", "add d_x")
    assert_listing(after(program, reverse, simplify).body, backward)


@pytest.mark.parametrize(("operation", "tapes"), [("+", 0), ("*", 1)])
def test_reverse_mode_tapes_a_carried_value_only_if_a_derivative_needs_it(operation, tapes, code):
    code.emit("store", integer(0), summed(code, operation), target=code.y)
    program = after(code.program(), simplify, reverse, simplify)
    assert sum(x.name.endswith("_tape") for x in targets(program.body, Memory, "declare")) == tapes


@pytest.mark.parametrize(("function", "product"), [("sqrt", "guarded"), ("sin", "scale")])
def test_a_product_is_guarded_only_if_its_gradient_may_be_infinite(function, product, code):
    square = code.compute("*", *[code.load(code.x, integer(0))] * 2)
    code.emit("store", integer(0), code.compute(function, square), target=code.y)
    program = after(code.program(), reverse, simplify, guard_infinities)
    assert [x.operation for x in instructions(program.body, "scale", "guarded")] == [product]


@pytest.mark.parametrize("is_needed", [False, True])
def test_an_unknown_derivative_is_refused_only_if_a_gradient_needs_it(is_needed, code):
    value = code.compute("lgamma", code.load(code.x, integer(0)))
    value = value if is_needed else code.compute("stop_gradient", value)
    code.emit("store", integer(0), value, target=code.y)
    program = after(code.program(), reverse, simplify)
    if is_needed:
        with pytest.raises(Refusal, match="the derivative of lgamma is not known"):
            refuse_unknowns(program)
    else:
        assert not instructions(refuse_unknowns(program).body, "lgamma", "unknown_derivative")


def test_a_local_array_that_is_used_after_its_block_is_refused(code):
    with code.loop(code.n):
        local = code.array("row", Role.LOCAL, integer(2))
    code.emit("store", integer(0), code.load(local, integer(1)), target=code.y)
    with pytest.raises(Refusal, match="'row' is used outside its own block"):
        refuse_unknowns(code.program())


@pytest.mark.parametrize(("operation", "is_backwards"), [("sum", False), ("+", True)])
def test_only_a_sum_in_any_order_goes_forwards(operation, is_backwards, code):
    code.emit("store", integer(0), summed(code, operation, is_backwards=True), target=code.y)
    (loop,) = loops(after(code.program(), simplify, reorder_sums))
    assert loop.range.is_backwards == is_backwards


@pytest.mark.parametrize("is_sure", [True, False], ids=["always", "if"])
def test_an_iteration_stores_its_short_row_once_even_if_it_adds_nothing(is_sure, code):
    with code.loop(code.n, LoopKind.PARALLEL) as i:
        condition = code.compute("<", integer(0) if is_sure else i, integer(1))
        with code.only_if(condition):
            code.emit("add", i, ONE, target=code.y)
    program = after(code.program(), simplify, clear_results)
    assert program.overwritten == ("y",)
    (write,) = instructions(program.body, "store", "add")
    assert (write.operation, write) == ("store", loops(program)[0].body.statements[-1])
