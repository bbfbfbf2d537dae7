"""Tests the proofs about ranges against brute force, on random programs of integers.

Each program is run by the small interpreter below, for many arguments, before and after the pass
that removes its checks. Many of its integers have 8 bits, so that they often overflow.
`python tests/random_indices.py FIRST COUNT` prints each seed that fails.
"""

import contextlib
import math
import operator
import random
import sys

from mobula_ops._compiler.building import Builder
from mobula_ops._compiler.ir import (
    Check,
    If,
    Instruction,
    Loop,
    Memory,
    Message,
    Program,
    Range,
    Role,
    Value,
    constant,
    instructions,
)
from mobula_ops._compiler.passes.checking import check_accesses
from mobula_ops._compiler.passes.counting import find_ranges
from mobula_ops._compiler.passes.simplifying import simplify
from mobula_ops._compiler.targets.bounds import settle_checks
from mobula_ops._compiler.verify import verify
from mobula_ops._dtypes import BOOL, DTYPES, INT64


class Writer(Builder):
    def __init__(self, seed):
        super().__init__()
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.dtype = DTYPES[self.pick(["int8", "int8", "int32", "int64", "uint8", "uint64"])]
        self.lengths = [Value(INT64, name) for name in ("rows", "columns")]
        self.numbers = [Value(self.dtype, name) for name in "nck"]
        self.integers = [*self.numbers, *(self.cast(x, self.dtype) for x in self.lengths)]
        self.counters, self.variables = [], []
        self.data = Memory("data", self.dtype, Role.INPUT)
        self.result = Memory("y", INT64, Role.RESULT)
        self.emit("declare", constant(8, INT64), target=self.data)
        self.emit("declare", self.product(self.lengths), target=self.result)

    def program(self):
        self.loop(3)
        numbers = (*self.lengths, *self.numbers)
        return Program(numbers, frozenset(self.lengths), self.statements)

    def small(self):
        return constant(self.pick([0, 1, 1, 2, 3, 4]), self.dtype)

    def atom(self):
        if self.variables and self.random.random() < 0.2:
            return self.read(self.pick(self.variables))
        return self.pick([*self.counters * 4, *self.integers, self.small(), self.small()])

    def arithmetic(self, operation, *operands):
        is_checked = self.dtype.kind == "int" and self.random.random() < 0.8
        check = Check() if is_checked or operation in "/%" else None
        return self.compute(operation, *operands, target=check)

    def integer(self, depth=2):
        if depth == 0 or self.random.random() < 0.25:
            return self.atom()
        a, b = self.integer(depth - 1), self.integer(self.pick([0, depth - 1]))
        kind = self.pick([*"+++--**//%%&", "min", "max", "abs", "select", "load", "<<", ">>"])
        if kind in "+%" and self.random.random() < 0.25:
            a = self.record(a)
        if kind == "select":
            return self.compute("select", self.condition(0), a, b)
        if kind == "load":
            position = self.compute("&", self.cast(a, INT64), constant(7, INT64))
            return self.compute("load", position, target=self.data)
        if kind in ("<<", ">>", "abs"):
            return self.compute(kind, a, *[self.small()] * (kind != "abs"))
        return self.arithmetic(kind, a, b) if kind in "+-*/%" else self.compute(kind, a, b)

    def record(self, number):
        return self.arithmetic("*", number, constant(self.pick([2, 4, 4, 8]), self.dtype))

    def condition(self, depth=1):
        if depth and self.random.random() < 0.4:
            both = self.compute(self.pick("&|"), self.condition(0), self.condition(0))
            return self.pick([both, self.compute("!", both)])
        comparison = self.pick(["<", "<", "<=", ">", ">=", "==", "!="])
        return self.compute(comparison, self.integer(1), self.atom())

    def access(self):
        position = self.cast(self.integer(), INT64)
        if self.random.random() < 0.4:
            row, column = (
                self.compute("index", self.cast(self.integer(1), INT64), x, target=Check("axis"))
                for x in self.lengths
            )
            position = self.compute("+", self.compute("*", row, self.lengths[1]), column)
        self.emit("store", position, constant(self.random.randrange(99), INT64), target=self.result)

    @contextlib.contextmanager
    def scope(self):
        saved = [*self.integers], [*self.counters], [*self.variables]
        with self.block() as block:
            yield block
        self.integers, self.counters, self.variables = saved

    def body(self, depth):
        for _ in range(self.random.randint(0, 2)):
            self.pick([self.loop, self.branch, self.other] if depth else [self.other])(depth)
        self.access()

    def other(self, depth):
        kind = self.random.random()
        if kind < 0.4:
            self.counters.append(self.integer())
        elif kind < 0.6:
            self.variables.append(self.variable(self.dtype, "v", self.atom()))
        elif kind < 0.9 and self.variables:
            variable = self.pick(self.variables)
            self.write(
                variable, self.arithmetic(self.pick("++-"), self.read(variable), self.atom())
            )
        elif kind > 0.95:
            with self.only_if(self.condition()):
                self.emit("fail", target=Message())

    def branch(self, depth):
        condition, sides = self.condition(), []
        for is_used in (True, self.random.random() < 0.3):
            with self.scope() as side:
                self.body(depth - 1) if is_used else None
            sides.append(side)
        self.statements.append(If(condition, *sides))

    def loop(self, depth):
        start = self.pick([constant(0, self.dtype)] * 3 + [self.atom()])
        stop = self.pick([self.integer(1), self.pick(self.integers)])
        if self.random.random() < 0.25:
            self.stride_loop(depth, start, stop)
            return
        if self.random.random() < 0.7 or self.dtype.kind == "uint":
            span = Range(Value(self.dtype, "i"), start, stop)
            with self.scope() as body:
                self.counters.append(span.counter)
                self.body(depth - 1)
            self.statements.append(Loop(body, self.place, span))
            return
        is_up, step = self.random.random() < 0.7, constant(self.pick([1, 2, 3]), self.dtype)
        counter = self.variable(self.dtype, "k", start if is_up else stop)
        with self.scope() as body:
            self.counters.append(k := self.read(counter))
            again = self.compute("<", k, stop) if is_up else self.compute(">=", k, start)
            with self.only_if(again):
                self.body(depth - 1)
                self.write(counter, self.compute("+" if is_up else "-", k, step, target=Check()))
        self.statements.append(Loop(body, self.place, again=again))

    def stride_loop(self, depth, start, stop):
        """As in CUDA, its step may be any number, and is added as an unsigned one."""
        step = self.pick([self.atom(), constant(self.pick([4, 40, 100]), self.dtype)])
        if self.random.random() < 0.5:
            start, step = self.record(start), self.record(step)
        counter, unsigned = self.variable(self.dtype, "k", start), "u" + self.dtype.name.strip("u")
        with self.scope() as body:
            self.counters.append(k := self.read(counter))
            with self.only_if(again := self.compute("<", k, stop)):
                self.body(depth - 1)
                total = self.compute("+", *(self.cast(x, DTYPES[unsigned]) for x in (k, step)))
                self.write(counter, self.cast(total, self.dtype))
        self.statements.append(Loop(body, self.place, again=again))


class Failure(Exception):
    pass


class TooLong(Exception):
    pass


def quotient(a, b):
    if isinstance(a, float):
        return a / b if b else math.nan
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


FUNCTIONS = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": quotient},
    **{"%": lambda a, b: a - b * quotient(a, b), "&": operator.and_, "|": operator.or_},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne, "!": operator.not_, "cast": lambda x: x},
    **{"<<": operator.lshift, ">>": operator.rshift, "min": min, "max": max, "abs": abs},
    **dict.fromkeys(("index", "offset", "count"), lambda x, *_: x),
    **dict.fromkeys(("needs_no_checks", "inner_needs_no_checks"), bool),
    "select": lambda condition, a, b: a if condition else b,
    "whole": lambda x: math.modf(x)[1] if abs(x) <= 2**47 else math.nan,
    "exact": lambda x: x if abs(x) <= 2**47 else math.nan,
}


class Interpreter:
    def __init__(self, program, arguments, data):
        self.values = dict(zip(program.numbers, arguments, strict=True))
        self.data, self.size, self.stores, self.steps = data, arguments[0] * arguments[1], [], 0

    def __getitem__(self, value):
        return self.values[value] if value.constant is None else value.constant

    def run(self, statements):
        for x in statements:
            if isinstance(x, Instruction):
                self.values[x.result] = self.instruction(x, *map(self.__getitem__, x.operands))
            elif isinstance(x, If):
                self.block(x.then if self[x.condition] else x.otherwise, x.results)
            else:
                self.loop(x)

    def block(self, block, results):
        self.run(block.statements)
        self.values |= dict(zip(results, [self[x] for x in block.outputs], strict=True))

    def loop(self, loop):
        self.values |= {x.result: self[x.initial] for x in loop.carried}
        span = loop.range
        for k in range(self[span.start], self[span.stop]) if span else range(10**9):
            self.steps += 1
            if self.steps > 300:
                raise TooLong
            self.values |= {x.current: self[x.result] for x in loop.carried}
            self.values[span and span.counter] = k
            self.block(loop.body, [x.result for x in loop.carried])
            if not (span or self[loop.again]):
                break

    def instruction(self, x, *operands):
        is_checked = isinstance(x.target, Check)
        if x.operation in ("declare", "load"):
            return x.operation == "load" and self.data[operands[0]]
        if x.operation == "store":
            assert 0 <= operands[0] < self.size, "An access has strayed."
            return self.stores.append(operands)
        if x.operation == "fail" or (is_checked and x.operation in "/%" and operands[1] == 0):
            raise Failure
        if is_checked and x.operation in ("index", "offset") and not 0 <= operands[0] < operands[1]:
            raise Failure
        result, dtype = FUNCTIONS[x.operation](*operands), x.result.dtype
        if dtype.is_float or dtype is BOOL:
            return float(result) if dtype.is_float else bool(result)
        exact = quotient(*operands) if x.operation == "%" else result
        if is_checked and not dtype.lowest <= exact <= dtype.highest:
            raise Failure
        return dtype.lowest + (result - dtype.lowest) % (dtype.highest - dtype.lowest + 1)


def outcome(program, arguments, data):
    interpreter = Interpreter(program, arguments, data)
    try:
        interpreter.run(program.body)
    except Failure:
        return "an error"
    return interpreter.stores


def compared(seed, calls=60):
    """Gives how many calls had no error, and how many checks were removed."""
    writer = Writer(seed)
    checked = check_accesses(find_ranges(simplify(writer.program())))
    settled = settle_checks(checked)
    verify(settled)
    dtype, successes = writer.dtype, 0
    usual = [*range(7)] * 4 + [-1, -2, -5, 11, 12] * (dtype.kind == "int")
    numbers = [*usual, dtype.lowest, dtype.highest, dtype.highest - 1, dtype.highest // 2 + 1]
    for _ in range(calls):
        arguments = [*writer.random.choices([0, 1, 2, 3, 5, 6, 9, 13, 130], k=2)]
        arguments += writer.random.choices(numbers, k=3)
        data = writer.random.choices(numbers, k=8)
        with contextlib.suppress(TooLong):
            expected = outcome(checked, arguments, data)
            assert outcome(settled, arguments, data) == expected, (seed, arguments, data)
            successes += expected not in ("an error", [])
    unchecked = [x for x in instructions(settled.body, "index", "offset") if x.target is None]
    return successes, len(unchecked)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        try:
            compared(seed, calls=200)
        except Exception as error:
            print(seed, repr(error), flush=True)
