"""Keeps backward from drawing other random numbers than forward, where torch runs forward again.

A compiler is told to keep or to replay each draw. Where torch offers neither, the call is refused.
"""

from __future__ import annotations

import contextlib
import itertools
import json
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.checkpoint import CheckpointPolicy

from mobula_ops._errors import OperatorError, about
from mobula_ops._memory.protocol import Array
from mobula_ops.glue.torch import internals
from mobula_ops.glue.torch.node import Node
from mobula_ops.glue.torch.tensors import graph_being_made, is_float

_CONTROL_FLOW = "torch.cond, or another higher-order operator,"
# Two fields in the recipe of a compiled graph's node: whether the graph draws the call's seed, and
# the error to raise if the call draws from torch's generator itself.
_DRAWS, _IF_RANDOM = "draws", "if random"
_ADVICE = "Draw a seed outside that function, and pass it as `seed=`."


def refusal(name: str, repeater: str) -> OperatorError:
    return OperatorError(
        f"{name} is random, but {repeater} runs it again for backward, which would then get other "
        f"numbers than forward. {_ADVICE}"
    )


def refuse_new_seed() -> None:
    """Raises if a seed that is drawn now would replace forward's. The message has no subject."""
    if internals.is_in_backward() and internals.is_in_unseeded_checkpoint():
        raise OperatorError(
            "would be drawn anew for backward, since a checkpoint with preserve_rng_state=False "
            f"runs its function again. {_ADVICE}"
        )


@contextlib.contextmanager
def recording(node: Node) -> Iterator[None]:
    """Goes round a node's dispatch, and sees to the draws that make_fx has recorded for it."""
    with _new_nodes() as calls:
        yield
    if not (calls and (node.recipe.record.takes_seed or node.recipe.record.may_be_random)):
        return
    seeds = _integer_draws(calls)
    if internals.is_in_backward_of_control_flow():
        if seeds:
            raise refusal(node.name, _CONTROL_FLOW)
        _set_field(calls, _IF_RANDOM, str(refusal(node.name, _CONTROL_FLOW)))
    if not torch.compiler.is_exporting():
        _set_field(calls if seeds else [], _DRAWS, True)
        for draw in (*seeds, *filter(_is_draw, calls)):
            _keep_or_replay(draw, is_small=draw in seeds)


@contextlib.contextmanager
def running(node: Node, device: Any) -> Iterator[None]:
    """Goes round a node's forward, for the checks that must wait until the graph runs."""
    if node.recipe.details.get(_DRAWS):
        with about(f"{node.name}(): 'seed'"):
            refuse_new_seed()
    # A class may draw from torch's generator itself.
    before = node.recipe.details.get(_IF_RANDOM) and _generator_states(device)
    yield
    if before and not all(map(torch.equal, before, _generator_states(device))):
        raise OperatorError(node.recipe.details[_IF_RANDOM])


@contextlib.contextmanager
def refusing_own_draws(message: str) -> Iterator[None]:
    """Each call that is recorded inside this will raise, if it draws from torch's generator."""
    with _new_nodes() as calls:
        yield
    _set_field(calls, _IF_RANDOM, message)


@contextlib.contextmanager
def _new_nodes() -> Iterator[list[Any]]:
    """Gives a list, which afterwards holds the nodes that make_fx has recorded meanwhile."""
    graph, added = graph_being_made(), list[Any]()
    count = graph and len(graph.nodes)
    yield added
    if graph:
        added += itertools.islice(reversed(graph.nodes), len(graph.nodes) - count)


def _set_field(calls: list[Any], name: str, value: object) -> None:
    """Sets it in each call's recipe, which is its only argument that is text."""
    for call in calls:
        if getattr(call.target, "namespace", None) == "mobula":
            call.args = tuple(
                json.dumps(json.loads(x) | {name: value}) if isinstance(x, str) else x
                for x in call.args
            )


def _generator_states(device: Any) -> list[Array]:
    # A CUDA graph is captured only after a run that has been checked.
    can_read_gpu = device.type == "cuda" and not torch.cuda.is_current_stream_capturing()
    of_gpu = [torch.cuda.get_rng_state(device)] if can_read_gpu else []
    return [torch.get_rng_state(), *of_gpu]


def _is_draw(fx_node: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(fx_node.target, "tags", ())


def _integer_draws(calls: list[Any]) -> list[Any]:
    """The random nodes from which these calls' integer arguments are computed."""
    found, pending = {}, [*calls]
    while pending:
        for source in pending.pop().all_input_nodes:
            value = source.meta.get("val")
            is_integer = isinstance(value, torch.Tensor) and not is_float(value)
            if is_integer and source not in found:
                found[source] = _is_draw(source)
                pending.append(source)
    return [source for source, is_draw in found.items() if is_draw]


def _keep_or_replay(draw: Any, is_small: bool) -> None:
    budget = internals.memory_budget(draw)
    if budget == 0:
        # torch then keeps nothing, whatever it is told. But it replays the generator for this tag.
        draw.meta["recompute"] = CheckpointPolicy.PREFER_RECOMPUTE
        # Inductor would merge this overload with other draws, and lose the tag.
        if draw.target is torch.ops.aten.randint.low:
            draw.target = torch.ops.aten.randint.low_generator
            draw.update_kwarg("generator", None)
    elif is_small or "recompute" not in draw.meta:  # A checkpoint's own tag is safe too.
        # Under a budget, torch may try to keep the very tuple of a node with several results.
        can_keep = budget == 1 or isinstance(draw.meta.get("val"), torch.Tensor)
        policy = CheckpointPolicy.MUST_SAVE if can_keep else CheckpointPolicy.PREFER_RECOMPUTE
        draw.meta["recompute"] = policy
