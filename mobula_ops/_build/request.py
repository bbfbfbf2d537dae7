"""Describes one library, and gives the key under which the cache holds it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._compiler.request import ElementArrays
from .._dtypes import DTYPES, DType
from .._source.facts import Facts
from .._source.own_names import preamble
from .._source.signature import Signature
from .._source.source import Source
from .cache import key_of, own_files
from .toolchain import Settings, Toolchain, flag_digests
from .wrapper import Entry, TemplateValue, make_entry


class Function(NamedTuple):
    """One specialisation of a kernel or of a MOBULA_FUNC."""

    signature: Signature
    values: Sequence[TemplateValue]

    @property
    def entry(self) -> Entry:
        return make_entry(*self)


def may_repeat(form: str) -> bool:
    """Whether a formula's parameter that is passed in this form may be broadcast."""
    return form.startswith(("repeated", "any"))


class Element(NamedTuple):
    """What a formula's kernel computes for each element."""

    # The start of the kernel's source: the author's text, and then elementwise_value.cpp.j2.
    text: str
    formula: Signature
    # The positions of the parameters by which the formula is differentiated first.
    order: tuple[int, ...]
    # Those of the parameters whose gradients are wanted. With none, the kernel gives the value.
    wanted: tuple[int, ...]
    # How each parameter is passed. See `Formula.kernel`.
    forms: tuple[str, ...]
    # How many axes the kernel's loop has.
    rank: int

    @property
    def is_derivative(self) -> bool:
        return bool(self.order or self.wanted)

    def arrays(self, result: DType) -> ElementArrays:
        inputs, sums = [], {}
        for k, (parameter, form) in enumerate(
            zip(self.formula.parameters, self.forms, strict=True)
        ):
            form, _, name = form.partition(" ")
            dtype = DTYPES[name] if name else parameter.type.dtype or result
            if form == "any":
                dtype = parameter.type.dtype or result.accumulator
            inputs.append(dtype if form == "whole" or may_repeat(form) else None)
            sums[k] = result.accumulator if may_repeat(form) else dtype
        return ElementArrays((*inputs,), tuple(sums[k] for k in self.wanted), result)

    def in_loop(self, facts: Facts) -> Facts:
        """The kernel's facts, given those of the formula."""
        work = None
        # Any other estimate names a parameter of the formula, which may be a whole array.
        if isinstance(facts.work, int):
            lengths = (f"mobula_length{d}" for d in range(self.rank))
            work = "*", facts.work + len(self.formula.parameters), *lengths
        return facts._replace(
            divides_work=True,
            uses_groups=False,
            counts_threads=True,
            written=None,
            clashes=(),
            is_elementwise=True,
            work=work,
            shares_sums=any(may_repeat(self.forms[k]) for k in self.wanted),
        )


class Request(NamedTuple):
    """Everything that is needed to build one library, or to find it in the cache."""

    source: Source
    functions: Sequence[Function]
    # Toolkit names, such as `half`, that the source declares itself. The wrapper renames them.
    own_names: tuple[str, ...]
    settings: Settings
    toolchain: Toolchain
    # The library's name in messages, such as `mul<float32>`.
    title: str
    # Generated code comes with its facts, and is not read again.
    stated_facts: Facts | None = None
    # Only a formula's kernel has this.
    element: Element | None = None

    @property
    def preamble(self) -> str:
        values = (x for function in self.functions for x in function.values)
        has_complex = any(isinstance(x, DType) and x.is_complex for x in values)
        return preamble(self.source, self.own_names, has_complex)

    def key(self, headers: dict[str, str]) -> str:
        """`headers` has the digest of each of the source's own headers."""
        source = self.source
        recipe = (
            source.text,
            source.flags,
            [flag for flag, _ in source.folders],
            headers,
            flag_digests(source.flags),
            [function.entry for function in self.functions],
            self.own_names,
            self.toolchain,
            self.stated_facts or self.settings.rewrites,
            self.element and (self.element.order, self.element.wanted),
            own_files(),
        )
        return key_of(recipe)
