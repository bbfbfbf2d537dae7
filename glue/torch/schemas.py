"""Each operator's named overload, whose schema has its own inputs and parameters. For example:

    step.s1a2b3c4d(Tensor(a0!) p, Tensor g, Tensor[]? mobula_tensors=None,
                   SymInt[]? mobula_integers=None, str? mobula_recipe=None,
                   *, Scalar? lr=None) -> ()

torch learns from such a schema which inputs are written. A schema cannot be withdrawn, so each is
named after a digest of its text, and a redefined operator simply gets another overload.

The three arguments of ours carry the rest of a node. A call without them runs the operator that is
published under that name. The results are the outputs, hidden ones too, that are new tensors.

Exported programs name these overloads, so the text of a schema cannot change.
"""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from mobula_ops import _upward
from mobula_ops._errors import OperatorError
from mobula_ops._memory.protocol import Array
from mobula_ops._operators.arguments import split
from mobula_ops._operators.record import Arrays, Input, Parameters, Record
from mobula_ops.glue.torch import autocast, eager, internals, library, planning, running
from mobula_ops.glue.torch.defining import Definition, define
from mobula_ops.glue.torch.node import Node

_OURS = {"mobula_tensors": "Tensor[]?", "mobula_integers": "SymInt[]?", "mobula_recipe": "str?"}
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


class Schema(NamedTuple):
    name: str
    inputs: tuple[Input, ...]
    more_inputs: Input | None
    parameters: tuple[str, ...]
    # The number of outputs, or None for a list of any length.
    count: int | None  # type: ignore[assignment]
    # (output, input) for each input that is returned. torch has no result for those.
    aliases: tuple[tuple[int, int], ...]
    # Whether checkpointing must replay torch's generator for it.
    is_random: bool
    may_wait: bool

    @classmethod
    def of(cls, record: Record, count: int | None) -> Schema:
        taken = {*_OURS, *(library.identifier(x.name) for x in record.inputs)}
        taken.update([record.more_inputs.name] if record.more_inputs else [])
        names = [x for x in record.parameter_names if x == library.identifier(x) and x not in taken]
        aliases = tuple(record.aliases.items())
        is_random = record.may_be_random and not record.is_in_place
        inputs = record.inputs, record.more_inputs
        return cls(record.name, *inputs, tuple(names), count, aliases, is_random, record.may_wait)

    @property
    def text(self) -> str:
        inputs = [*self.inputs, *filter(None, [self.more_inputs])]
        names = [library.identifier(x.name) for x in inputs]
        arguments = []
        for k, x in enumerate(inputs):
            kind = f"Tensor(a{k}!)" if x.is_written else "Tensor"
            name = names[k] if names.count(names[k]) == 1 else f"{names[k]}{k}"
            if x is self.more_inputs:
                arguments.append(f"{kind}[] {name}" if x.is_written else f"{kind}?[] {name}")
            elif all(later.is_optional for later in inputs[k:]):
                arguments.append(f"{kind}? {name}=None")
            else:
                arguments.append(f"{kind}? {name}" if x.is_optional else f"{kind} {name}")
        arguments += [f"{kind} {name}=None" for name, kind in _OURS.items()]
        if self.parameters:
            arguments += ["*", *(f"Scalar? {name}=None" for name in self.parameters)]
        if self.count is None:
            return f"({', '.join(arguments)}) -> Tensor[]"
        results = ["Tensor"] * (self.count - len(self.aliases))
        return f"({', '.join(arguments)}) -> ({', '.join(results)})"

    def send(self, node: Node, tensors: Arrays) -> Arrays:
        """Calls the overload. The parameters that are constant numbers go by name."""
        inputs, named = node.spread(tensors), len(self.inputs)
        arguments = [*inputs[:named], *[None] * (named - len(inputs))]
        arguments += [inputs[named:]] if self.more_inputs else []
        others = [*tensors[sum(node.present) :]]
        text, numbers = _without_numbers(node.text, self.parameters)
        found = overload(self)(*arguments, others or None, node.integers or None, text, **numbers)
        outputs = [*found] if isinstance(found, list | tuple) else [] if found is None else [found]
        for position, k in self.aliases:
            outputs.insert(position, inputs[k])
        return outputs

    def receive(self, kernel: _Kernel, /, *args: Any, **numbers: Any) -> Any:
        """Undoes `send`, and calls one of the library's functions."""
        named = len(self.inputs)
        end = named + bool(self.more_inputs)
        # torch leaves out the last arguments if they have their defaults.
        given: list[Any] = [*args, *[None] * (end + len(_OURS) - len(args))]
        inputs = given[:named] + (given[named] if self.more_inputs else [])
        others, integers, text = given[end:]
        numbers = {name: x for name, x in numbers.items() if x is not None}
        if text is None:
            outputs = self._run_published(inputs, numbers)
        else:
            node = Node(integers or (), _with_numbers(text, json.dumps(numbers)), self.send)
            if not node.is_named:
                raise node.recipe.damaged("it is for another overload")
            outputs = kernel(node, [*(x for x in inputs if x is not None), *(others or ())])
        aliases = dict(self.aliases)
        results = [y for k, y in enumerate(outputs) if k not in aliases]
        if self.count is None:
            return results
        return results[0] if len(results) == 1 else tuple(results) or None

    def _run_published(self, inputs: Arrays, numbers: Mapping[str, Any]) -> Arrays:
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
        return library.dispatch(node, tensors)[: len(node.outputs)]  # type: ignore[no-any-return]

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

    kernels = {
        "CompositeExplicitAutograd": kernel(running.forward),
        "Autograd": kernel(schema.with_autograd),
    }
    identity, tags = f"{schema.name}{schema.text}{schema.aliases}", []
    if schema.is_random:
        identity, tags = f"{identity} random", [torch.Tag.nondeterministic_seeded]
    if schema.may_wait:
        identity, tags = f"{identity} waits", [*tags, *internals.WAITING]
    name = f"{library.identifier(schema.name)}.s{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
    definition = Definition(schema.text, kernels, kernel(running.fake_forward), (*tags,))
    library.library_operator(schema.name)
    return define("mobula", name, definition)


@functools.lru_cache(maxsize=256)
def _without_numbers(text: str, names: tuple[str, ...]) -> tuple[str, dict[str, Any]]:
    """Takes from a recipe those of the named parameters that a Scalar can hold."""
    recipe = json.loads(text)
    given = recipe["kwargs"]
    plain = [name for name in names if type(given.get(name)) in (bool, int, float)]
    numbers = {name: given.pop(name) for name in plain if abs(given[name]) < 2**63}
    return json.dumps(recipe), numbers


@functools.lru_cache(maxsize=256)
def _with_numbers(text: str, numbers: str) -> str:
    """Puts them back. They come as JSON, in which 1, 1.0 and True differ."""
    recipe = Node((), text).recipe.details
    return json.dumps(recipe | {"kwargs": recipe["kwargs"] | json.loads(numbers)})
