"""Gets what is known of a CUDA file from the cache, or else reads the file."""

from __future__ import annotations

import functools
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ... import config
from ..._compiler.request import Place, Refusal
from ..._errors import NoCompilerError
from ..._source.cuda_declarations import CudaDeclaration, read_declaration
from ..._source.reader import read
from ..._source.source import Source
from ..cache import Cache, CacheEntry, key_of, own_files, with_cache
from ..request import Request
from ..toolchain import current_settings, host_toolchain
from .device_code import Declaration, device_declarations, needed, set_by_host
from .launchers import device_source
from .preprocessing import expand, macro_flags


class CudaFile(NamedTuple):
    device_code: Sequence[Declaration]
    # The headers that it includes, and that are not the author's.
    includes: Sequence[str]
    kernels: Sequence[CudaDeclaration]
    # For each kernel that cannot be called: why not.
    unreadable: dict[str, str]

    def for_bundle(self) -> CudaFile:
        """What a machine with no compiler needs. It names no folder of the author's machine."""
        kernels = [x._replace(file=os.path.basename(x.file)) for x in self.kernels]
        return CudaFile([], [], kernels, self.unreadable)


def read_stored(stored: Sequence[Any]) -> CudaFile:
    """From what JSON has made of one."""
    code, includes, kernels, unreadable = stored
    declarations = [Declaration(text, (*names,), (*uses,)) for text, names, uses, _ in code]
    return CudaFile(declarations, includes, [*map(read_declaration, kernels)], unreadable)


def cuda_file(source: Source) -> CudaFile:
    return with_cache(functools.partial(_cached, source))


def _cached(source: Source, cache: Cache) -> CudaFile:
    recipe = source.text, macro_flags(source), source.headers(), own_files()
    key = key_of(recipe)
    if found := cache.find_current(key, source, ".cuda"):
        try:
            return read_stored(json.loads(found.library.read_bytes()))
        except FileNotFoundError:  # Another process has just evicted it.
            pass
    if config.NO_COMPILE:
        raise NoCompilerError(
            f"{source.file.label} is not in the cache {cache.folder}, and MOBULA_NO_COMPILE "
            "forbids reading it."
        )
    with cache.lock(key), cache.build_folder(key) as folder:
        toolchain = host_toolchain(current_settings())
        lines, includes, headers = expand(source, toolchain, Path(tempfile.mkdtemp(dir=folder)))
        file = CudaFile(device_declarations(source, lines), [*dict.fromkeys(includes)], [], {})
        names = [*dict.fromkeys(x.names[0] for x in file.device_code if x.head)]
        unset = set_by_host(lines, file.device_code)
        for name, declared in zip(names, _declarations(source, file, names, folder), strict=True):
            kernel = _unless_it_uses(unset, declared, file)
            if isinstance(kernel, Refusal):
                place = ":".join(map(str, kernel.place)) if isinstance(kernel.place, Place) else ""
                file.unreadable[name] = (
                    f"{place}: {name} cannot be loaded, because {kernel.reason}."
                )
            else:
                file = file._replace(kernels=[*file.kernels, kernel])
        file = file._replace(device_code=[x._replace(head=None) for x in file.device_code])
        (path := folder / "file.cuda").write_text(json.dumps(file))
        cache.publish(key, CacheEntry(path, source.digests(headers), False, ()))
    return file


def _unless_it_uses(
    unset: set[str], kernel: CudaDeclaration | Refusal, file: CudaFile
) -> CudaDeclaration | Refusal:
    if unset and not isinstance(kernel, Refusal):
        for name in (y for x in needed(file.device_code, [kernel.name]) for y in x.names):
            if name in unset:
                reason = f"it uses '{name}', which host code may set. Pass that as an array"
                return Refusal(Place(kernel.file, kernel.line), reason)
    return kernel


def _declarations(
    source: Source, file: CudaFile, names: Sequence[str], folder: Path
) -> list[CudaDeclaration | Refusal]:
    """An error in one kernel's parameters must not keep the others from loading."""
    # A warm start must not wait for these imports, which load libclang.
    from ..._compiler.reading.declarations import read_declarations
    from ..expansion import expanded

    heads = needed([x.head or x for x in file.device_code], names)
    own, settings = device_source(source, heads, file.includes), current_settings()
    own_names = tuple(sorted(read(own).own_names))
    request = Request(own, [], own_names, settings, host_toolchain(settings), source.file.label)
    try:
        unit, _ = expanded(request, Path(tempfile.mkdtemp(dir=folder)), is_forward=True)
        return read_declarations(unit, names) if names else []
    except Refusal as refusal:
        if len(names) == 1:
            return [refusal]
    return [x for name in names for x in _declarations(source, file, [name], folder)]
