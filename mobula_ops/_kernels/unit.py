"""One source, as it was when it was loaded, and the libraries built from it."""

from __future__ import annotations

from collections.abc import Sequence

from .._build.library import Library, Request, load_library
from .._build.toolchain import Settings, host_toolchain
from .._build.wrapper import TemplateValue, make_entry
from .._errors import CompileError, MobulaError, SourceError, warn
from .._source.reader import read
from .._source.signature import Signature
from .._source.source import Source
from .._source.text import decode, read_bytes
from .._source.tokens import Certainty


class Unit:
    def __init__(self, source: Source) -> None:
        self.source = source
        before = source.headers()
        self.contents = read(source)
        self._headers = source.digests(self.contents.headers) | before
        self._libraries: dict[object, Library] = {}
        # These share a library, so that they share the source's global variables too.
        self._plain = [
            signature
            for signature in self.contents.signatures.values()
            if not signature.templates
            and signature.has_body
            and signature.certainty is not Certainty.UNLIKELY
        ]

    def function(
        self, signature: Signature, values: Sequence[TemplateValue], settings: Settings
    ) -> tuple[Library, int]:
        """The library that holds this specialisation, and its index there."""
        group = self._plain if signature in self._plain else [signature]
        entries = tuple(make_entry(member, values) for member in group)
        if (entries, settings) not in self._libraries:
            self._refuse_changed_declarations()
            self._warn_of_split_variables(signature)
            chosen = ", ".join(str(value) for value in values if value is not None)
            title = signature.name + (f"<{chosen}>" if chosen else "")
            own_names = tuple(sorted(self.contents.own_names))
            request = Request(self.source, entries, own_names, host_toolchain(settings), title)
            try:
                library = load_library(request)
            except CompileError:
                # Perhaps the compiler does not see one that stands in an #if.
                sure = [member for member in group if member.certainty is Certainty.SURE]
                if group is not self._plain or sure == group:
                    raise
                self._plain = sure
                return self.function(signature, values, settings)
            self._refuse_changed_declarations()
            self._libraries[entries, settings] = library
        return self._libraries[entries, settings], group.index(signature)

    def is_current(self) -> bool:
        """Whether loading the source again would give the same code."""
        source = self.source
        try:
            if source.path and decode(read_bytes(source.path), source.path) != source.text:
                return False
        except MobulaError:
            return False
        return self._has_same_headers() and all(
            source.digests(library.dependencies) == library.dependencies
            for library in list(self._libraries.values())
        )

    def _has_same_headers(self) -> bool:
        return self.source.digests(self.contents.headers) | self.source.headers() == self._headers

    def _refuse_changed_declarations(self) -> None:
        """Headers are read at the load for their declarations, but compiled at the first call."""
        if (
            not self._has_same_headers()
            and read(self.source).signatures != self.contents.signatures
        ):
            raise SourceError(
                f"{self.source.file.label}:1: a header has changed its declarations since this "
                "was loaded. Load it again."
            )

    def _warn_of_split_variables(self, signature: Signature) -> None:
        together = {member.name for member in self._plain}
        for variable, users in self.contents.variables.items():
            if signature.name in users and len(users) > 1 and not users <= together:
                warn(
                    f"{signature.place}: {', '.join(sorted(users))} all use the global variable "
                    f"'{variable}', but a template, or a function in an #if that only the compiler "
                    "can settle, is built alone and gets its own copy. Pass the state in an array."
                )
