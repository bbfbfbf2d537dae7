"""The core's ways into the frameworks' graph modes. Importing this imports no framework."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any

from mobula_ops._errors import warn
from mobula_ops.glue.imports import when_imported
from mobula_ops.glue.mxnet_import import import_mxnet


def announce(name: str) -> None:
    """Lets the frameworks open saved graphs that hold the operator of this name."""
    when_imported("torch", functools.partial(_register, "torch_library", name))
    when_imported("mxnet", functools.partial(_register, "mxnet_symbol", None))


def _register(module: str, name: str | None) -> None:
    try:
        found = importlib.import_module(f"mobula_ops.glue.{module}")
        if name is not None:
            found.library_operator(name)
    except Exception as error:  # It must not break the program's own `import torch`.
        warn(f"Operators will not work in {module.partition('_')[0]}'s graphs: {error!r}")


def is_dynamo_reading() -> bool:
    """True only in the program that torch.compile sees, never in one that is really running."""
    return "torch._dynamo" in sys.modules and sys.modules["torch.compiler"].is_dynamo_compiling()


def dynamo() -> Any:
    from mobula_ops.glue import torch_dynamo

    return torch_dynamo


def torch_module(operator: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    from mobula_ops.glue.torch_module import OperatorModule

    return OperatorModule(operator, arguments)


def gluon_block(
    operator: Callable[..., Any], inputs: Collection[str], arguments: Mapping[str, Any]
) -> Any:
    import_mxnet()
    from mobula_ops.glue.mxnet_block import OperatorBlock

    return OperatorBlock(operator, inputs, arguments)
