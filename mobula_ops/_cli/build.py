"""`mobula build`, which writes a folder's bundle."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._build.compiler import side_by_side
from .._build.cuda.files import cuda_file
from .._build.toolchain import Settings
from .._dtypes import DType
from .._errors import ArgumentValueError, CompileError
from .._front_ends.declared.generated import GENERAL
from .._kernels.kernel import Kernel
from .._prebuilt import known
from .._prebuilt.bundle import (
    GRADIENT_FILE,
    LIBRARY_FILE,
    BundledLibrary,
    Manifest,
    entry_name,
    fingerprint,
)
from .compiling import Used, buildable, compiled, report, settings_for, used_by, write_files
from .survey import Job, Survey, survey


class _Contents(NamedTuple):
    """What a bundle gets for one back end."""

    jobs: list[Job]
    # The manifest's field of this name.
    derivatives: dict[str, tuple[str, str]]
    # What was asked for and cannot be built, each with the reason.
    missing: list[str]


def run(arguments: argparse.Namespace) -> None:
    records = _build(arguments)
    place = os.path.join(arguments.folder, "prebuilt")
    files = {record.file for record in records}
    size = sum(os.path.getsize(os.path.join(place, file)) for file in files)
    print(f"Wrote {len(files)} libraries, {size / 1024:.0f} KiB in all, to {place}.")


def _build(arguments: argparse.Namespace) -> list[BundledLibrary]:
    folder = arguments.folder
    manifest = Path(folder, known.MANIFEST)
    if manifest.exists() and not manifest.read_bytes().lstrip(b"{ \n").startswith(b'"format"'):
        raise ArgumentValueError(f"{manifest} is not a bundle's. Move it away.")
    found = survey(folder)
    used = used_by(arguments.run) if arguments.run else Used([], [])
    files: dict[str, bytes] = {}
    derivatives: dict[str, tuple[str, str]] = {}
    # One file may serve several records, such as `K = 2` and a K that is left to that default.
    records: dict[object, BundledLibrary] = {}
    for group in filter(None, (arguments.cpu, arguments.cuda)):
        settings = settings_for(group[0])
        jobs, own_derivatives, missing = _contents(found, used, arguments.dtypes, settings)
        report(missing, arguments.partial, "bundle")
        derivatives |= own_derivatives
        work = [(job, target) for job in jobs for target in group]
        for record, data in side_by_side(lambda item: compiled(*item), work):
            files[record.file] = data
            records[(record.source, record.file, *record.entries)] = record
        print(f"Built {len(jobs)} {settings.backend} specialisations for {', '.join(group)}.")
    if not records:
        raise ArgumentValueError(f"There is nothing to build in {folder}.")
    sources = (x._mobula_source for x in found.cuda_files)
    cuda_files = {fingerprint(x): cuda_file(x).for_bundle() for x in sources}
    libraries = sorted(records.values(), key=lambda r: r.file)
    _write(manifest, files, Manifest(libraries, derivatives, {**cuda_files}))
    return [*records.values()]


def _contents(found: Survey, used: Used, dtypes: Sequence[DType], settings: Settings) -> _Contents:
    jobs, missing = buildable(found, used.jobs, dtypes, settings)
    unused = {f.signature.name for f in found.formulas} - {job.signature.name for job in used.jobs}
    missing += [f"the formula {x}: use --run with a script that calls it." for x in sorted(unused)]
    wanted = [(variant, GENERAL) for variant in found.gradients(jobs, settings)]
    wanted += [(variant._replace(settings=settings), x) for variant, x in used.derivatives]
    kernels = {}
    for variant, derivative in dict.fromkeys(wanted):
        try:
            key = variant.bundled_key(derivative, variant.settings.backend)
            kernels[key] = variant.built(derivative)
        except CompileError as error:
            name = entry_name(variant.forward.kernel.__name__, variant.values)
            missing.append(f"the gradient of {name}: {error}")
    declared = {key: _declared(kernel) for key, kernel in kernels.items()}
    generated = [*{declared[key]: kernel for key, kernel in kernels.items()}.values()]
    jobs += [Job(x._units, x._signature, ()) for x in generated]
    return _Contents(jobs, declared, missing)


def _declared(kernel: Kernel) -> tuple[str, str]:
    signature = kernel._signature
    parameters = ", ".join(map(str, signature.parameters))
    return f"MOBULA_KERNEL {signature.cpp_name}({parameters});", kernel._units.identity


def _write(manifest: Path, files: dict[str, bytes], contents: Manifest) -> None:
    """The manifest comes last, so that a reader finds the old bundle or the new one."""
    write_files(manifest.parent, {**files, manifest.name: contents.text().encode()})
    for path in manifest.parent.iterdir():
        is_ours = LIBRARY_FILE.fullmatch(path.name) or GRADIENT_FILE.fullmatch(path.name)
        if is_ours and path.name not in files:
            with contextlib.suppress(FileNotFoundError):
                path.unlink()
