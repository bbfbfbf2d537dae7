"""Each operator as `torch.ops.mobula.Name`, for the modes that trace or transform a program.

    Name(Tensor[] tensors, SymInt[] integers, str recipe, *, Device device) -> Tensor[]

node.py explains the arguments. The results are all outputs, and a digest of the state that forward
left. `device` only tells checkpointing whose random generator to replay. Exported programs store
these calls, so the schema cannot change.

This is the default overload, which can serve any operator that does not write in place. The
functions here serve the named overloads of schemas.py too.
"""

from __future__ import annotations

import functools
import itertools
import keyword
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from mobula_ops._errors import OperatorError
from mobula_ops._memory.protocol import Array
from mobula_ops._operators import in_place, stateless
from mobula_ops._operators.record import Arrays, Flags
from mobula_ops._operators.writes import refusal
from mobula_ops.glue.torch import autocast, internals, second_order, transforms
from mobula_ops.glue.torch.defining import Definition, define
from mobula_ops.glue.torch.node import Node, device_of
from mobula_ops.glue.torch.symbolic import RECORDING
from mobula_ops.glue.torch.tensors import TENSORS, TORCH_DTYPES
from mobula_ops.glue.torch.writes import Watch

# The names that a schema or the namespace `torch.ops.mobula` takes for its own, besides keywords.
_RESERVED_NAMES = {"Ellipsis", "NoneType", "name", "_dir"}


def identifier(name: str) -> str:
    """The name, changed as little as a schema and the Python that torch generates require."""
    text = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
    return f"{text}_" if keyword.iskeyword(text) or text in _RESERVED_NAMES else text


def library_operator(name: str) -> Any:
    """Defines it on first use. Operators of one name share it, and the recipe tells them apart."""
    define("mobula_ops", "backward", _BACKWARD)
    return define("mobula", identifier(name), _FORWARD)


def dispatch(node: Node, tensors: Arrays) -> Any:
    if node.route:
        return node.route(node, tensors)
    operator = library_operator(node.name)
    return operator(list(tensors), node.integers, node.text, device=device_of(tensors))


def forward(node: Node, tensors: Arrays) -> list[Array]:
    record = node.recipe.record
    if record.is_in_place and not node.is_named:
        raise in_place.refusal(record, "but this graph was traced without that", "Trace it again.")
    new_call = functools.partial(node.call, tensors, TENSORS)
    (outputs, digest), changed = _run(
        node, tensors, stateless.forward, new_call, node.spread(tensors)
    )
    for label in changed:
        raise refusal(node.name, label, "a graph")
    if node.is_named and digest:
        raise OperatorError(
            f"{node.name}.forward now leaves state for backward, which it did not when this graph "
            "was traced. Trace it again."
        )
    return outputs if node.is_named else [*outputs, _as_tensor(digest)]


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


def _as_tensor(digest: int) -> Array:
    return torch.tensor(digest, dtype=torch.int64, device="cpu")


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
    return (
        outputs if node.is_named else [*outputs, torch.empty((), dtype=torch.int64, device="cpu")]
    )


def forward_with_autograd(node: Node, tensors: Arrays) -> list[Array]:
    records = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    # Forward mode works only through `apply`.
    is_needed = records or internals.forward_level() >= 0
    return list((Forward.apply if is_needed else Forward.forward)(node, *tensors))


class Forward(torch.autograd.Function):  # type: ignore[misc]
    """The operator's autograd. torch.func would not accept torch.library.register_autograd."""

    @staticmethod
    def forward(node: Node, *tensors: Array) -> tuple[Array, ...]:
        with internals.below_autograd():
            return tuple(dispatch(node, tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Arrays) -> None:
        ctx.node, *tensors = inputs
        saved = [
            y for y, (_, _, is_saved) in zip(output, ctx.node.outputs, strict=False) if is_saved
        ]
        digest = output[len(ctx.node.outputs) :]
        ctx.save_for_forward(*tensors, *saved, *digest)
        # Through the default overload every input is saved, since forward may have to be repeated.
        unread = _unread(ctx.node, tensors, ctx.needs_input_grad[1:]) if ctx.node.is_named else []
        ctx.unread = {k: (tensors[k].shape, tensors[k].dtype, tensors[k].device) for k in unread}
        kept = [None if k in unread else x for k, x in enumerate(tensors)]
        ctx.save_for_backward(*kept, *saved, *digest)
        ctx.mark_non_differentiable(*output[ctx.node.visible :])

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> tuple[Array | None, ...]:
        node: Node = ctx.node
        needed = ctx.needs_input_grad[1:]
        wanted = [is_needed and k < sum(node.present) for k, is_needed in enumerate(needed)]
        if not any(wanted):
            return (None,) * (1 + len(wanted))

        def unseen(tensors: Arrays) -> Any:
            with internals.below_autograd():
                return torch.ops.mobula_ops.backward(
                    list(tensors), node.integers, node.text, wanted
                )

        recorded = functools.partial(_recorded_backward, node, wanted)
        tensors = [*ctx.saved_tensors, *gradients[: node.visible]]
        for k, (shape, dtype, device) in ctx.unread.items():  # Only its description is needed.
            tensors[k] = torch.zeros((), dtype=dtype, device=device).expand(shape)
        return None, *second_order.gradients(unseen, recorded, tensors, wanted)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Array | None) -> tuple[Array | None, ...]:
        node, tensors = ctx.node, ctx.saved_tensors[: len(tangents)]
        call = node.call(tensors, RECORDING)
        results = transforms.tangents(call, node.spread(tensors), node.spread(tangents))
        # The hidden outputs and the digest have no tangents.
        return *results, *[None] * (len(node.outputs) - node.visible + (not node.is_named))

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], node: Node, *tensors: Array) -> Any:
        record, dims = node.recipe.record, in_dims[1:]
        if record.batch and len(tensors) == sum(node.present):
            flags = [dim is not None for dim in dims]
            batch = [
                x if d is None else x.movedim(d, 0) for x, d in zip(tensors, dims, strict=True)
            ]
            sample = [x.new_empty(x.shape[1:]) if flags[k] else x for k, x in enumerate(batch)]
            call = node.call(sample, RECORDING)
            outputs = record.batch(
                call, transforms.OPERATIONS, node.spread(batch), node.spread(flags, False)
            )
            return (*outputs, _as_tensor(0)), (*[0] * len(outputs), None)
        # Only torch's generator for the CPU is followed, and a tracer runs nothing.
        is_traced = torch.compiler.is_compiling() or internals.is_in_fake_mode()
        follows = info.randomness != "different" and not is_traced
        start = torch.default_generator.get_state() if follows and record.may_be_random else None

        def run(*sample: Array) -> Any:
            if start is not None:
                torch.default_generator.set_state(start)
            outputs = Forward.apply(node, *sample)
            is_forbidden = start is not None and info.randomness == "error"
            if is_forbidden and not torch.equal(start, torch.default_generator.get_state()):
                raise OperatorError(
                    f"{node.name} is random. Give vmap randomness='different' or 'same'."
                )
            return outputs

        return transforms.map_samples(run, info.batch_size, dims, tensors)


def _unread(node: Node, tensors: Arrays, wanted: Flags) -> list[int]:
    """The positions of the tensors whose values backward does not need."""
    if not any(wanted):
        return []
    flags = node.call(tensors, RECORDING, will_run=False).kept_inputs(node.spread(wanted, False))
    return [k for k, is_kept in enumerate(itertools.compress(flags, node.present)) if not is_kept]


def _backward(tensors: Arrays, integers: Sequence[int], text: str, wanted: Flags) -> list[Array]:
    node = Node(integers, text)
    given, outputs, digest, gradients = node.split(tensors)
    new_call, saved = functools.partial(node.call, given, TENSORS), (node.spread(given), outputs)
    state = 0 if digest is None else digest.item()
    arguments = new_call, gradients, node.spread(wanted, False), saved, state
    kept = [*given, *(y for y in outputs if y is not None)]
    results, changed = _run(node, kept, stateless.backward, *arguments)
    for label in changed:
        raise OperatorError(
            f"{node.name}.backward writes to its {label}, which a graph does not allow. Write to a "
            "new array instead."
        )
    return [result for result in results if result is not None]


def _fake_backward(tensors: Arrays, integers: Any, text: str, wanted: Any) -> list[Array]:
    return [
        x.new_empty(x.shape) for x, is_wanted in zip(tensors, wanted, strict=False) if is_wanted
    ]


def _recorded_backward(node: Node, wanted: Flags, tensors: Arrays) -> Arrays:
    given, outputs, digest, gradients = node.split(tensors)
    if digest is not None and not gradients[0].is_meta and torch.func.debug_unwrap(digest).any():
        raise second_order.refusal(node.name, "may read state that forward left on self")
    call = node.call(given, RECORDING)
    call.settle_shapes(gradients)
    saved = call.record.select_saved(node.spread(given), outputs)
    return second_order.recorded_backward(call, gradients, node.spread(wanted, False), saved)


def _default_kernel(function: Callable[[Node, Arrays], list[Array]]) -> Callable[..., list[Array]]:
    return lambda tensors, integers, text, **_: function(Node(integers, text), tensors)


_FORWARD = Definition(
    "(Tensor[] tensors, SymInt[] integers, str recipe, *, Device device) -> Tensor[]",
    {
        "CompositeExplicitAutograd": _default_kernel(forward),
        "Autograd": _default_kernel(forward_with_autograd),
    },
    _default_kernel(fake_forward),
    # It may be random, and then checkpointing must replay torch's generator.
    (torch.Tag.nondeterministic_seeded,),
)
_BACKWARD = Definition(
    "(Tensor[] tensors, SymInt[] integers, str recipe, bool[] wanted) -> Tensor[]",
    {"CompositeExplicitAutograd": _backward},
    _fake_backward,
)
