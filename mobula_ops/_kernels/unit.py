"""One source, as it was when it was loaded, and the libraries built from it."""

from __future__ import annotations

from collections.abc import Sequence

from .._build.library import Library, Request, load_library
from .._build.toolchain import Settings, host_toolchain
from .._build.wrapper import TemplateValue, make_entry
from .._errors import MobulaError, warn
from .._source.reader import read
from .._source.signature import Signature
from .._source.source import Source
from .._source.text import decode, read_bytes
from .._source.tokens import Certainty


class Unit:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._headers = source.headers()
        self.contents = read(source)
        self._libraries: dict[object, Library] = {}
        # These share a library, so that they share the source's global variables too. One that the
        # compiler might not see is built alone, lest it break the others.
        self._plain = [
            signature
            for signature in self.contents.signatures.values()
            if not signature.templates
            and signature.has_body
            and signature.certainty is Certainty.SURE
        ]

    def function(
        self, signature: Signature, values: Sequence[TemplateValue], settings: Settings
    ) -> tuple[Library, int]:
        """The library that holds this specialisation, and its index there."""
        group = self._plain if signature in self._plain else [signature]
        entries = tuple(make_entry(member, values) for member in group)
        if (entries, settings) not in self._libraries:
            self._warn_of_split_variables(signature)
            chosen = ", ".join(str(value) for value in values if value is not None)
            title = signature.name + (f"<{chosen}>" if chosen else "")
            request = Request(self.source, entries, host_toolchain(settings), title)
            self._libraries[entries, settings] = load_library(request)
        return self._libraries[entries, settings], group.index(signature)

    def is_current(self) -> bool:
        """Whether loading the source again would give the same code."""
        source = self.source
        try:
            if source.path and decode(read_bytes(source.path), source.path) != source.text:
                return False
        except MobulaError:
            return False
        return source.headers() == self._headers and all(
            source.digests(library.dependencies) == library.dependencies
            for library in list(self._libraries.values())
        )

    def _warn_of_split_variables(self, signature: Signature) -> None:
        together = {member.name for member in self._plain}
        for variable, users in self.contents.variables.items():
            if signature.name in users and len(users) > 1 and not users <= together:
                warn(
                    f"{signature.place}: {', '.join(sorted(users))} all use the global variable "
                    f"'{variable}', but each template is compiled alone and gets a copy of its "
                    "own. Pass the state in an array."
                )
