"""Shows statements at any stage as text, for tests and for whoever is working on a pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from .ir import Block, Check, If, Instruction, Loop, LoopKind, Message, Statement, Value


def listing(statements: Sequence[Statement]) -> str:
    return "\n".join(_Lister().lines(Block([*statements]), ""))


class _Lister:
    def __init__(self) -> None:
        self._numbers: dict[Any, int] = {}

    def lines(self, block: Block, indent: str) -> Iterator[str]:
        for statement in block.statements:
            if isinstance(statement, Instruction):
                result = f"{self._shown(statement.result)} = " if statement.result else ""
                target = f" {self._shown(statement.target)}" if statement.target else ""
                if isinstance(statement.target, Message):
                    target = "".join(f' "{x}"' for x in statement.target.pieces)
                elif isinstance(statement.target, Check):
                    target = " checked"
                operands = self._shown(*statement.operands)
                yield f"{indent}{result}{statement.operation}{target}({operands})"
            elif isinstance(statement, If):
                results = f"{self._shown(*statement.results)} = " if statement.results else ""
                yield f"{indent}{results}if {self._shown(statement.condition)}"
                yield from self.lines(statement.then, indent + "  ")
                if statement.otherwise.statements or statement.results:
                    yield f"{indent}else"
                    yield from self.lines(statement.otherwise, indent + "  ")
            elif isinstance(statement, Loop):
                yield indent + self._header(statement)
                yield from self.lines(statement.body, indent + "  ")
            else:
                yield f"{indent}scope {self._shown(statement.label)}"
                yield from self.lines(statement.body, indent + "  ")
        if block.outputs:
            yield f"{indent}give {self._shown(*block.outputs)}"

    def _header(self, loop: Loop) -> str:
        if span := loop.range:
            kind = "" if span.kind is LoopKind.SERIAL else f"{span.kind.name.lower()} "
            kind += "backwards " * span.is_backwards
            text = "{}loop {} from {} to {}".format(kind, *map(self._shown, span[:3]))
        else:
            text = f"loop while {self._shown(loop.again)}"
        for initial, current, result in loop.carried:
            text += ", {} from {} giving {}".format(*map(self._shown, (current, initial, result)))
        return text

    def _shown(self, *items: Any) -> str:
        return ", ".join(
            str(x.constant)
            if isinstance(x, Value) and x.constant is not None
            else f"{getattr(x, 'name', '')}%{self._numbers.setdefault(x, len(self._numbers))}"
            for x in items
        )
