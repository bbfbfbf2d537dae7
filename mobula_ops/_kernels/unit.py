"""One source, as it was when it was loaded, and the libraries built from it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._build.gpu_toolchain import gpu_toolchain
from .._build.library import Library, load_library
from .._build.request import Element, Function, Request
from .._build.toolchain import Settings, current_settings, host_toolchain
from .._build.wrapper import TemplateValue
from .._errors import CompileError, MobulaError, NoCompilerError, SourceError
from .._prebuilt import known
from .._source.facts import Facts
from .._source.reader import read
from .._source.signature import Signature
from .._source.source import Source
from .._source.text import decode, read_bytes
from .._source.tokens import Certainty
from .variables import User, Users

if TYPE_CHECKING:
    from .._prebuilt.bundle import Bundle


def is_unchanged(source: Source) -> bool:
    """Whether its file, if it has one, still holds its text."""
    try:
        return not source.path or decode(read_bytes(source.path), source.path) == source.text
    except MobulaError:
        return False


class Unit:
    """A source as it is read and compiled for one back end."""

    def __init__(
        self,
        source: Source,
        backend: str = "cpu",
        facts: Facts | None = None,
        element: Element | None = None,
    ) -> None:
        """Generated code comes with its `facts`, and a formula's kernel with its `element`."""
        self.source = source.for_backend(backend)
        self._flag_files = source.flag_files(backend)
        has_own_flags = source.for_backend("cpu").flags != source.flags
        source = self.source
        self._backend = backend
        before = source.headers()
        self.contents = read(source, backend)
        # Whether it may say something else to a GPU's compiler than to a CPU's.
        self.is_specific = has_own_flags or self.contents.tests_backend
        self._headers = source.digests(self.contents.headers) | before
        self._libraries: dict[object, Library] = {}
        self.stated_facts, self._element = facts, element
        # These share a library, so that they share the source's global variables too.
        self._plain = [signature for signature in self.buildable() if not signature.templates]

    def buildable(self) -> list[Signature]:
        return [
            signature
            for signature in self.contents.signatures.values()
            if (self._backend == "cpu" or signature.is_kernel or signature.takes_stream)
            and signature.has_body
            and signature.certainty is not Certainty.UNLIKELY
        ]

    def compiled(
        self, signature: Signature, values: Sequence[TemplateValue], settings: Settings
    ) -> tuple[Library, Sequence[Signature]]:
        """The library that holds this specialisation, and all its functions in order."""
        group = self._plain if signature in self._plain else [signature]
        key = (*(member.name for member in group), *values, settings)
        if key not in self._libraries:
            self._refuse_changed_declarations()
            try:
                library = load_library(self.request(group, values, settings, signature))
            except CompileError:
                # A function inside an #if may not exist for the compiler, so try without those.
                sure = [member for member in group if member.certainty is Certainty.SURE]
                if group is not self._plain or sure == group:
                    raise
                self._plain = sure
                try:
                    return self.compiled(signature, values, settings)
                except BaseException:
                    self._plain = group
                    raise
            self._refuse_changed_declarations()
            self._libraries[key] = library
        return self._libraries[key], group

    def prebuilt(
        self, bundle: Bundle, identity: str, entry: str, settings: Settings
    ) -> tuple[Library, int] | None:
        plain = [signature for signature in self.buildable() if not signature.templates]
        groups = [[entry]]
        if any(signature.name == entry for signature in plain):
            sure = [signature for signature in plain if signature.certainty is Certainty.SURE]
            groups = [[signature.name for signature in group] for group in (plain, sure)]
        if found := bundle.find(self.source, identity, entry, groups, settings):
            self._refuse_changed_declarations()
            self._libraries[found[0].path] = found[0]
        return found

    def request(
        self,
        group: Sequence[Signature],
        values: Sequence[TemplateValue],
        settings: Settings | None = None,
        wanted: Signature | None = None,
    ) -> Request:
        settings = settings or current_settings()
        chosen = ", ".join(str(value) for value in values if value is not None)
        title = (wanted or group[0]).name + (f"<{chosen}>" if chosen else "")
        toolchain = (host_toolchain if self._backend == "cpu" else gpu_toolchain)(settings)
        if settings.debug and self._backend == "cpu":
            from .._build.folder import real_paths

            toolchain = toolchain._replace(flags=toolchain.flags + real_paths(self.source))
        return Request(
            self.source,
            [Function(signature, values) for signature in group],
            tuple(sorted(self.contents.own_names)),
            settings,
            toolchain,
            title,
            self.stated_facts,
            self._element,
        )

    def unread_facts(self, signature: Signature) -> Facts:
        """The facts of a function whose library does not hold them."""
        if self.stated_facts:
            return self.stated_facts
        from .._source.scanning import facts_of

        facts = facts_of(self.source, [signature.cpp_name], self.contents.own_names)
        return self._element.in_loop(facts) if self._element else facts

    def is_current(self) -> bool:
        """Whether loading the source again would give the same code."""
        source = self.source
        if not is_unchanged(source):
            return False
        files = [self._flag_files, *(x.dependencies for x in list(self._libraries.values()))]
        return self._has_same_headers() and all(source.digests(x) == x for x in files)

    def _has_same_headers(self) -> bool:
        return self.source.digests(self.contents.headers) | self.source.headers() == self._headers

    def refuse_changed_headers(self) -> None:
        """A gradient must be derived from the very code that the forward pass has run."""
        if not self._has_same_headers():
            raise SourceError(
                f"{self.source.file.label}:1: a header has changed since this was loaded, so its "
                "gradient would belong to other code. Load it again."
            )

    def _refuse_changed_declarations(self) -> None:
        """Headers are read at the load for their declarations, but compiled at the first call."""
        if (
            not self._has_same_headers()
            and read(self.source, self._backend).signatures != self.contents.signatures
        ):
            raise SourceError(
                f"{self.source.file.label}:1: a header has changed its declarations since this "
                "was loaded. Load it again."
            )


class Units:
    """The units of one source, by back end. A GPU's unit is made when it is first needed."""

    def __init__(
        self,
        source: Source,
        origin: tuple[Source, str] | None = None,
        facts: Facts | None = None,
        element: Element | None = None,
    ) -> None:
        """A bundle knows generated text by its `origin`: the author's source and a variant."""
        self.source = source
        self.origin = origin or (source, "")
        self._units = {"cpu": Unit(source, "cpu", facts, element)}
        self._facts, self._element = facts, element
        self.users = Users(source, is_generated=origin is not None)
        contents = self._units["cpu"].contents
        self.unreadable = contents.unreadable
        self.signatures = dict(contents.signatures)
        for backend in ("cuda", "hip") if contents.tests_backend else ():
            # What only a GPU build would trip over must not stop the source from loading.
            with contextlib.suppress(SourceError):
                for name, signature in self[backend].contents.signatures.items():
                    self.signatures.setdefault(name, signature)
        if source.path:
            known.look_in(os.path.dirname(source.path))
        for listener in known.source_listeners:
            listener(self)

    @property
    def identity(self) -> str:
        from .._prebuilt.bundle import fingerprint

        return fingerprint(*self.origin)

    def function(
        self, signature: Signature, values: Sequence[TemplateValue], settings: Settings
    ) -> tuple[Library, int, Facts]:
        """A library with this specialisation, its index there, and its facts. Bundles go first."""
        library, entry = self._find_or_compile(signature, values, settings)
        facts = library.facts[entry] if library.facts else None
        facts = facts or self[settings.backend].unread_facts(signature)
        self.users.add(User(signature, tuple(values), library.path, facts))
        return library, entry, facts

    def _find_or_compile(
        self, signature: Signature, values: Sequence[TemplateValue], settings: Settings
    ) -> tuple[Library, int]:
        unit = self[settings.backend]
        for listener in known.use_listeners:
            listener(self, signature, tuple(values))
        if bundles := known.bundles():
            from .._prebuilt.bundle import entry_name

            identity, entry = self.identity, entry_name(signature.name, values)
        for bundle in (x for x in bundles if not x.is_outdated):
            if found := unit.prebuilt(bundle, identity, entry, settings):
                return found
        try:
            library, group = unit.compiled(signature, values, settings)
        except CompileError as error:
            for bundle in (x for x in bundles if x.is_outdated):
                if found := unit.prebuilt(bundle, identity, entry, settings):
                    return found
            if not isinstance(error, NoCompilerError):
                raise
            path = self.source.path or ""
            near = [b for b in bundles if path.startswith(f"{b.folder.parent}/") or b.has(identity)]
            reasons = [bundle.lack(identity, entry) for bundle in near or bundles]
            raise NoCompilerError("\n".join([*reasons, str(error)])) from None
        return library, group.index(signature)

    def __getitem__(self, backend: str) -> Unit:
        if backend not in self._units:
            self._units[backend] = Unit(self.source, backend, self._facts, self._element)
        return self._units[backend]

    def is_current(self) -> bool:
        return all(unit.is_current() for unit in list(self._units.values()))
