"""Describes one library, and gives the key under which the cache holds it."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from .._source.facts import Facts
from .._source.signature import Signature
from .._source.source import Source
from .cache import own_files
from .toolchain import Settings, Toolchain, flag_digests
from .wrapper import Entry, TemplateValue, make_entry


class Function(NamedTuple):
    """One specialisation of a kernel or of a MOBULA_FUNC."""

    signature: Signature
    values: Sequence[TemplateValue]

    @property
    def entry(self) -> Entry:
        return make_entry(*self)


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
    # Whether the source may say something else to a GPU's compiler than to a CPU's.
    is_specific: bool = False
    # Generated code comes with its facts, and is not read again.
    stated_facts: Facts | None = None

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
            own_files(),
        )
        return hashlib.sha256(ascii(recipe).encode()).hexdigest()[:40]
