"""The ways into the frameworks' graph modes. Importing this module imports no framework."""

from __future__ import annotations

import functools
import importlib
import sys
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from mobula_ops import _upward
from mobula_ops._errors import OperatorError, warn
from mobula_ops.glue.imports import when_imported
from mobula_ops.glue.mxnet.importing import import_mxnet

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


def torch_module(operator: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    from mobula_ops.glue.torch.module import OperatorModule

    _check_eval_parameters(operator)
    return OperatorModule(operator, arguments)


def onnx_translation(record: Record, function: Callable[..., Any]) -> dict[Any, Any]:
    from mobula_ops.glue.torch import onnx

    return onnx.translation_table(record, function)


def gluon_block(
    operator: Callable[..., Any], inputs: Collection[str], arguments: Mapping[str, Any]
) -> Any:
    import_mxnet()
    from mobula_ops.glue.mxnet.block import OperatorBlock

    _check_eval_parameters(operator)
    return OperatorBlock(operator, inputs, arguments)


def _check_eval_parameters(operator: Any) -> None:
    """A mistake would otherwise show only after the model has been trained."""
    declared, known = getattr(operator, "eval_parameters", {}), operator.__signature__.parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in known.values())
    if not (isinstance(declared, Mapping) and (takes_any or declared.keys() <= known.keys())):
        raise OperatorError(
            f"{operator.__name__}.eval_parameters must be a dict of some of its parameters, which "
            f"are among {[*known]}, not {declared!r}."
        )
