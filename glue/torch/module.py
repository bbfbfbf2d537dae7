"""`Op.as_module`. Pickled models name this class, so moving it needs an entry in _moved.py."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch


class OperatorModule(torch.nn.Module):  # type: ignore[misc]
    """An operator with some arguments set. Those that are tensors move and save with the model."""

    def __init__(self, operator: Any, arguments: Mapping[str, Any]) -> None:
        super().__init__()
        self._operator = operator
        self._read_eval_parameters()
        self._constants: dict[str, Any] = {}
        self._tensors: list[str] = []
        for name, value in arguments.items():
            self._set_argument(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._read_eval_parameters()

    def _read_eval_parameters(self) -> None:
        """Dynamo can read a module's own dict, but not through an operator to its class."""
        self._eval_parameters = {**getattr(self._operator, "eval_parameters", {})}

    def __getattr__(self, name: str) -> Any:
        constants = vars(self).get("_constants", {})
        return constants[name] if name in constants else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        """As with torch's own modules, `module.p = 0` changes what the next call is given."""
        is_made = "_tensors" in vars(self)
        is_argument = is_made and name in self._operator.__signature__.parameters
        if is_argument and name not in (*self._tensors, "training"):
            self._set_argument(name, value)
        else:
            super().__setattr__(name, value)

    def _set_argument(self, name: str, value: Any) -> None:
        if not isinstance(value, torch.Tensor):
            self._constants = {**self._constants, name: value}
            return
        self._constants = {k: x for k, x in self._constants.items() if k != name}
        self._tensors = [*self._tensors, name]
        is_learnt = isinstance(value, torch.nn.Parameter)
        (self.register_parameter if is_learnt else self.register_buffer)(name, value)

    def forward(self, *inputs: Any, **named: Any) -> Any:
        if self._eval_parameters and inputs and isinstance(inputs[0], torch.fx.Proxy):
            # torch.fx would fix the present mode in its graph, unless that calls this module.
            tracer = inputs[0].tracer
            if tracer.root is not self:
                return tracer.create_proxy(
                    "call_module", tracer.path_of_module(self), inputs, named
                )
        tensors = {name: getattr(self, name) for name in self._tensors}
        arguments = dict(**self._constants, **tensors, **named)
        if not self.training:
            arguments.update(self._eval_parameters)
        return self._operator(*inputs, **arguments)

    def extra_repr(self) -> str:
        constants = (f"{name}={value!r}" for name, value in self._constants.items())
        return ", ".join([self._operator.__name__, *constants, *self._tensors])
