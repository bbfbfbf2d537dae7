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
from .._build.gpu_toolchain import gpu_settings
from .._build.toolchain import Settings, current_settings
from .._build.wrapper import TemplateValue
from .._dtypes import DType
from .._errors import ArgumentValueError, CompileError
from .._front_ends.kernels.generated import GENERAL, kernel_in
from .._kernels.unit import Units
from .._prebuilt import known, targets
from .._prebuilt.bundle import (
    GRADIENT_FILE,
    LIBRARY_FILE,
    BundledLibrary,
    digest_of,
    entry_name,
    manifest_text,
)
from .._source.signature import Signature
from .survey import Survey, survey

# The cache watches these files for a change of toolchain. A bundle's user does not have them.
_TOOLCHAINS = ("/cuda_runtime_api.h", "/ld.so.cache")
_PORTABLE_FLAGS = ("-mtune=", "-mno-", "-mprefer-vector-width=", "-mllvm", "-m64")


class _Job(NamedTuple):
    units: Units
    signature: Signature
    values: tuple[TemplateValue, ...]


def run(arguments: argparse.Namespace) -> None:
    folder, targets = arguments.folder, arguments.cpu + arguments.cuda
    records = _build(folder, arguments.dtypes, targets, arguments.run)
    place = os.path.join(folder, "prebuilt")
    files = {record.file for record in records}
    size = sum(os.path.getsize(os.path.join(place, file)) for file in files)
    print(f"Wrote {len(files)} libraries, {size / 1024:.0f} KiB in all, to {place}.")


def _build(
    folder: str, dtypes: Sequence[DType], chosen: Sequence[str], script: str | None
) -> list[BundledLibrary]:
    """Builds the folder for the `chosen` targets, with any specialisations that `script` uses."""
    manifest = Path(folder, known.MANIFEST)
    if manifest.exists() and not manifest.read_bytes().lstrip(b"{ \n").startswith(b'"format"'):
        raise ArgumentValueError(f"{manifest} is not a bundle's. Move it away.")
    _refuse_machine_flags(config.CXX.split())
    found = survey(folder)
    used = _used_by(script) if script else []
    for name in sorted(
        {f.signature.name for f in found.formulas} - {job.signature.name for job in used}
    ):
        print(f"Left out the formula {name}: use --run with a script that calls it.")
    files: dict[str, bytes] = {}
    # One file may serve several records, such as `K = 2` and a K that is left to that default.
    records: dict[object, BundledLibrary] = {}
    for backend, group in (
        ("cpu", [name for name in chosen if not name.startswith("sm_")]),
        ("cuda", [name for name in chosen if name.startswith("sm_")]),
    ):
        if not group:
            continue
        texts = _gradients(found, dtypes, _settings(group[0]))
        files |= {name: text.encode() for name, text in texts.items()}
        generated = [kernel_in(text) for text in texts.values()]
        wanted = [*used, *(_Job(kernel._units, kernel._signature, ()) for kernel in generated)]
        jobs = _jobs(found, wanted, dtypes, _settings(group[0]))
        work = [(job, target) for job in jobs for target in group]
        for record, data in side_by_side(lambda item: _compiled(*item), work):
            files[record.file] = data
            records[(record.source, record.file, *record.entries)] = record
        print(f"Built {len(jobs)} {backend} specialisations for {', '.join(group)}.")
    if not records:
        raise ArgumentValueError(f"There is nothing to build in {folder}.")
    _write(manifest, files, sorted(records.values(), key=lambda r: r.file))
    return [*records.values()]


def _gradients(found: Survey, dtypes: Sequence[DType], settings: Settings) -> dict[str, str]:
    """The general backward kernel of each derived gradient, by the name of its file."""
    texts = {}
    for gradient in found.gradients(dtypes, settings):
        try:
            texts[gradient.bundled_name] = gradient.text(GENERAL)
        except CompileError as error:
            name = entry_name(gradient.forward.kernel.__name__, gradient.values)
            print(f"Left out the gradient of {name}: {error}")
    return texts


def _used_by(script: str) -> list[_Job]:
    used: list[_Job] = []
    before = sys.argv, sys.path
    sys.argv, sys.path = [script], [os.path.dirname(os.path.realpath(script)), *sys.path]
    known.use_listeners.append(lambda *job: used.append(_Job(*job)))
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise ArgumentValueError(f"{script} ended with {end.code!r}.") from None
    finally:
        sys.argv, sys.path = before
        known.use_listeners.pop()
    return used


def _jobs(
    found: Survey, used: Sequence[_Job], dtypes: Sequence[DType], settings: Settings
) -> list[_Job]:
    """The specialisations that compile. A kernel may be meant for only some of the dtypes."""
    backend, sources = settings.backend, found.sources
    wanted = {
        _Job(units, signature, values): None
        for units in sources
        for signature in units[backend].buildable()
        for values in found.specialisations(units, signature, dtypes)
    }
    for units, signature, values in used:
        own = [s for s in units[backend].buildable() if s.name == signature.name]
        wanted |= {_Job(units, s, values): None for s in own}

    def failure(job: _Job) -> CompileError | None:
        try:
            job.units[backend].compiled(job.signature, job.values, settings)
        except CompileError as error:
            return error
        return None

    errors = dict(zip(wanted, side_by_side(failure, [*wanted]), strict=True))
    jobs = [job for job, error in errors.items() if error is None]
    covered = {job[:2] for job in jobs}
    for job, error in errors.items():
        if error and job[:2] not in covered:
            raise error
        if error:
            print(f"Left out {entry_name(job.signature.name, job.values)}, which does not compile.")
    names = {(units.identity, signature.name) for units, signature in covered}
    for units in sources:
        for signature in units[backend].buildable():
            if (units.identity, signature.name) not in names:
                print(f"Left out {signature.name}: use --run to settle its template parameters.")
    return jobs


def _settings(target: str) -> Settings:
    own = current_settings()._replace(debug=False, optimise=True)
    if target.startswith("sm_"):
        return gpu_settings(own, target)
    name = target.removesuffix(targets.SERIAL)
    return own._replace(openmp=name == target, architecture=name)


def _compiled(job: _Job, target: str) -> tuple[BundledLibrary, bytes]:
    settings = _settings(target)
    source = job.units[settings.backend].source
    _refuse_machine_flags(source.flags)
    library, group = job.units[settings.backend].compiled(job.signature, job.values, settings)
    data, seen = library.path.read_bytes(), source.headers()
    extra = {
        k: v
        for k, v in library.dependencies.items()
        if k not in seen and not k.endswith(_TOOLCHAINS)
    }
    names = [entry_name(member.name, job.values) for member in group]
    return BundledLibrary(
        f"{target}-{digest_of(data)}.so", target, job.units.identity, extra, names
    ), data


def _refuse_machine_flags(words: Sequence[str]) -> None:
    for word in words:
        if word.startswith("-m") and not word.startswith(_PORTABLE_FLAGS):
            raise ArgumentValueError(f"With {word}, a bundle would not run on every processor.")


def _write(manifest: Path, files: dict[str, bytes], records: Sequence[BundledLibrary]) -> None:
    """Replaces each file in one step, so that a reader finds the old bundle or the new one."""
    manifest.parent.mkdir(exist_ok=True)
    for name, data in {**files, manifest.name: manifest_text(records).encode()}.items():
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
