"""Reads a bundle, which is the folder of prebuilt libraries that `mobula build` writes.

    prebuilt/manifest.json     the format, a checksum, and the fields of `Manifest`
    prebuilt/TARGET-DIGEST.so  exports mobula_call, which takes the slots of mobula/call.h

This is a stored format, and the bundles in tests/fixtures must keep running in every release. The
format also covers the results of `fingerprint` and `entry_name`, the names of the facts, and the
parameters of a formula's kernels and of a CUDA kernel's launcher, so none of those may change.

Format 1 has no facts, and its checksum is optional. In place of `derivatives`, it has each one's
whole source, in prebuilt/gradient-KEY.cpp. That is read like a declaration, and is never compiled.
"""

from __future__ import annotations

import hashlib
import json
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._build.library import Library, open_entry
from .._build.toolchain import Settings
from .._build.wrapper import TemplateValue
from .._errors import warn
from .._forms import fits
from .._source.facts import read_facts
from .._source.source import Source, digest_of_file
from . import targets

FORMAT_VERSION = 2
LIBRARY_FILE = re.compile(r"[\w-]+-([0-9a-f]{32})\.so")
GRADIENT_FILE = re.compile(r"gradient-[0-9a-f]{32}\.cpp")

_log = logging.getLogger("mobula_ops")


class BundledLibrary(NamedTuple):
    """The manifest's description of one library. The field names are part of the format."""

    file: str
    target: str
    # The source's fingerprint.
    source: str
    # The digests of headers that the compiler read but that the fingerprint does not cover.
    dependencies: dict[str, str]
    # The `entry_name` of each function, in the order of the indices that mobula_call takes.
    entries: list[str]
    # The digests of the files that the flags name, such as a static library. A bundle's user need
    # not have those. A manifest may leave this field out.
    linked: dict[str, str]
    # The stored facts of each function.
    facts: list[dict[str, Any]]

    def matches(self, source: Source) -> bool:
        """Whether the files that went into it, beyond those of the fingerprint, are unchanged."""
        present = (path for path in self.linked if os.path.isfile(path))
        return source.digests(self.dependencies) == self.dependencies and all(
            digest_of_file(path) == self.linked[path] for path in present
        )


class Manifest(NamedTuple):
    libraries: list[BundledLibrary]
    # For each derivative's key: its kernel's C++ declaration, and the `source` of its libraries.
    derivatives: dict[str, tuple[str, str]]
    # For each CUDA file's fingerprint: its `CudaFile`. A manifest may leave this field out.
    cuda_files: dict[str, Sequence[Any]]

    def text(self) -> str:
        fields = {**self._asdict(), "libraries": [x._asdict() for x in self.libraries]}
        contents = {"format": FORMAT_VERSION, "checksum": _checksum(fields), **fields}
        return json.dumps(contents, indent=1)


def fingerprint(source: Source, variety: str = "") -> str:
    """A digest of the source's text, flags and headers.

    It depends on neither the toolkit's release nor the source's location. `variety` tells apart the
    kernels that are generated from one formula.
    """
    headers = sorted(source.headers().items())
    return digest_of(json.dumps([source.text, source.flags, headers, variety]).encode())


def entry_name(name: str, values: Sequence[TemplateValue]) -> str:
    shown = ", ".join("default" if value is None else str(value) for value in values)
    return f"{name}<{shown}>" if values else name


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _checksum(fields: Any) -> str:
    return digest_of(json.dumps(fields, sort_keys=True).encode())


def _read_manifest(data: bytes) -> tuple[int, Manifest]:
    """Gives its format too. Raises ValueError with the reason, if it cannot be trusted."""
    contents = json.loads(data)
    if not (isinstance(contents, dict) and fits(contents.get("format"), int)):
        raise ValueError("it does not say its format")
    version, checksum = contents.pop("format"), contents.pop("checksum", None)
    if version > FORMAT_VERSION:
        raise ValueError(f"its format {version} needs a newer mobula_ops")
    libraries: Any = contents.get("libraries")
    if not fits(libraries, [dict]):
        raise ValueError("its list of libraries is damaged")
    derivatives: Any = contents.get("derivatives")
    if version < 2:
        is_intact = checksum in (None, _checksum(libraries))
        libraries, derivatives = [{"linked": {}, **x, "facts": []} for x in libraries], {}
    else:
        is_intact = checksum == _checksum(contents)
    records = [BundledLibrary(*map(fields.get, BundledLibrary._fields)) for fields in libraries]
    record_form = str, str, str, {str: str}, [str], {str: str}, [dict]
    manifest = Manifest(records, derivatives, contents.get("cuda_files", {}))
    if not fits(manifest, ([record_form], {str: (str, str)}, {str: list})):
        raise ValueError("a record is damaged")
    if not is_intact:
        raise ValueError("it has changed since it was written")
    return version, manifest


class Bundle:
    def __init__(self, manifest: str) -> None:
        self._manifest, self.folder = manifest, Path(manifest).parent
        self.records: list[BundledLibrary] = []
        self._derivatives: dict[str, tuple[str, str]] = {}
        self._cuda_files: dict[str, Sequence[Any]] = {}
        # An outdated bundle's kernels lack what later releases do for any kernel. They run only if
        # the source cannot be compiled again.
        self.is_outdated = False
        self._load_errors: dict[str, str] = {}
        # Why the manifest is ignored, if it is.
        self._damage = ""
        try:
            version, contents = _read_manifest(Path(manifest).read_bytes())
            self.records, self._derivatives, self._cuda_files = contents
            self.is_outdated = version < FORMAT_VERSION
        except (OSError, ValueError, RecursionError) as error:
            self._ignore(str(error))

    def _ignore(self, reason: str) -> None:
        self.records = []
        self._damage = f"The prebuilt kernels of {self._manifest} are ignored: {reason}."
        warn(self._damage)

    def find(
        self, source: Source, identity: str, entry: str, groups: list[list[str]], settings: Settings
    ) -> tuple[Library, int] | None:
        """The best library here that holds `entry`, and the entry's index in that library.

        `identity` is the source's fingerprint. `groups` has each list of entries that a library
        with this entry can have been built with.
        """
        offered = {
            record.target: record
            for record in self.records
            if record.source == identity and entry in record.entries and record.matches(source)
        }
        for target in targets.ranked(settings, offered):
            record, path = offered[target], self.folder / offered[target].file
            # An entry's number is its place in the list, so a lost line would run another function.
            if record.entries not in groups:
                self._ignore(f"its list of the functions in {record.file} is damaged")
                return None
            try:
                named = LIBRARY_FILE.fullmatch(record.file)
                # Opening a truncated library would kill the process.
                if not named or digest_of(path.read_bytes()) != named[1]:
                    raise OSError(f"{record.file} is damaged")
                call = open_entry(path)
            except OSError as error:
                self._load_errors[target] = str(error)
                continue
            if self._load_errors:
                warn(f"Prebuilt kernels run as built for {target}, since {self._first_error}.")
            _log.debug("Using %s for %s", path, entry)
            dependencies = source.headers() | record.dependencies
            facts = [*map(read_facts, record.facts)]
            return Library(call, dependencies, path, facts), record.entries.index(entry)
        return None

    def derivative(
        self, forward: Source, identity: str, key: str, entry: str, settings: Settings
    ) -> tuple[Source, Library] | None:
        """The declaration of a derivative of a kernel in `forward`, and the best library for it."""
        if not (stored := self._derivatives.get(key) or self._derivative_of_format_1(key)):
            return None
        # The key does not cover each header that the forward kernel's libraries know of.
        if not any(x.source == identity and x.matches(forward) for x in self.records):
            return None
        declaration = Source(stored[0], None, (), ())
        found = self.find(declaration, stored[1], entry, [[entry]], settings)
        return found and (declaration, found[0])

    def _derivative_of_format_1(self, key: str) -> tuple[str, str] | None:
        try:
            text = (self.folder / f"gradient-{key}.cpp").read_text(encoding="utf-8")
        except (OSError, ValueError):
            return None
        return text, fingerprint(Source(text, None, (), ()))

    def cuda_file(self, source: Source) -> Sequence[Any] | None:
        return self._cuda_files.get(fingerprint(source))

    def has(self, identity: str) -> bool:
        return any(record.source == identity for record in self.records)

    def lack(self, identity: str, entry: str) -> str:
        """Explains, for an error message, why `find` returned None."""
        own = [record for record in self.records if record.source == identity]
        holders = [record.target for record in own if entry in record.entries]
        if self._damage:
            return self._damage
        if not own:
            reason = f"were not built from the source of {entry} as it now is"
        elif not holders:
            names = sorted({name for record in own for name in record.entries})
            reason = f"lack {entry}, and hold {', '.join(names)}"
        elif self._load_errors:
            reason = f"cannot be loaded: {self._first_error}"
        else:
            reason = f"hold {entry} for {', '.join(holders)}, not for this device, build or header"
        return (
            f"The prebuilt kernels in {self.folder} {reason}. Build them again with "
            "`mobula build`, whose --run adds what a script calls, such as each form of a formula."
        )

    @property
    def _first_error(self) -> str:
        return next(iter(self._load_errors.values()))
