"""Reads a bundle, which is the folder of prebuilt libraries that `mobula build` writes.

    prebuilt/manifest.json     {"format": 1, "checksum": ..., "libraries": [BundledLibrary, ...]}
    prebuilt/TARGET-DIGEST.so  exports mobula_call, which takes the slots of mobula/call.h
    prebuilt/gradient-DIGEST.cpp  the generated source of a kernel's derivative, for its declaration

This is a stored format, and tests/fixtures/Bundled1 must keep running in every release. Format 1
also covers the results of `fingerprint` and `entry_name`, and the parameters of a formula's
kernels, so none of those may change. The checksum, which covers the libraries, is optional.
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
from .._compiler.request import Generated
from .._errors import warn
from .._forms import fits
from .._source.facts import read_facts
from .._source.source import Source, digest_of_file
from . import targets

FORMAT_VERSION = 1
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
    # The stored facts of a generated kernel. They only save time, and may be missing.
    facts: Any

    def matches(self, source: Source) -> bool:
        """Whether the files that went into it, beyond those of the fingerprint, are unchanged."""
        present = (path for path in self.linked if os.path.isfile(path))
        return source.digests(self.dependencies) == self.dependencies and all(
            digest_of_file(path) == self.linked[path] for path in present
        )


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


def manifest_text(records: Sequence[BundledLibrary]) -> str:
    libraries = [record._asdict() for record in records]
    contents = {"format": FORMAT_VERSION, "checksum": _checksum(libraries), "libraries": libraries}
    return json.dumps(contents, indent=1)


def _checksum(libraries: Any) -> str:
    return digest_of(json.dumps(libraries, sort_keys=True).encode())


def _read_manifest(data: bytes) -> list[BundledLibrary]:
    """Raises ValueError with the reason, if the manifest cannot be trusted."""
    contents = json.loads(data)
    if not (isinstance(contents, dict) and fits(contents.get("format"), int)):
        raise ValueError("it does not say its format")
    if contents["format"] > FORMAT_VERSION:
        raise ValueError(f"its format {contents['format']} needs a newer mobula_ops")
    libraries: Any = contents.get("libraries")
    if not fits(libraries, [dict]):
        raise ValueError("its list of libraries is damaged")
    complete: Any = ({"linked": {}, **fields} for fields in libraries)
    records = [BundledLibrary(*map(fields.get, BundledLibrary._fields)) for fields in complete]
    if not fits(records, [(str, str, str, {str: str}, [str], {str: str}, object)]):
        raise ValueError("a record is damaged")
    if contents.get("checksum", _checksum(libraries)) != _checksum(libraries):
        raise ValueError("it has changed since it was written")
    return records


class Bundle:
    def __init__(self, manifest: str) -> None:
        self._manifest, self.folder = manifest, Path(manifest).parent
        self.records: list[BundledLibrary] = []
        self._load_errors: dict[str, str] = {}
        # Why the manifest is ignored, if it is.
        self._damage = ""
        try:
            self.records = _read_manifest(Path(manifest).read_bytes())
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
            return Library(call, dependencies, path), record.entries.index(entry)
        return None

    def generated(self, file: str) -> Generated | None:
        """The source of a derivative, if this bundle has it and a library built from it."""
        try:
            text = (self.folder / file).read_text(encoding="utf-8")
        except (OSError, ValueError):
            return None
        identity = fingerprint(Source(text, None, (), ()))
        own = (x for x in self.records if x.source == identity)
        return next((Generated(text, read_facts(x.facts) if x.facts else None) for x in own), None)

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
            f"The prebuilt kernels in {self.folder} {reason}. `mobula build` makes them, "
            "and its --run adds what a script calls, such as each form of a formula."
        )

    @property
    def _first_error(self) -> str:
        return next(iter(self._load_errors.values()))
