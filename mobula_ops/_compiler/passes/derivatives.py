"""Applies the derivative rules of ops.py, for forward mode and for reverse mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..building import Builder
from ..folding import converted
from ..ir import Instruction, Value
from ..ops import OPS


class Term:
    """A value with Python's operators, which write instructions. `~` is the logical not."""

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder, self.value = builder, value

    def __getattr__(self, operation: str) -> Callable[..., Term]:
        """`x.exp()` is the operation "exp" on x."""
        return lambda *others: self._apply(operation, self, *others)

    def _apply(self, operation: str, *operands: Term | float) -> Term:
        dtype = next(x.value.dtype for x in operands[::-1] if isinstance(x, Term))
        values: Any = [x.value if isinstance(x, Term) else converted(x, dtype) for x in operands]
        return Term(self.builder, self.builder.compute(operation, *values))

    def where(self, condition: Term, otherwise: Term | float = 0) -> Term:
        return self._apply("select", condition, self, otherwise)

    def equals(self, other: Term | float) -> Term:
        return self._apply("==", self, other)

    def __neg__(self) -> Term:
        return self._apply("negative", self)

    def __invert__(self) -> Term:
        return self._apply("!", self)


def _add_operator(method: str, symbol: str) -> None:
    setattr(Term, f"__{method}__", lambda x, y: x._apply(symbol, x, y))
    setattr(Term, f"__r{method}__", lambda x, y: x._apply(symbol, y, x))


_METHODS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "or": "|", "and": "&"}
for _method, _symbol in (_METHODS | {"lt": "<", "gt": ">"}).items():
    _add_operator(_method, _symbol)


def contribution(instruction: Instruction, values: Sequence[Value], k: int, d: Term) -> Any:
    """`d` times the derivative by operand k. `values` are the operands and the result.

    It is a Value, or None for zero.
    """
    rule = OPS[instruction.operation].derivative
    if isinstance(rule, str):
        generic = f"the derivative of {instruction.operation} is not known"
        reason = getattr(instruction.target, "reason", instruction.target) or rule or generic
        return d.builder.compute("unknown_derivative", d.value, target=reason)
    term = rule(d, *(Term(d.builder, value) for value in values))[k]
    return term.value if term else None
