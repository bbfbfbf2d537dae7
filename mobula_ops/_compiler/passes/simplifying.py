"""Replaces variables with values, folds constants, and removes whatever is not needed."""

from __future__ import annotations

from ..ir import (
    Block,
    Carried,
    If,
    Instruction,
    Loop,
    Program,
    Statement,
    Value,
    Variable,
    targets,
    walk,
)
from ..ops import is_harmless
from ..request import Refusal
from .copying import Copier
from .pruning import pruned


def simplify(program: Program) -> Program:
    return program.rewritten(simplified)


def simplified(body: list[Statement], copier: type[Copier] = Copier) -> list[Statement]:
    """Each round starts with a copy by `copier`. One round's results may let the next do more."""
    size = _size(body) if copier is Copier else None
    while True:
        copy = copier()
        copy.copy(body)
        promoter = _Promoter()
        promoter.copy(copy.statements)
        body = pruned(promoter.statements)
        earlier_size, size = size, _size(body)
        if size == earlier_size:
            return body


def _size(body: list[Statement]) -> tuple[int, int]:
    statements = [*walk(body)]
    return len(statements), sum(len(x.carried) for x in statements if isinstance(x, Loop))


class _Promoter(Copier):
    """Takes statements whose Ifs and Loops have no results, and gives ones with no variables."""

    def __init__(self) -> None:
        super().__init__()
        self._held: dict[Variable, Value] = {}

    def copy_instruction(self, old: Instruction) -> None:
        variable = old.target
        if not isinstance(variable, Variable):
            super().copy_instruction(old)
        elif old.operation == "write":
            value = self._held[variable] = self.new(old.operands[0])
            if value.constant is None:
                value.name = value.name or variable.name
        elif variable in self._held:
            self.copies[old.result] = self._held[variable]
        else:
            raise Refusal(old.place, f"'{variable.name}' is used outside its own block")

    def copy_if(self, branch: If) -> None:
        condition = self.new(branch.condition)
        if condition.constant is not None:
            self.copy((branch.then if condition.constant else branch.otherwise).statements)
            return
        written = self._written([branch])
        sides = [self._copied(block, written) for block in (branch.then, branch.otherwise)]
        is_trivial = all(is_harmless(x) for side in sides for x in side.statements)
        new = If(condition, Block(sides[0].statements), Block(sides[1].statements))
        self.statements += [*sides[0].statements, *sides[1].statements] if is_trivial else [new]
        for variable, a, b in zip(written, *(side.outputs for side in sides), strict=True):
            if a is b or is_trivial:
                self._held[variable] = self.compute("select", condition, a, b)
                continue
            self._held[variable] = Value(variable.dtype, variable.name)
            new.results.append(self._held[variable])
            new.then.outputs.append(a)
            new.otherwise.outputs.append(b)

    def copy_loop(self, loop: Loop) -> None:
        written = self._written([loop])
        carried = [
            Carried(self._held[x], Value(x.dtype, x.name), Value(x.dtype, x.name)) for x in written
        ]
        self._held.update(zip(written, (x.current for x in carried), strict=True))
        span = loop.range and self.copied_range(loop.range)
        body = self._copied(loop.body, written)
        again = self.new(loop.again)
        self.statements.append(Loop(body, loop.place, span, again, carried))
        self._held.update(zip(written, (x.result for x in carried), strict=True))

    def _written(self, statements: list[Statement]) -> list[Variable]:
        """The variables that exist now, and that the statements may change."""
        return [x for x in targets(statements, Variable, "write") if x in self._held]

    def _copied(self, old: Block, written: list[Variable]) -> Block:
        """The block's outputs are the values that it leaves in those variables."""
        before, count = {x: self._held[x] for x in written}, len(self._held)
        with self.block() as block:
            self.copy(old.statements)
        block.outputs = [self._held[variable] for variable in written]
        while len(self._held) > count:
            self._held.popitem()
        self._held.update(before)
        return block
