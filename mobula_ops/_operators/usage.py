"""Tells from a class's bytecode that its backward cannot read the outputs, so none need be kept."""

from __future__ import annotations

import dis
import itertools
from collections.abc import Iterator
from types import CodeType, FunctionType

_OUTPUTS = {"y", "Y"}
# With these, code reaches `self` without naming it.
_INDIRECT = {"super", "locals", "vars", "eval", "exec", "breakpoint", "f_locals"}
_ATTRIBUTE_STEPS = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR")
# What Python itself puts in a class.
_GENERATED = ("__dict__", "__weakref__", "__annotate_func__")


def may_read_outputs(cls: type) -> bool:
    """False only if no method hands `self` on, and none but forward names an output."""
    for base in cls.__mro__[:-1]:
        for name, member in vars(base).items():
            if isinstance(member, FunctionType) and name not in _GENERATED:
                code = member.__code__
                if not code.co_argcount or _may_read(code, code.co_varnames[0], name == "forward"):
                    return True
            elif hasattr(type(member), "__get__") and not (
                name in _GENERATED or isinstance(member, staticmethod | classmethod)
            ):
                return True
    return False


def _may_read(code: CodeType, receiver: str, is_forward: bool) -> bool:
    if not _INDIRECT.isdisjoint(code.co_names):
        return True
    for name in _attributes(code, receiver):
        if name is None or name == "forward" or name.startswith("__"):
            return True
        if name in _OUTPUTS and not is_forward:
            return True
    # A function that forward defines may be called by backward.
    inner = (c for c in code.co_consts if isinstance(c, CodeType) and receiver in c.co_freevars)
    return any(_may_read(c, receiver, False) for c in inner)


def _attributes(code: CodeType, receiver: str) -> Iterator[str | None]:
    """For each use of that variable, the attribute that is taken, or None for any other use."""
    steps = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for step, following in itertools.pairwise(steps):
        is_variable = step.opcode in dis.haslocal or step.opcode in dis.hasfree
        if not is_variable or step.opname in ("MAKE_CELL", "LOAD_CLOSURE"):
            continue
        # From Python 3.13, one instruction may load two.
        *earlier, last = step.argval if isinstance(step.argval, tuple) else [step.argval]
        if receiver in earlier:
            yield None
        elif last == receiver:
            yield following.argval if following.opname in _ATTRIBUTE_STEPS else None
