"""`mobula build`, which writes a folder's bundle."""

from __future__ import annotations

import argparse
import contextlib
import os
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .. import config
from .._build.compiler import side_by_side
from .._build.cuda.files import cuda_file
from .._build.gpu_toolchain import gpu_settings
from .._build.library import load_library
from .._build.toolchain import Settings, current_settings
from .._compiler.request import Derivative
from .._dtypes import DType
from .._errors import ArgumentValueError, CompileError
from .._front_ends.declared.generated import GENERAL, Variant
from .._kernels.kernel import Kernel
from .._kernels.unit import Units
from .._prebuilt import known, targets
from .._prebuilt.bundle import (
    GRADIENT_FILE,
    LIBRARY_FILE,
    BundledLibrary,
    Manifest,
    digest_of,
    entry_name,
    fingerprint,
)
from .survey import Job, Survey, survey

# The cache watches these files for a change of toolchain. A bundle's user does not have them.
_TOOLCHAINS = ("/cuda_runtime_api.h", "/ld.so.cache")
_PORTABLE_FLAGS = ("-mtune=", "-mno-", "-mprefer-vector-width=", "-mllvm", "-m64")


class _Used(NamedTuple):
    """What the script of --run has called."""

    jobs: list[Job]
    derivatives: list[tuple[Variant, Derivative]]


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
    _refuse_machine_flags(config.CXX.split())
    found = survey(folder)
    used = _used_by(arguments.run) if arguments.run else _Used([], [])
    files: dict[str, bytes] = {}
    derivatives: dict[str, tuple[str, str]] = {}
    # One file may serve several records, such as `K = 2` and a K that is left to that default.
    records: dict[object, BundledLibrary] = {}
    for group in filter(None, (arguments.cpu, arguments.cuda)):
        settings = _settings(group[0])
        jobs, own_derivatives, missing = _contents(found, used, arguments.dtypes, settings)
        _report(missing, arguments.partial)
        derivatives |= own_derivatives
        work = [(job, target) for job in jobs for target in group]
        for record, data in side_by_side(lambda item: _compiled(*item), work):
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


def _report(missing: Sequence[str], may_leave_out: bool) -> None:
    if missing and not may_leave_out:
        advice = "No bundle was written. To ship one that lacks the above, add --partial."
        raise CompileError("\n".join([*(f"Cannot build {what}" for what in missing), advice]))
    for what in missing:
        print(f"Left out {what}")


def _used_by(script: str) -> _Used:
    jobs: list[Job] = []
    derivatives: dict[Units, tuple[Variant, Derivative]] = {}

    def note_derivative(variant: Variant, derivative: Derivative, kernel: Kernel) -> None:
        derivatives[kernel._units] = variant, derivative

    before = sys.argv, sys.path
    sys.argv, sys.path = [script], [os.path.dirname(os.path.realpath(script)), *sys.path]
    known.use_listeners.append(lambda *job: jobs.append(Job(*job)))
    known.derivative_listeners.append(note_derivative)
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise ArgumentValueError(f"{script} ended with {end.code!r}.") from None
    finally:
        sys.argv, sys.path = before
        known.use_listeners.pop()
        known.derivative_listeners.pop()
    # A derivative's kernel is generated again, in the form that a bundle holds.
    return _Used([job for job in jobs if job.units not in derivatives], [*derivatives.values()])


def _contents(found: Survey, used: _Used, dtypes: Sequence[DType], settings: Settings) -> _Contents:
    jobs, missing = _kernels(found, used.jobs, dtypes, settings)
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


def _kernels(
    found: Survey, used: Sequence[Job], dtypes: Sequence[DType], settings: Settings
) -> tuple[list[Job], list[str]]:
    """The specialisations that compile, and what is missing without the others.

    Nobody asks for every combination of dtypes and flags, so one may fail if its dtypes are served
    by other combinations.
    """
    backend = settings.backend
    called = [
        Job(units, own, values)
        for units, signature, values in used
        for own in units[backend].buildable()
        if own.name == signature.name
    ]
    wanted = [*dict.fromkeys([*found.jobs(backend, dtypes), *called])]

    def failure(job: Job) -> CompileError | None:
        try:
            job.units[backend].compiled(job.signature, job.values, settings)
        except CompileError as error:
            return error
        return None

    errors = dict(zip(wanted, side_by_side(failure, wanted), strict=True))
    jobs, missing = [job for job in wanted if not errors[job]], []
    for job, error in errors.items():
        if error is None:
            continue
        others = [other.values for other in jobs if other[:2] == job[:2]]
        if not others:
            raise error
        if job in called or {*job.values}.intersection(dtypes).difference(*others):
            missing.append(f"{job.title}: {error}")
        else:
            print(f"Left out {job.title}, which does not compile.")
    built = {(job.units.identity, job.signature.name) for job in jobs}
    missing += [
        f"{signature.name}: use --run to settle its template parameters."
        for units, signature in found.kernels(backend)
        if (units.identity, signature.name) not in built
    ]
    return jobs, missing


def _settings(target: str) -> Settings:
    own = current_settings()._replace(debug=False, optimise=True, rewrites=True)
    if target.startswith("sm_"):
        return gpu_settings(own, target)
    name = target.removesuffix(targets.SERIAL)
    return own._replace(openmp=name == target, architecture=name)


def _compiled(job: Job, target: str) -> tuple[BundledLibrary, bytes]:
    settings = _settings(target)
    unit = job.units[settings.backend]
    source = unit.source
    _refuse_machine_flags(source.flags)
    library, group = unit.compiled(job.signature, job.values, settings)
    data, seen = None, source.headers()
    while data is None:
        try:
            data = library.path.read_bytes()
        except FileNotFoundError:  # The cache has been deleted since the library was loaded.
            library = load_library(unit.request(group, job.values, settings, job.signature))
    extra = {
        k: v
        for k, v in library.dependencies.items()
        if k not in seen and not k.endswith(_TOOLCHAINS)
    }
    names = [entry_name(member.name, job.values) for member in group]
    linked = job.units.source.flag_files(settings.backend)
    file = f"{target}-{digest_of(data)}.so"
    facts = [x.stored() for x in library.facts]
    return BundledLibrary(file, target, job.units.identity, extra, names, linked, facts), data


def _refuse_machine_flags(words: Sequence[str]) -> None:
    for word in words:
        if word.startswith("-m") and not word.startswith(_PORTABLE_FLAGS):
            raise ArgumentValueError(f"With {word}, a bundle would not run on every processor.")


def _write(manifest: Path, files: dict[str, bytes], contents: Manifest) -> None:
    """Replaces each file in one step, so that a reader finds the old bundle or the new one."""
    manifest.parent.mkdir(exist_ok=True)
    for name, data in {**files, manifest.name: contents.text().encode()}.items():
        partial = manifest.with_name(f".{name}.{os.getpid()}")
        try:
            partial.write_bytes(data)
            partial.replace(manifest.with_name(name))
        finally:
            partial.unlink(missing_ok=True)
    for path in manifest.parent.iterdir():
        is_ours = LIBRARY_FILE.fullmatch(path.name) or GRADIENT_FILE.fullmatch(path.name)
        if is_ours and path.name not in files:
            with contextlib.suppress(FileNotFoundError):
                path.unlink()
