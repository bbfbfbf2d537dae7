"""Each operator as `torch.ops.mobula.Name`, for the modes that trace or transform a program.

    Name(Tensor[] tensors, SymInt[] integers, str recipe, *, Device device) -> Tensor[]

`tensors` holds the inputs and then the parameters that are tensors or symbolic floats. `integers`
holds the symbolic integer parameters and then the outputs' lengths, with -1 for one that depends on
the data. The results are all outputs, and a digest of the state that forward left. `device` only
tells checkpointing whose random generator to replay.

Exported programs store these calls, so the schema and the recipe's fields cannot change.
"""

from __future__ import annotations

import functools
import keyword
import re
from collections.abc import Sequence
from typing import Any

import torch

from mobula_ops._errors import OperatorError
from mobula_ops._memory.protocol import Array
from mobula_ops._operators import stateless
from mobula_ops._operators.arrays import ArrayAdapter
from mobula_ops._operators.call import Call
from mobula_ops._operators.nested import spread
from mobula_ops._operators.recipe import Recipe
from mobula_ops._operators.record import Arrays, Flags
from mobula_ops._operators.writes import refusal
from mobula_ops.glue.torch import autocast, internals, second_order, transforms
from mobula_ops.glue.torch.defining import Definition, define
from mobula_ops.glue.torch.symbolic import RECORDING
from mobula_ops.glue.torch.tensors import TENSORS, TORCH_DTYPES
from mobula_ops.glue.torch.writes import Watch

# The names that a schema or the namespace `torch.ops.mobula` takes for its own, besides keywords.
_RESERVED_NAMES = {"Ellipsis", "NoneType", "name", "_dir"}


class Node:
    """One call in a graph, as its integers and its recipe describe it."""

    def __init__(self, integers: Sequence[Any], text: str) -> None:
        self.integers, self.text = list(integers), text
        self.recipe = _read_recipe(text)
        self.name: str = self.recipe.details["operator"]
        # Whether each input is present.
        self.present: list[bool] = self.recipe.details["inputs"]
        # For each output: its dtype, its rank, and whether backward gets it.
        self.outputs: list[tuple[str, int, bool]] = self.recipe.details["outputs"]
        self.visible: int = self.recipe.details["visible"]

    def dispatch(self, tensors: Arrays) -> Any:
        operator = library_operator(self.name)
        return operator(list(tensors), self.integers, self.text, device=_device(tensors))

    def shapes(self) -> list[list[Any]]:
        start = len(self.integers) - sum(rank for _, rank, _ in self.outputs)
        if start < 0:
            raise self.recipe.damaged("its outputs have more axes than the graph has lengths")
        lengths = iter(self.integers[start:])
        return [[next(lengths) for _ in range(rank)] for _, rank, _ in self.outputs]

    def spread(self, values: Sequence[Any], absent: Any = None) -> list[Any]:
        """Takes a value for each tensor, and gives one for each of the operator's inputs."""
        if len(values) < sum(self.present):
            raise self.recipe.damaged("it lists more inputs than the graph gives it")
        return spread(values, self.present, absent)

    def call(self, tensors: Arrays, adapter: ArrayAdapter) -> Call:
        def decode(tag: str, payload: Any) -> Any:
            return {
                "tensor": lambda: tensors[payload],
                # Dynamo does not tell a NumPy scalar from an array of shape (), which is rarer.
                "as numpy": lambda: tensors[payload].numpy(force=True)[()],
                "as float": lambda: tensors[payload].item(),
                "integer": lambda: self.integers[payload],
                "size": lambda: torch.Size(payload),
                "torch dtype": lambda: TORCH_DTYPES[payload],
            }[tag]()

        call = Call(self.recipe.record, adapter, self.recipe.parameters(decode))
        call.prepare(self.spread(tensors))
        expected = [(o[0], shape) for o, shape in zip(self.outputs, self.shapes(), strict=True)]
        found = [(y.dtype.name, [-1 if n is None else n for n in y.shape]) for y in call.outputs]
        if found != expected or call.visible != self.visible:
            raise OperatorError(
                f"{self.name} now gives the outputs {found}, but this graph was traced with "
                f"{expected}. Trace it again."
            )
        return call

    def label(self, k: int) -> str:
        """What an error calls tensor k of forward or backward."""
        names = [self.recipe.record.input(j).name for j, x in enumerate(self.present) if x]
        return f"input '{names[k]}'" if k < len(names) else "parameter or saved output"

    def split(self, tensors: Arrays) -> tuple[Any, list[Array | None], Array, Any]:
        """Splits backward's tensors into forward's, the saved outputs, the digest and the rest."""
        end = len(tensors) - self.visible - 1
        start = end - sum(is_saved for _, _, is_saved in self.outputs)
        outputs = spread(tensors[start:end], (is_saved for _, _, is_saved in self.outputs))
        return tensors[:start], outputs, tensors[end], tensors[end + 1 :]


@functools.lru_cache(maxsize=256)
def _read_recipe(text: str) -> Recipe:
    recipe = Recipe(text, inputs=[bool], outputs=[(str, int, bool)], visible=int)
    outputs, visible = recipe.details["outputs"], recipe.details["visible"]
    if not (
        0 < visible <= len(outputs) and all(o[0] in TORCH_DTYPES and o[1] >= 0 for o in outputs)
    ):
        raise recipe.damaged("its outputs are impossible")
    return recipe


def _device(tensors: Arrays) -> Any:
    return tensors[0].device if tensors else torch.device("cpu")


def library_operator(name: str) -> Any:
    """Defines it on first use. Operators of one name share it, and the recipe tells them apart."""
    identifier = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
    # These cannot stand in a schema, or after `torch.ops.mobula.` in generated Python.
    if keyword.iskeyword(identifier) or identifier in _RESERVED_NAMES:
        identifier += "_"
    define("mobula_ops", "backward", _BACKWARD)
    return define("mobula", identifier, _FORWARD)


def _forward(tensors: Arrays, integers: Sequence[int], text: str, **_: Any) -> list[Array]:
    node = Node(integers, text)
    new_call = functools.partial(node.call, tensors, TENSORS)
    (outputs, digest), changed = _run(
        node, tensors, stateless.forward, new_call, node.spread(tensors)
    )
    for label in changed:
        raise refusal(node.name, label, "a graph")
    return [*outputs, _as_tensor(digest)]


def _run(node: Node, tensors: Arrays, function: Any, *args: Any) -> tuple[Any, list[str]]:
    """Runs forward or backward. Returns its result, and a label for each tensor that it changed."""
    watch = Watch(dict(enumerate(tensors)) if node.recipe.record.may_write_inputs else {})
    run = functools.partial(internals.run_without_grad, watch.run, function, *args)
    with internals.counting_writes():
        result = autocast.run_without(_device(tensors).type, run)
    return result, [*map(node.label, watch.changed())]


def _as_tensor(digest: int) -> Array:
    return torch.tensor(digest, dtype=torch.int64, device="cpu")


def _fake_forward(tensors: Arrays, integers: Sequence[Any], text: str, **_: Any) -> list[Array]:
    node = Node(integers, text)
    device = _device(tensors)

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
    return [*outputs, torch.empty((), dtype=torch.int64, device="cpu")]


def _forward_with_autograd(tensors: Arrays, integers: Sequence[Any], text: str, **_: Any) -> Any:
    node = Node(integers, text)
    records = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    # Forward mode works only through `apply`.
    is_needed = records or internals.forward_level() >= 0
    return list((Forward.apply if is_needed else Forward.forward)(node, *tensors))


class Forward(torch.autograd.Function):  # type: ignore[misc]
    """The operator's autograd. torch.func would not accept torch.library.register_autograd."""

    @staticmethod
    def forward(node: Node, *tensors: Array) -> tuple[Array, ...]:
        with internals.below_autograd():
            return tuple(node.dispatch(tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Arrays) -> None:
        ctx.node, *tensors = inputs
        saved = [
            y for y, (_, _, is_saved) in zip(output, ctx.node.outputs, strict=False) if is_saved
        ]
        # Every input is saved, because forward may have to be repeated.
        ctx.save_for_backward(*tensors, *saved, output[-1])
        ctx.save_for_forward(*tensors, *saved, output[-1])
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
        tensors = (*ctx.saved_tensors, *gradients[: node.visible])
        return None, *second_order.gradients(unseen, recorded, tensors, wanted)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Array | None) -> tuple[Array | None, ...]:
        node, tensors = ctx.node, ctx.saved_tensors[: len(tangents)]
        call = node.call(tensors, RECORDING)
        results = transforms.tangents(call, node.spread(tensors), node.spread(tangents))
        # The hidden outputs and the digest have no tangents.
        return *results, *[None] * (len(node.outputs) - node.visible + 1)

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


def _backward(tensors: Arrays, integers: Sequence[int], text: str, wanted: Flags) -> list[Array]:
    node = Node(integers, text)
    given, outputs, digest, gradients = node.split(tensors)
    new_call, saved = functools.partial(node.call, given, TENSORS), (node.spread(given), outputs)
    arguments = new_call, gradients, node.spread(wanted, False), saved, digest.item()
    results, changed = _run(node, tensors[: -node.visible - 1], stateless.backward, *arguments)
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
    if not gradients[0].is_meta and torch.func.debug_unwrap(digest).any():
        raise second_order.refusal(node.name, "may read state that forward left on self")
    call = node.call(given, RECORDING)
    call.settle_shapes(gradients)
    saved = call.record.select_saved(node.spread(given), outputs)
    return second_order.recorded_backward(call, gradients, node.spread(wanted, False), saved)


_FORWARD = Definition(
    "(Tensor[] tensors, SymInt[] integers, str recipe, *, Device device) -> Tensor[]",
    {"CompositeExplicitAutograd": _forward, "Autograd": _forward_with_autograd},
    _fake_forward,
    # It may be random, and then checkpointing must replay torch's generator.
    (torch.Tag.nondeterministic_seeded,),
)
_BACKWARD = Definition(
    "(Tensor[] tensors, SymInt[] integers, str recipe, bool[] wanted) -> Tensor[]",
    {"CompositeExplicitAutograd": _backward},
    _fake_backward,
)
