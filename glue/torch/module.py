"""`Op.as_module`. Pickled models name this class, so moving it needs an entry in _moved.py."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch


class OperatorModule(torch.nn.Module):  # type: ignore[misc]
    """An operator with some arguments set. Those that are tensors move and save with the model."""

    def __init__(self, operator: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
        super().__init__()
        self._operator = operator
        self._read_eval_parameters()
        self._constants = {k: v for k, v in arguments.items() if not isinstance(v, torch.Tensor)}
        self._tensors = [name for name in arguments if name not in self._constants]
        for name in self._tensors:
            is_learnt = isinstance(arguments[name], torch.nn.Parameter)
            (self.register_parameter if is_learnt else self.register_buffer)(name, arguments[name])

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._read_eval_parameters()

    def _read_eval_parameters(self) -> None:
        """Dynamo can read a module's own dict, but not through an operator to its class."""
        self._eval_parameters = {**getattr(self._operator, "eval_parameters", {})}

    def forward(self, *inputs: Any, **named: Any) -> Any:
        tensors = {name: getattr(self, name) for name in self._tensors}
        arguments = dict(**self._constants, **tensors, **named)
        if not self.training:
            arguments.update(self._eval_parameters)
        return self._operator(*inputs, **arguments)

    def extra_repr(self) -> str:
        constants = (f"{name}={value!r}" for name, value in self._constants.items())
        return ", ".join([self._operator.__name__, *constants, *self._tensors])
