"""What the library operators do: run a node's forward or backward, or only describe its results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import torch

from mobula_ops._errors import OperatorError
from mobula_ops._memory.protocol import Array
from mobula_ops._operators import in_place, stateless
from mobula_ops._operators.record import Arrays, Flags
from mobula_ops._operators.writes import refusal
from mobula_ops.glue.torch import autocast, internals, recomputing
from mobula_ops.glue.torch.node import Node, device_of
from mobula_ops.glue.torch.tensors import TENSORS, TORCH_DTYPES
from mobula_ops.glue.torch.writes import Watch

# The node of an eager call that a dispatch mode is being shown, and a function that runs that call.
shown: ContextVar[tuple[Node, Callable[[Arrays], list[Array]]] | None] = ContextVar(
    "shown", default=None
)


def forward(node: Node, tensors: Arrays) -> list[Array]:
    if (eager := shown.get()) and eager[0].recipe.details == node.recipe.details:
        outputs = eager[1](node.spread(tensors))
        return outputs if node.is_named else [*outputs, _as_tensor(0, device_of(tensors))]
    record = node.recipe.record
    if record.is_in_place and not node.is_named:
        raise in_place.refusal(record, "but this graph was traced without that", "Trace it again.")
    new_call = functools.partial(node.call, tensors, TENSORS)
    arguments = new_call, node.spread(tensors)
    with recomputing.running(node, device_of(tensors)):
        (outputs, digest), changed = _run(node, tensors, stateless.forward, *arguments)
    for label in changed:
        raise refusal(node.name, label, "a graph")
    if not node.is_named:
        return [*outputs, _as_tensor(digest, device_of(tensors))]
    if node.has_digest:
        outputs[0].untyped_storage().mobula_digest = digest
    elif digest:
        raise OperatorError(
            f"{node.name}.forward now leaves state for backward, which it did not when this graph "
            "was traced. Trace it again."
        )
    return outputs  # type: ignore[no-any-return]


def digest_of(first_output: Array) -> Array:
    """A named overload returns only the outputs, and leaves its digest with the first of them."""
    digest = getattr(first_output.untyped_storage(), "mobula_digest", stateless.UNKNOWN)
    return _as_tensor(digest, first_output.device)


def fake_digest(first_output: Array) -> Array:
    return first_output.new_empty((), dtype=torch.int64)


def _as_tensor(digest: int, device: Any) -> Array:
    return torch.full((), digest, dtype=torch.int64, device=device)


def fake_forward(node: Node, tensors: Arrays) -> list[Array]:
    device = device_of(tensors)

    def length(value: Any) -> Any:
        if type(value) is not int or value >= 0:
            return value
        if device.type == "meta" and internals.current_trace(tensors) is None:
            raise OperatorError(f"{node.name} needs real data to tell the size of its output.")
        return torch.library.get_ctx().new_dynamic_size()

    outputs = [
        torch.empty([*map(length, shape)], dtype=TORCH_DTYPES[dtype], device=device)
        for (dtype, _, _), shape in zip(node.outputs, node.shapes(), strict=True)
    ]
    return outputs if node.is_named else [*outputs, fake_digest(outputs[0])]


def backward(tensors: Arrays, integers: Sequence[int], text: str, wanted: Flags) -> list[Array]:
    node = Node(integers, text)
    given, outputs, digest, gradients = node.split(tensors)
    new_call, saved = functools.partial(node.call, given, TENSORS), (node.spread(given), outputs)
    # Reading a digest makes the host wait for a GPU, so only one that may matter is read.
    may_matter = digest is not None and node.recipe.record in stateless.leaving_state
    arguments = new_call, gradients, node.spread(wanted, False), saved, may_matter and digest.item()
    kept = [*given, *(y for y in outputs if y is not None)]
    results, changed = _run(node, kept, stateless.backward, *arguments)
    for label in changed:
        raise OperatorError(
            f"{node.name}.backward writes to its {label}, which a graph does not allow. Write to a "
            "new array instead."
        )
    return [result for result in results if result is not None]


def fake_backward(tensors: Arrays, integers: Any, text: str, wanted: Any) -> list[Array]:
    return [
        x.new_empty(x.shape) for x, is_wanted in zip(tensors, wanted, strict=False) if is_wanted
    ]


def _run(node: Node, tensors: Arrays, function: Any, *args: Any) -> tuple[Any, list[str]]:
    """Runs forward or backward. Returns its result, and a label for each undeclared change."""
    record, watched = node.recipe.record, {}
    if record.may_write_inputs:
        written = record.written(node.spread(tensors))
        declared = [sum(node.present[:k]) for k in written]
        watched = {k: x for k, x in enumerate(tensors) if k not in declared}
    watch = Watch(watched)
    run = functools.partial(internals.run_without_grad, watch.run, function, *args)
    with internals.counting_writes():
        result = autocast.run_without(device_of(tensors).type, run)
    return result, [*map(node.label, watch.changed())]
