"""The ways into the frameworks' graph modes. Importing this module imports no framework."""

from __future__ import annotations

import functools
import importlib
import sys
import weakref
from typing import TYPE_CHECKING, Any

from mobula_ops import _upward
from mobula_ops._errors import warn
from mobula_ops.glue.imports import when_imported

if TYPE_CHECKING:  # A program that only calls kernels should not wait for this import.
    from mobula_ops._operators.record import Record


def announce(record: Record) -> None:
    """Lets the frameworks open saved graphs that hold the operator."""
    when_imported("torch", functools.partial(_register, "torch.schemas", weakref.ref(record)))
    when_imported("mxnet", functools.partial(_register, "mxnet.custom_op", None))


def _register(module: str, reference: weakref.ref[Record] | None) -> None:
    try:
        found = importlib.import_module(f".{module}", __package__)
        if record := reference and reference():
            found.announce(record)
    except Exception as error:  # This must not break the program's own `import torch`.
        warn(f"Operators will not work in {module.partition('.')[0]}'s graphs: {error!r}")


def active_tracer() -> Any:
    """The module that handles calls while torch.compile reads a program, and otherwise None."""
    if "torch.compiler" in sys.modules and sys.modules["torch.compiler"].is_dynamo_compiling():
        from mobula_ops.glue.torch import dynamo

        return dynamo
    return None


_upward.active_tracer = active_tracer
