"""Each operator's named overload, whose schema has its own inputs and parameters. For example:

    step.s1a2b3c4d(Tensor(a0!) p, Tensor g, Tensor[]? mobula_tensors=None,
                   SymInt[]? mobula_integers=None, str? mobula_recipe=None,
                   *, Scalar? lr=None) -> ()

torch learns from such a schema which inputs are written. A schema cannot be withdrawn, so each is
named after a digest of its text, and a redefined operator simply gets another overload.

The three arguments of ours carry the rest of a node. A call without them runs the operator that is
published under that name. The results are the outputs, hidden ones too, that are new tensors.

Exported programs name these overloads, so the text of a schema cannot change. `mobula export`
writes it too, so this module must not import torch.
"""

from __future__ import annotations

import hashlib
import keyword
import re
from typing import TYPE_CHECKING, NamedTuple

from mobula_ops._operators.record import Input, Record

if TYPE_CHECKING:
    from typing_extensions import Self

OURS = {"mobula_tensors": "Tensor[]?", "mobula_integers": "SymInt[]?", "mobula_recipe": "str?"}
# The names that a schema or the namespace `torch.ops.mobula` takes for its own, besides keywords.
_RESERVED_NAMES = {"Ellipsis", "NoneType", "name", "_dir"}


def identifier(name: str) -> str:
    """The name, changed as little as a schema and the Python that torch generates require."""
    text = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
    return f"{text}_" if keyword.iskeyword(text) or text in _RESERVED_NAMES else text


class SchemaText(NamedTuple):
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
    def of(cls, record: Record, count: int | None) -> Self:
        taken = {*OURS, *(identifier(x.name) for x in record.inputs)}
        taken.update([record.more_inputs.name] if record.more_inputs else [])
        names = [x for x in record.parameter_names if x == identifier(x) and x not in taken]
        aliases = tuple(record.aliases.items())
        is_random = record.may_be_random and not record.is_in_place
        inputs = record.inputs, record.more_inputs
        return cls(record.name, *inputs, tuple(names), count, aliases, is_random, record.may_wait)

    @property
    def text(self) -> str:
        inputs = [*self.inputs, *filter(None, [self.more_inputs])]
        names = [identifier(x.name) for x in inputs]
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
        arguments += [f"{kind} {name}=None" for name, kind in OURS.items()]
        if self.parameters:
            arguments += ["*", *(f"Scalar? {name}=None" for name in self.parameters)]
        if self.count is None:
            return f"({', '.join(arguments)}) -> Tensor[]"
        results = ["Tensor"] * (self.count - len(self.aliases))
        return f"({', '.join(arguments)}) -> ({', '.join(results)})"

    @property
    def overload_name(self) -> str:
        identity = f"{self.name}{self.text}{self.aliases}"
        identity += " random" * self.is_random + " waits" * self.may_wait
        return f"{identifier(self.name)}.s{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
