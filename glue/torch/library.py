"""Each operator as `torch.ops.mobula.Name`, for the modes that trace or transform a program.

    Name(Tensor[] tensors, SymInt[] integers, str recipe, *, Device device) -> Tensor[]

node.py explains the arguments. The results are all outputs, and a digest of the state that forward
left. `device` only tells checkpointing whose random generator to replay. Exported programs store
these calls, so the schema cannot change.

This is the default overload, which can serve any operator that does not write in place. The
autograd here serves the named overloads of schemas.py too, and running.py does the work of both.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from mobula_ops._memory.protocol import Array
from mobula_ops._operators import lost_gradients, stateless
from mobula_ops._operators.record import Arrays, Flags
from mobula_ops._operators.saved import changed
from mobula_ops.glue.torch import batches, internals, recomputing, running, second_order, transforms
from mobula_ops.glue.torch.defining import Definition, define, named
from mobula_ops.glue.torch.node import Node, device_of
from mobula_ops.glue.torch.schema_text import identifier
from mobula_ops.glue.torch.symbolic import RECORDING
from mobula_ops.glue.torch.tensors import TORCH_DTYPES, description_of


def library_operator(name: str) -> Any:
    """Defines it on first use. Operators of one name share it, and the recipe tells them apart."""
    define("mobula_ops", "backward", _BACKWARD)
    define("mobula_ops", "backward_that_waits", _BACKWARD._replace(tags=internals.WAITING))
    define("mobula_ops", "digest", _DIGEST)
    return define("mobula", identifier(name), _FORWARD)


def dispatch(node: Node, tensors: Arrays) -> Any:
    with recomputing.recording(node):
        if node.route:
            return node.route(node, tensors)
        operator = library_operator(node.name)
        return operator(list(tensors), node.integers, node.text, device=device_of(tensors))


def forward_with_autograd(node: Node, tensors: Arrays) -> list[Array]:
    """Gives what the node's overload does."""
    records = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    # Forward mode works only through `apply`. A function that is being compiled may have begun it
    # without setting the level.
    may_hide_level = torch.compiler.is_compiling() and not torch.compiler.is_exporting()
    if records or internals.forward_level() >= 0 or may_hide_level:
        return [*apply(node, tensors)][: len(node.outputs) if node.is_named else None]
    with internals.below_autograd():
        return [*dispatch(node, tensors)]


def apply(node: Node, tensors: Arrays) -> Arrays:
    """Runs the node under autograd. Gives its outputs, and then its digest if it has one."""
    return named(Forward, node.name).apply(node, *tensors)  # type: ignore[no-any-return]


class Forward(torch.autograd.Function):  # type: ignore[misc]
    """The operator's autograd. torch.func would not accept torch.library.register_autograd."""

    @staticmethod
    def forward(node: Node, *tensors: Array) -> tuple[Array, ...]:
        with internals.below_autograd():
            results = dispatch(node, tensors)
            if node.is_named and node.has_digest:
                return *results, torch.ops.mobula_ops.digest(results[0])
        return tuple(results)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Arrays) -> None:
        ctx.node, *tensors = inputs
        saved = [
            y for y, (_, _, is_saved) in zip(output, ctx.node.outputs, strict=False) if is_saved
        ]
        digest = output[len(ctx.node.outputs) :]
        ctx.save_for_forward(*tensors, *saved, *digest)
        dropped = unread(ctx.node, tensors, ctx.needs_input_grad[1:])
        ctx.inputs = [*map(description_of, tensors[: sum(ctx.node.present)])]
        kept = [None if k in dropped else x for k, x in enumerate(tensors)]
        ctx.save_for_backward(*kept, *saved, *digest)
        ctx.mark_non_differentiable(*output[ctx.node.visible :])

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> tuple[Array | None, ...]:
        node: Node = ctx.node
        wanted = [*ctx.needs_input_grad[1:]]
        # The graph may have been recorded while this parameter was a constant.
        if any(wanted[sum(node.present) :]):
            raise lost_gradients.refusal(node.name, "a parameter requires a gradient")
        tensors = [*ctx.saved_tensors, *gradients[: node.visible]]
        for k, before in enumerate(ctx.inputs):
            if tensors[k] is None:  # Backward does not read it, so only its description is needed.
                dtype = TORCH_DTYPES[before.dtype.name]
                zero = torch.zeros((), dtype=dtype, device=gradients[0].device)
                tensors[k] = zero.expand(before.shape)
            elif (now := description_of(tensors[k])) != before:
                raise changed(node.name, node.label(k), before, now)
        return None, *_gradients(wanted, node, tensors)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Array | None) -> tuple[Array | None, ...]:
        node, tensors = ctx.node, ctx.saved_tensors[: len(tangents)]
        call = node.call(tensors, RECORDING)
        given = _after_forward(ctx.saved_tensors[-1] if node.has_digest else None, tangents)
        results = transforms.tangents(call, node.spread(tensors), node.spread(given))
        # The hidden outputs and the digest have no tangents.
        return *results, *[None] * (len(node.outputs) - node.visible + node.has_digest)

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], node: Node, *tensors: Array) -> Any:
        record, size, dims = node.recipe.record, info.batch_size, in_dims[1:]
        run = transforms.following_randomness(record, info.randomness, apply)
        may_merge = transforms.may_merge(record, info.randomness)
        if may_merge and (outputs := batches.forward(run, node, size, dims, tensors)):
            return tuple(outputs), 0
        return transforms.map_samples(lambda *item: run(node, item), size, dims, tensors)


def unread(node: Node, tensors: Arrays, wanted: Flags) -> list[int]:
    """The positions of the tensors whose values backward does not need."""
    # Where forward leaves state, it has to be repeated, on all its inputs.
    if node.recipe.record.state_rules or not any(wanted):
        return []
    flags = node.call(tensors, RECORDING, will_run=False).kept_inputs(node.spread(wanted, False))
    return [k for k, is_kept in enumerate(itertools.compress(flags, node.present)) if not is_kept]


def _gradients(wanted: Flags, node: Node, tensors: Arrays) -> Arrays:
    """A gradient or None for each of forward's tensors. `Node.split` explains backward's."""

    def unseen(tensors: Arrays) -> Any:
        ours = torch.ops.mobula_ops
        backward = ours.backward_that_waits if node.recipe.record.may_wait else ours.backward
        with internals.below_autograd():
            return backward(list(tensors), node.integers, node.text, wanted)

    recorded = functools.partial(_recorded_backward, node, wanted)
    of_batch = functools.partial(
        batches.backward, functools.partial(_gradients, wanted), node, wanted
    )
    return second_order.gradients(
        second_order.BackwardPass(unseen, recorded, of_batch), tensors, wanted
    )


def _recorded_backward(node: Node, wanted: Flags, tensors: Arrays) -> Arrays:
    given, outputs, digest, gradients = node.split(tensors)
    if not node.recipe.record.state_rules:
        gradients = _after_forward(digest, gradients)
    elif digest is not None and not gradients[0].is_meta and torch.func.debug_unwrap(digest).any():
        raise second_order.refusal(node.name, "may read state that forward left on self")
    call = node.call(given, RECORDING)
    call.settle_shapes(gradients)
    saved = call.record.select_saved(node.spread(given), outputs)
    return second_order.recorded_backward(call, gradients, node.spread(wanted, False), saved)


def _after_forward(digest: Array | None, tensors: Arrays) -> Arrays:
    """The same values, which in a compiled graph now wait for forward's digest.

    This serves a derivative that is made of other operators, which cannot take the digest.
    """
    if digest is None or not torch.compiler.is_compiling():
        return tensors
    always = digest >= stateless.UNKNOWN
    return [x if x is None else x.where(always, torch.zeros_like(x)) for x in tensors]


def _default_kernel(function: Callable[[Node, Arrays], list[Array]]) -> Callable[..., list[Array]]:
    return lambda tensors, integers, text, **_: function(Node(integers, text), tensors)


_FORWARD = Definition(
    "(Tensor[] tensors, SymInt[] integers, str recipe, *, Device device) -> Tensor[]",
    {
        "CompositeExplicitAutograd": _default_kernel(running.forward),
        "Autograd": _default_kernel(forward_with_autograd),
    },
    _default_kernel(running.fake_forward),
    # It may be random, and then checkpointing must replay torch's generator.
    (torch.Tag.nondeterministic_seeded, *internals.WAITING),
)
_BACKWARD = Definition(
    "(Tensor[] tensors, SymInt[] integers, str recipe, bool[] wanted) -> Tensor[]",
    {"CompositeExplicitAutograd": running.backward},
    running.fake_backward,
)
_DIGEST = Definition(
    "(Tensor first_output) -> Tensor",
    {"CompositeExplicitAutograd": running.digest_of},
    running.fake_digest,
)
