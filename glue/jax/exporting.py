"""Writes a pass for jax.export, as a custom call that templates/export/for_xla.h serves."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Mapping
from typing import Any

import jax

from mobula_ops._memory.protocol import Array, Description
from mobula_ops._operators import exported
from mobula_ops._operators.call import Call
from mobula_ops.glue.jax.arrays import holder_of, is_lacking


def described(call: Call) -> exported.ExportedCall:
    name, rule = call.record.name, call.record.for_export
    if not rule:
        reason = "it is a class, or a derivative other than the gradient"
        raise exported.refusal(name, reason)
    found = rule(call)
    for parameter in found.variables:
        raise exported.refusal(name, f"its parameter '{parameter}' is not a plain number")
    for y in filter(is_lacking, call.outputs[: len(found.outputs)]):
        raise exported.refusal(name, f"JAX has no {y.dtype} without jax_enable_x64")
    return found


def custom_call(
    call: exported.ExportedCall,
    operands: Mapping[str, Array],
    results: Mapping[str, Description],
    suffix: str = "",
) -> list[Array]:
    _declare_stable(call.graph_name)
    holders = [*map(holder_of, results.values())]
    function: Any = jax.ffi.ffi_call(call.graph_name, holders, vmap_method="sequential")
    return [*function(*operands.values(), call=call.text(operands, results, suffix))]


def _declare_stable(target: str) -> None:
    """JAX has no public way to do so. Without it, its error says how to switch off the check."""
    with contextlib.suppress(ImportError, AttributeError):
        module = importlib.import_module("jax._src.export._export")
        module._CUSTOM_CALL_TARGETS_GUARANTEED_STABLE.add(target)
