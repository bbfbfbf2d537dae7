"""Checks that a program keeps the rules of ir.py and ops.py. Tests run this after each pass."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NoReturn

from .._dtypes import BOOL, DType
from .ir import (
    BlackBox,
    Block,
    Check,
    If,
    Instruction,
    Label,
    Loop,
    LoopKind,
    Memory,
    Program,
    Scope,
    Statement,
    Value,
    Variable,
    parameters_of,
    results_of,
)
from .listing import listing
from .ops import ADDITIONS, OPS, REDUCTION_MARKS, WRITES, Op


class MalformedProgram(Exception):
    """A pass, or the reader, has a fault."""


def verify(program: Program) -> None:
    for statements in (program.checks, program.body):
        _Verifier().block(Block(statements), program.numbers, [])


def _has_types_of(op: Op, instruction: Instruction) -> bool:
    operands, results, target = instruction.operands, results_of(instruction), instruction.target
    if isinstance(target, BlackBox):
        return len(operands) == len(target.types) and bool(results)
    if op.operand_types == ["..."]:
        return not results and len(operands) == max(len(instruction.message.pieces) - 1, 0)
    if len(operands) != len(op.operand_types) or bool(results) != bool(op.result_type):
        return False
    pairs = [*zip([*op.operand_types, op.result_type], [*operands, *results], strict=False)]
    meanings_of_t = {value.dtype for name, value in pairs if name == "T"}
    if isinstance(target, Memory | Variable):
        meanings_of_t.add(target.dtype.accumulator if op.name in ADDITIONS else target.dtype)
    return len(meanings_of_t) < 2 and all(name in ("T", "any", x.dtype.name) for name, x in pairs)


class _Verifier:
    def __init__(self) -> None:
        self._defined: set[Value] = set()
        self._declared: set[Memory] = set()
        # The values and labels that are in scope, in the order in which they began.
        self._visible: dict[Value | Label, None] = {}
        # The statements that are being checked, from the outermost.
        self._path: list[Statement] = []

    def block(self, block: Block, parameters: Iterable[Value], results: Sequence[Value]) -> None:
        """`results` are the values that get the block's outputs."""
        count = len(self._visible)
        self._define(parameters)
        around = self._path[-1] if self._path else None
        if isinstance(around, Scope):
            self._visible[around.label] = None
        for statement in block.statements:
            self._path.append(statement)
            self._statement(statement)
            self._define(results_of(statement))
            self._path.pop()
        self._use(block.outputs, [x.dtype for x in results])
        if isinstance(around, Loop) and around.again:
            self._use([around.again], [BOOL])
        while len(self._visible) > count:
            self._visible.popitem()

    def _statement(self, statement: Statement) -> None:
        if isinstance(statement, Instruction):
            self._instruction(statement)
        elif isinstance(statement, If):
            self._use([statement.condition], [BOOL])
            for side in (statement.then, statement.otherwise):
                self.block(side, [], statement.results)
        elif isinstance(statement, Loop):
            self._loop(statement)
        else:
            self.block(statement.body, [], [])

    def _instruction(self, instruction: Instruction) -> None:
        op, target = OPS.get(instruction.operation), instruction.target
        if op is None:
            self._reject("the operation has no row in ops.py")
        if not (isinstance(target, op.target) or (op.check and isinstance(target, Check))):
            self._reject(f"its target must be a {op.target.__name__}")
        self._use(instruction.operands, [x.dtype for x in instruction.operands])
        if not _has_types_of(op, instruction):
            given = ", ".join(
                x.dtype.name for x in (*instruction.operands, *results_of(instruction))
            )
            self._reject(f"its types must be '{op.types}', but are {given or 'none'}")
        if isinstance(target, Label) and target not in self._visible:
            self._reject("it is outside the scope that it leaves")
        if op.name in REDUCTION_MARKS and self._kinds_around()[-1:] != [LoopKind.MEMBERS]:
            self._reject("it is outside a group's call")
        if isinstance(target, Memory):
            self._access(op.name, target)

    def _access(self, operation: str, memory: Memory) -> None:
        if (operation == "declare") == (memory in self._declared):
            self._reject("a memory must be declared once, before it is used")
        self._declared.add(memory)
        if operation in WRITES and not memory.role.is_writable:
            self._reject("it writes to an input")

    def _loop(self, loop: Loop) -> None:
        if (loop.range is None) == (loop.again is None):
            self._reject("a loop must have either a range or a condition")
        if span := loop.range:
            self._use([span.start, span.stop], [span.counter.dtype] * 2)
        divided = [kind for kind in self._kinds_around() if kind is not LoopKind.SERIAL]
        if loop.is_parallel and divided:
            self._reject("it is inside another parallel loop")
        if loop.kind is LoopKind.MEMBERS and divided != [LoopKind.GROUPS]:
            self._reject("only a group can make this call")
        for initial, current, result in loop.carried:
            self._use([initial], [current.dtype])
            self._use([initial], [result.dtype])
        self.block(loop.body, parameters_of(loop), results_of(loop))

    def _kinds_around(self) -> list[LoopKind]:
        return [x.kind for x in self._path[:-1] if isinstance(x, Loop)]

    def _define(self, values: Iterable[Value]) -> None:
        for value in values:
            if value in self._defined or value.constant is not None:
                self._reject("a value is defined twice")
            self._defined.add(value)
            self._visible[value] = None

    def _use(self, values: Sequence[Value], dtypes: Sequence[DType]) -> None:
        if any(x.constant is None and x not in self._visible for x in values):
            self._reject("a value is used outside its block, or before it is computed")
        if [x.dtype for x in values] != [*dtypes]:
            given, wanted = ", ".join(x.dtype.name for x in values), [x.name for x in dtypes]
            self._reject(f"({given}) stands where ({', '.join(wanted)}) must")

    def _reject(self, reason: str) -> NoReturn:
        first_line = listing(self._path[-1:]).partition("\n")[0]
        raise MalformedProgram(f"In `{first_line}`, {reason}.")
