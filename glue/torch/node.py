"""One operator call in a graph: some tensors, some integers, and a recipe.

The tensors are the inputs, and then the parameters that are tensors or symbolic floats. The
integers are the symbolic integer parameters and then the outputs' lengths, with -1 for one that
depends on the data. Exported programs store these, so the recipe's fields cannot change.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from mobula_ops._errors import OperatorError
from mobula_ops._memory.protocol import Array
from mobula_ops._operators.arrays import ArrayAdapter
from mobula_ops._operators.call import Call
from mobula_ops._operators.nested import spread
from mobula_ops._operators.recipe import Recipe
from mobula_ops._operators.record import Arrays, Parameters
from mobula_ops.glue.torch.tensors import TORCH_DTYPES

# Calls an operator's named overload with a node's tensors, and returns all the outputs.
Route = Callable[["Node", Arrays], Arrays]


class Node:
    """One call in a graph, as its integers and its recipe describe it."""

    def __init__(self, integers: Sequence[Any], text: str, route: Route | None = None) -> None:
        self.integers, self.text, self.route = list(integers), text, route
        self.recipe = _read_recipe(text)
        self.name: str = self.recipe.details["operator"]
        # Whether each input is present.
        self.present: list[bool] = self.recipe.details["inputs"]
        # For each output: its dtype, its rank, and whether backward gets it.
        self.outputs: list[tuple[str, int, bool]] = self.recipe.details["outputs"]
        self.visible: int = self.recipe.details["visible"]
        # Whether the call goes through the operator's named overload, which returns no digest.
        self.is_named: bool = self.recipe.details.get("named") is True
        # Whether backward gets a digest of the state that forward left. See stateless.py.
        self.has_digest = not self.is_named or self.recipe.details.get("digest") is True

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

    def parameters(self, tensors: Arrays, will_run: bool = True) -> Parameters:
        """A call that will not run reads no tensor's values, since a tracer would see that."""

        def decode(tag: str, payload: Any) -> Any:
            decoders: dict[str, Callable[[], Any]] = {
                "tensor": lambda: tensors[payload],
                # Dynamo does not tell a NumPy scalar from an array of shape (), which is rarer.
                "as numpy": lambda: tensors[payload].numpy(force=True)[()] if will_run else 0,
                "as float": lambda: tensors[payload].item() if will_run else 0.0,
                "integer": lambda: self.integers[payload],
                "size": lambda: torch.Size(payload),
                "torch dtype": lambda: TORCH_DTYPES[payload],
            }
            return decoders[tag]()

        return self.recipe.parameters(decode)

    def call(self, tensors: Arrays, adapter: ArrayAdapter, *, will_run: bool = True) -> Call:
        call = Call(self.recipe.record, adapter, self.parameters(tensors, will_run))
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
        gradients = len(tensors) - self.visible
        end = gradients - self.has_digest
        start = end - sum(is_saved for _, _, is_saved in self.outputs)
        outputs = spread(tensors[start:end], (is_saved for _, _, is_saved in self.outputs))
        digest = tensors[end] if self.has_digest else None
        return tensors[:start], outputs, digest, tensors[gradients:]


@functools.lru_cache(maxsize=256)
def _read_recipe(text: str) -> Recipe:
    recipe = Recipe(text, inputs=[bool], outputs=[(str, int, bool)], visible=int)
    outputs, visible = recipe.details["outputs"], recipe.details["visible"]
    fewest = 0 if recipe.details.get("named") else 1
    are_possible = all(dtype in TORCH_DTYPES and rank >= 0 for dtype, rank, _ in outputs)
    if not (fewest <= visible <= len(outputs) and are_possible):
        raise recipe.damaged("its outputs are impossible")
    return recipe


def device_of(tensors: Arrays) -> Any:
    return tensors[0].device if tensors else torch.device("cpu")
