"""Registers operators with torch.library, once each, whatever other threads or Ctrl-C do."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from mobula_ops import _forks


class Definition(NamedTuple):
    """Everything about a library operator except its name."""

    schema: str
    # The implementation for each dispatch key.
    kernels: Mapping[str, Callable[..., Any]]
    fake: Callable[..., Any]
    tags: tuple[Any, ...] = ()


@functools.lru_cache(maxsize=1024)
def named(function: Any, name: str) -> Any:
    """The same autograd Function under an operator's name, which grad_fn and the profiler show."""
    return type(function)(name, (function,), {"__module__": function.__module__})


_operators: dict[tuple[str, str], Any] = {}


def define(namespace: str, name: str, definition: Definition) -> Any:
    """Returns that operator of `torch.ops`, and first registers it if that is still to do.

    The name may end with a dot and an overload's name.
    """
    key = namespace, name
    if key not in _operators:
        with _forks.unsplit:
            if key not in _operators:
                _operators[key] = _registered(namespace, name, definition)
    return _operators[key]


def _registered(namespace: str, name: str, definition: Definition) -> Any:
    """Each step may be repeated, so after Ctrl-C the next use completes the work."""
    schema, kernels, fake, tags = definition
    library, operators = _library(namespace), getattr(torch.ops, namespace)
    packet, _, overload = name.partition(".")
    if not hasattr(getattr(operators, packet, None), overload or "default"):
        library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, *tags))
    for key, kernel in kernels.items():
        library.impl(name, kernel, key, allow_override=True)
    torch.library.register_fake(f"{namespace}::{name}", fake, lib=library, allow_override=True)
    return getattr(getattr(operators, packet), overload or "default")


@functools.cache
def _library(namespace: str) -> Any:
    """It is kept for good, because an operator lasts only as long as its library does."""
    return torch.library.Library(namespace, "FRAGMENT")
