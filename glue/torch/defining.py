"""Registers operators with torch.library, once each, whatever other threads or Ctrl-C do."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from mobula_ops import _forks
from mobula_ops.glue.torch import internals


class Definition(NamedTuple):
    """Everything about a library operator except its name."""

    schema: str
    # The implementation for each dispatch key.
    kernels: Mapping[str, Callable[..., Any]]
    fake: Callable[..., Any]
    tags: tuple[Any, ...] = ()
    # Takes a call's positional and named arguments, and gives those that AOTInductor is to store.
    ahead_of_time: Callable[[Any, Any], tuple[Any, Any]] | None = None


class _Registration:
    """The steps that are left to register one operator. After Ctrl-C, the next use goes on."""

    def __init__(self, namespace: str, name: str, definition: Definition) -> None:
        self.namespace, self.name, self.definition = namespace, name, definition
        # An operator lasts only as long as its library does. Each has its own, so that at exit the
        # newest goes first. In the other order, torch aborts if two overloads have the same types.
        self.library = torch.library.Library(namespace, "FRAGMENT")
        self.operator: Any = None

    def complete(self) -> None:
        schema, kernels, fake, tags, ahead_of_time = self.definition
        operators = getattr(torch.ops, self.namespace)
        name, _, overload = self.name.partition(".")
        if not hasattr(getattr(operators, name, None), overload or "default"):
            self.library.define(self.name + schema, tags=(torch.Tag.pt2_compliant_tag, *tags))
        for key, kernel in kernels.items():
            self.library.impl(self.name, kernel, key, allow_override=True)
        torch.library.register_fake(
            f"{self.namespace}::{self.name}", fake, lib=self.library, allow_override=True
        )
        operator = getattr(getattr(operators, name), overload or "default")
        if ahead_of_time:
            internals.rewrite_for_aot_inductor(operator, ahead_of_time, self.library)
        self.operator = operator


@functools.lru_cache(maxsize=1024)
def named(function: Any, name: str) -> Any:
    """The same autograd Function under an operator's name, which grad_fn and the profiler show."""
    return type(function)(name, (function,), {"__module__": function.__module__})


_registrations: dict[tuple[str, str], _Registration] = {}


def define(namespace: str, name: str, definition: Definition) -> Any:
    """Returns that operator of `torch.ops`, and first registers it if that is still to do.

    The name may end with a dot and an overload's name.
    """
    key = namespace, name
    if key not in _registrations or _registrations[key].operator is None:
        with _forks.unsplit:
            if key not in _registrations:
                _registrations[key] = _Registration(namespace, name, definition)
            if _registrations[key].operator is None:
                _registrations[key].complete()
    return _registrations[key].operator
