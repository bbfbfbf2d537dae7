"""Each operator as `torch.ops.mobula.Name`, for the modes that trace or transform a program.

    Name(Tensor[] tensors, SymInt[] integers, str recipe, *, Device device) -> Tensor[]

`tensors` holds the inputs and then the parameters that are tensors or symbolic floats. `integers`
holds the symbolic integer parameters and then the outputs' lengths, with -1 for one that depends on
the data. The results are all outputs, and a digest of the state that forward left. `device` only
tells checkpointing whose random generator to replay.

Exported programs store these calls, so the schema and the recipe's fields cannot change.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from mobula_ops._errors import OperatorError
from mobula_ops._operators import repeating
from mobula_ops._operators.call import Call
from mobula_ops._operators.recipe import Recipe
from mobula_ops.glue import torch_adapter, torch_formula, torch_second_order
from mobula_ops.glue.protocol import Adapter, Array, spread

_LIBRARY = torch.library.Library("mobula", "FRAGMENT")
_SHARED = torch.library.Library("mobula_ops", "FRAGMENT")
_defined: dict[str, Any] = {}


class Node:
    """What a call's arguments other than its tensors say."""

    def __init__(self, integers: Sequence[Any], text: str) -> None:
        self.integers, self.text = list(integers), text
        self.recipe = Recipe(text)
        self.name: str = self.recipe.details["operator"]
        # Whether each input is present.
        self.present: list[bool] = self.recipe.details["inputs"]
        # For each output: its dtype, its rank, and whether backward gets it.
        self.outputs: list[tuple[str, int, bool]] = self.recipe.details["outputs"]
        self.visible: int = self.recipe.details["visible"]

    def dispatch(self, tensors: Sequence[Array]) -> Any:
        operator = library_operator(self.name)
        return operator(list(tensors), self.integers, self.text, device=_device(tensors))

    def shapes(self) -> list[list[Any]]:
        lengths = iter(self.integers[len(self.integers) - sum(o[1] for o in self.outputs) :])
        return [[next(lengths) for _ in range(rank)] for _, rank, _ in self.outputs]

    def spread(self, values: Sequence[Any], absent: Any = None) -> list[Any]:
        """From one for each tensor, to one for each input."""
        return spread(values, self.present, absent)

    def call(self, tensors: Sequence[Array], adapter: Adapter) -> Call:
        def decode(tag: str, payload: Any) -> Any:
            return {
                "tensor": lambda: tensors[payload],
                # Dynamo does not tell a NumPy scalar from an array of shape (), which is rarer.
                "as numpy": lambda: tensors[payload].numpy(force=True)[()],
                "as float": lambda: tensors[payload].item(),
                "integer": lambda: self.integers[payload],
                "size": lambda: torch.Size(payload),
                "torch dtype": lambda: torch_adapter.TORCH_DTYPES[payload],
            }[tag]()

        call = Call(self.recipe.definition, adapter, self.recipe.parameters(decode))
        call.prepare(self.spread(tensors))
        expected = [(o[0], shape) for o, shape in zip(self.outputs, self.shapes(), strict=True)]
        found = [(y.dtype.name, [-1 if n is None else n for n in y.shape]) for y in call.outputs]
        if found != expected or call.visible != self.visible:
            raise OperatorError(
                f"{self.name} now gives the outputs {found}, but this graph was traced with "
                f"{expected}. Trace it again."
            )
        return call

    def split(self, tensors: Sequence[Array]) -> tuple[Any, list[Array | None], Array, Any]:
        """Backward's tensors: forward's, the saved outputs, the digest, and the gradients."""
        end = len(tensors) - self.visible - 1
        start = end - sum(is_saved for _, _, is_saved in self.outputs)
        outputs = spread(tensors[start:end], (is_saved for _, _, is_saved in self.outputs))
        return tensors[:start], outputs, tensors[end], tensors[end + 1 :]


def _device(tensors: Sequence[Array]) -> Any:
    return tensors[0].device if tensors else torch.device("cpu")


def library_operator(name: str) -> Any:
    """Defines it on first use. Namesakes share one, since the recipe says which is meant."""
    identifier = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
    identifier += "_" * (identifier == "name")  # torch.ops.mobula.name is taken.
    if identifier not in _defined:
        _LIBRARY.define(
            f"{identifier}(Tensor[] tensors, SymInt[] integers, str recipe, *, Device device)"
            " -> Tensor[]",
            # It may be random, and then checkpointing must replay torch's generator.
            tags=(torch.Tag.pt2_compliant_tag, torch.Tag.nondeterministic_seeded),
        )
        _LIBRARY.impl(identifier, _forward, "CompositeExplicitAutograd")
        _LIBRARY.impl(identifier, _forward_with_autograd, "Autograd")
        torch.library.register_fake(f"mobula::{identifier}", _fake_forward, lib=_LIBRARY)
        _defined[identifier] = getattr(torch.ops.mobula, identifier).default
    return _defined[identifier]


def _forward(tensors: Sequence[Array], integers: Sequence[int], text: str, **_: Any) -> list[Array]:
    node = Node(integers, text)
    device = _device(tensors).type
    with torch.no_grad(), torch_adapter.without_autocast(device), _refusing_writes(node, tensors):
        call = node.call(tensors, torch_adapter.ADAPTER)
        outputs = call.forward(node.spread(tensors))
        digest = repeating.digest_of(call, outputs, node.call(tensors, call.adapter))
    return [*outputs, torch.tensor(digest, dtype=torch.int64, device="cpu")]


@contextlib.contextmanager
def _refusing_writes(node: Node, tensors: Sequence[Array]) -> Iterator[None]:
    """Old kernels declare inputs without const, so what a kernel might have changed is compared."""
    versions = [torch_adapter.version(tensor) for tensor in tensors]
    originals: dict[int, Array | None] = {t.untyped_storage().data_ptr(): None for t in tensors}
    token = torch_adapter.originals.set(originals)
    try:
        yield
    finally:
        torch_adapter.originals.reset(token)
    for tensor, version in zip(tensors, versions, strict=True):
        original = originals[tensor.untyped_storage().data_ptr()]
        if original is None and version == torch_adapter.version(tensor):
            continue
        if original is None or not torch.equal(original, torch_adapter.all_bytes(tensor)):
            raise OperatorError(
                f"{node.name}.forward writes to an input or a parameter, which a graph does not "
                "allow. Return the new value as an output."
            )


def _fake_forward(
    tensors: Sequence[Array], integers: Sequence[Any], text: str, **_: Any
) -> list[Array]:
    node = Node(integers, text)
    device = _device(tensors)

    def length(value: Any) -> Any:
        if type(value) is not int or value >= 0:
            return value
        if device.type == "meta" and torch._guards.detect_fake_mode(tensors) is None:
            raise OperatorError(f"{node.name} needs real data to tell the size of its output.")
        return torch.library.get_ctx().new_dynamic_size()

    outputs = [
        torch.empty([*map(length, shape)], dtype=torch_adapter.TORCH_DTYPES[dtype], device=device)
        for (dtype, _, _), shape in zip(node.outputs, node.shapes(), strict=True)
    ]
    return [*outputs, torch.empty((), dtype=torch.int64, device="cpu")]


def _forward_with_autograd(
    tensors: Sequence[Array], integers: Sequence[Any], text: str, **_: Any
) -> Any:
    node = Node(integers, text)
    records = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    # It is `apply` that sees to forward mode.
    is_needed = records or torch.autograd.forward_ad._current_level >= 0
    return list((Forward.apply if is_needed else Forward.forward)(node, *tensors))


class Forward(torch.autograd.Function):  # type: ignore[misc]
    """In the form that torch.func accepts, which torch.library.register_autograd is not."""

    @staticmethod
    def forward(node: Node, *tensors: Array) -> tuple[Array, ...]:
        with torch._C._AutoDispatchBelowAutograd():
            return tuple(node.dispatch(tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Array]) -> None:
        ctx.node, *tensors = inputs
        saved = [
            y for y, (_, _, is_saved) in zip(output, ctx.node.outputs, strict=False) if is_saved
        ]
        # Every input, whatever `saves` says: whether forward must be repeated is not known yet.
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

        def unseen(tensors: Sequence[Array]) -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return torch.ops.mobula_ops.backward(
                    list(tensors), node.integers, node.text, wanted
                )

        step = torch_second_order.Step(unseen, lambda tensors: _recorded(node, tensors, wanted))
        tensors = (*ctx.saved_tensors, *gradients[: node.visible])
        return None, *spread(torch_second_order.Gradient.apply(step, *tensors), wanted)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Array | None) -> tuple[Array, None]:
        node, tensors = ctx.node, ctx.saved_tensors[: len(tangents)]
        call = node.call(tensors, torch_adapter.RECORDING)
        return torch_formula.tangent(call, node.spread(tensors), node.spread(tangents)), None

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], node: Node, *tensors: Array) -> Any:
        if hasattr(node.recipe.definition.authored, "_mobula_partial") and len(tensors) == sum(
            node.present
        ):
            dims = in_dims[1:]
            pairs = zip(tensors, dims, strict=True)
            first = [x if d is None else x.new_empty(x.movedim(d, 0).shape[1:]) for x, d in pairs]
            call = node.call(first, torch_adapter.RECORDING)
            if torch_formula.is_formula(call):
                y = torch_formula.batched(call, node.spread(tensors), node.spread(dims))
                return (y, torch.zeros((), dtype=torch.int64, device="cpu")), (0, None)
        # Only torch's generator for the CPU is followed, and a tracer runs nothing.
        follows = info.randomness != "different" and not torch.compiler.is_compiling()
        start = torch.default_generator.get_state() if follows else None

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

        return torch_second_order.map_samples(run, info, in_dims[1:], tensors)


def _backward(
    tensors: Sequence[Array], integers: Sequence[int], text: str, wanted: Sequence[bool]
) -> list[Array]:
    node = Node(integers, text)
    given, outputs, digest, gradients = node.split(tensors)
    inputs = node.spread(given)
    with torch.no_grad(), torch_adapter.without_autocast(gradients[0].device.type):
        call = node.call(given, torch_adapter.ADAPTER)
        if digest.item():
            repeating.restore_state(call, inputs, digest.item(), node.call(given, call.adapter))
        call.settle_shapes(gradients)
        saved = call.definition.select_saved(inputs, outputs)
        results = call.backward(
            gradients, node.spread(wanted, False), lambda: saved[0], lambda: saved[1]
        )
    return [result for result in results if result is not None]


def _fake_backward(tensors: Sequence[Array], integers: Any, text: str, wanted: Any) -> list[Array]:
    return [
        x.new_empty(x.shape) for x, is_wanted in zip(tensors, wanted, strict=False) if is_wanted
    ]


def _recorded(node: Node, tensors: Sequence[Array], wanted: Sequence[bool]) -> list[Array]:
    given, outputs, digest, gradients = node.split(tensors)
    if not gradients[0].is_meta and torch.func.debug_unwrap(digest).any():
        raise torch_second_order.refusal(node.name, "may read state that forward left on self")
    call = node.call(given, torch_adapter.RECORDING)
    call.settle_shapes(gradients)
    saved = call.definition.select_saved(node.spread(given), outputs)
    return torch_second_order.recorded_backward(
        call, {}, gradients, node.spread(wanted, False), *saved
    )


_SHARED.define(
    "backward(Tensor[] tensors, SymInt[] integers, str recipe, bool[] wanted) -> Tensor[]",
    tags=(torch.Tag.pt2_compliant_tag,),
)
_SHARED.impl("backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("mobula_ops::backward", _fake_backward, lib=_SHARED)
