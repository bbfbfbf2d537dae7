"""Defines each operator's named overload, and sends calls through it. See schema_text.py."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

import torch

from mobula_ops import _upward
from mobula_ops._errors import OperatorError
from mobula_ops._memory.protocol import Array
from mobula_ops._operators.arguments import split
from mobula_ops._operators.record import Arrays, Parameters, Record
from mobula_ops.glue.torch import (
    ahead_of_time,
    autocast,
    eager,
    internals,
    library,
    planning,
    running,
)
from mobula_ops.glue.torch.defining import Definition, define
from mobula_ops.glue.torch.node import Node
from mobula_ops.glue.torch.schema_text import OURS, SchemaText

_Kernel = Callable[[Node, Arrays], Arrays]


def announce(record: Record) -> None:
    """Defines the overloads that a stored graph may name."""
    for schema in schemas_of(record):
        overload(schema)


def schemas_of(record: Record) -> list[Schema]:
    """The schemas that are ready before any call."""
    counts: tuple[int | None, ...] = (record.output_count,)
    if record.output_count is None:
        # An operator that writes needs a fixed number of results. Most have one, or none.
        counts = (1, 0) if record.is_in_place else (None, 1 + record.hidden_outputs)
    schemas = [Schema.of(record, count) for count in counts]
    # The overload that a graph names depends on `waits_for_gpu`, which may have changed since.
    waiting = (False, True) if record.state_rules or record.may_wait else (False,)
    return [x._replace(may_wait=y) for x in schemas for y in waiting]


def overload_for(node: Node) -> Any:
    """The operator of `torch.ops` that a node calls."""
    return overload(_schema_for(node)) if node.is_named else library.library_operator(node.name)


def _schema_for(node: Node) -> Schema:
    record, count = node.recipe.record, len(node.outputs)
    is_usual = record.is_in_place or count in (record.output_count, 1 + record.hidden_outputs)
    return Schema.of(record, count if is_usual else None)


def routed_node(
    record: Record, inputs: Arrays, parameters: Parameters, were_numpy: Arrays = ()
) -> tuple[Node, list[Array]]:
    """The node for a call, which knows its overload, and its tensors."""
    if record.is_in_place:
        eager.refuse_gradients(record, inputs)
    node, tensors = planning.plan_node(record, inputs, parameters, were_numpy)
    return routed(node), tensors


def routed(node: Node) -> Node:
    if node.is_named:
        node.route = _schema_for(node).send
    return node


class Schema(SchemaText):
    __slots__ = ()

    def send(self, node: Node, tensors: Arrays) -> Arrays:
        """Calls the overload. The parameters that are constant numbers go by name."""
        by_name = () if ahead_of_time.is_prepared(node) else self.parameters
        text, numbers = _without_numbers(node.text, by_name)
        found = overload(self)(*self._arguments(node, tensors), text, **numbers)
        outputs = [*found] if isinstance(found, list | tuple) else [] if found is None else [found]
        for position, k in self.aliases:
            outputs.insert(position, node.spread(tensors)[k])
        return outputs

    def _arguments(self, node: Node, tensors: Arrays) -> list[Any]:
        """Those before the recipe."""
        inputs, named = node.spread(tensors), len(self.inputs)
        arguments = [*inputs[:named], *[None] * (named - len(inputs))]
        arguments += [inputs[named:]] if self.more_inputs else []
        return [*arguments, [*tensors[sum(node.present) :]] or None, node.integers or None]

    def receive(self, kernel: _Kernel, /, *args: Any, **numbers: Any) -> Any:
        """Undoes `send`, and calls one of the library's functions."""
        node, tensors, numbers = self._read(args, numbers)
        outputs = kernel(node, tensors) if node else self._run_published(tensors, numbers)
        aliases = dict(self.aliases)
        results = [y for k, y in enumerate(outputs) if k not in aliases]
        if self.count is None:
            return results
        return results[0] if len(results) == 1 else tuple(results) or None

    def _read(self, args: Any, numbers: Any) -> tuple[Node | None, Arrays, dict[str, Any]]:
        """A call's node and its tensors. One without a recipe has only inputs and numbers."""
        named = len(self.inputs)
        end = named + bool(self.more_inputs)
        # torch leaves out the last arguments if they have their defaults.
        given: list[Any] = [*args, *[None] * (end + len(OURS) - len(args))]
        inputs = given[:named] + (given[named] if self.more_inputs else [])
        others, integers, text = given[end:]
        numbers = {name: x for name, x in numbers.items() if x is not None}
        if text is None:
            return None, inputs, numbers
        node = Node(integers or (), _with_numbers(text, json.dumps(numbers)), self.send)
        if not node.is_named:
            raise node.recipe.damaged("it is for another overload")
        return node, [*(x for x in inputs if x is not None), *(others or ())], {}

    def for_export(self, args: Any, numbers: Any) -> tuple[Any, Any]:
        """The same call, in the form that an exported library can serve if there is one."""
        node, tensors, named = self._read(args, numbers)
        if node is None:
            node, tensors = self._published_node(tensors, named)
        if not (found := ahead_of_time.for_export(node, tensors)):
            return args, numbers
        return (*self._arguments(*found), found[0].text), {}

    def _run_published(self, inputs: Arrays, numbers: Mapping[str, Any]) -> Arrays:
        node, tensors = self._published_node(inputs, numbers)
        return library.dispatch(node, tensors)[: len(node.outputs)]  # type: ignore[no-any-return]

    def _published_node(self, inputs: Arrays, numbers: Mapping[str, Any]) -> tuple[Node, Arrays]:
        record = _upward.published_record(self.name)
        if record is None:
            raise OperatorError(f"torch.ops.mobula.{self.name} needs mobula.op.{self.name}.")
        if record.takes_seed:
            parameters = Parameters((), numbers)
        else:
            inputs, parameters = split(record, inputs, numbers)
        node, tensors = routed_node(record, autocast.cast_inputs(record, inputs), parameters)
        now = Schema.of(record, self.count)
        if self.count not in (None, len(node.outputs)) or now.written() != self.written():
            raise OperatorError(
                f"mobula.op.{self.name} does not fit the overload {self.text}. Call it directly, "
                "or name another overload."
            )
        return node, tensors

    def written(self) -> object:
        return [k for k, x in enumerate((*self.inputs, self.more_inputs)) if x and x.is_written]

    def with_autograd(self, node: Node, tensors: Arrays) -> Arrays:
        if not self.written():
            return library.forward_with_autograd(node, tensors)
        eager.refuse_gradients(node.recipe.record, node.spread(tensors))
        return library.Forward.forward(node, *tensors)


@functools.lru_cache(maxsize=1024)
def overload(schema: Schema) -> Any:
    def kernel(function: _Kernel) -> Callable[..., Any]:
        return functools.partial(schema.receive, function)

    # An exported library may serve this overload too. The keys of the devices take precedence.
    kernels = dict.fromkeys(("CompositeExplicitAutograd", "CPU", "CUDA"), kernel(running.forward))
    kernels["Autograd"] = kernel(schema.with_autograd)
    tags = [torch.Tag.nondeterministic_seeded] * schema.is_random
    tags += internals.WAITING * schema.may_wait
    fake = kernel(running.fake_forward)
    library.library_operator(schema.name)
    definition = Definition(schema.text, kernels, fake, (*tags,), schema.for_export)
    return define("mobula", schema.overload_name, definition)


@functools.lru_cache(maxsize=256)
def _without_numbers(text: str, names: tuple[str, ...]) -> tuple[str, dict[str, Any]]:
    """Takes from a recipe those of the named parameters that a Scalar can hold."""
    recipe = json.loads(text)
    given = recipe["kwargs"]
    # torch's own functions take `self`, so they cannot pass that on.
    plain = [x for x in names if x != "self" and type(given.get(x)) in (bool, int, float)]
    numbers = {name: given.pop(name) for name in plain if abs(given[name]) < 2**63}
    return json.dumps(recipe), numbers


@functools.lru_cache(maxsize=256)
def _with_numbers(text: str, numbers: str) -> str:
    """Puts them back. They come as JSON, in which 1, 1.0 and True differ."""
    recipe = Node((), text).recipe.details
    return json.dumps(recipe | {"kwargs": recipe["kwargs"] | json.loads(numbers)})
