"""Compiles kernels for other machines, as both a bundle and an export need them."""

from __future__ import annotations

import os
import runpy
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .. import config
from .._build.compiler import side_by_side
from .._build.gpu_toolchain import gpu_settings
from .._build.library import load_library
from .._build.toolchain import Settings, current_settings
from .._compiler.request import Derivative
from .._dtypes import DType
from .._errors import ArgumentValueError, CompileError
from .._front_ends.declared.generated import Variant
from .._kernels.kernel import Kernel
from .._kernels.unit import Units
from .._prebuilt import known, targets
from .._prebuilt.bundle import (
    BundledLibrary,
    digest_of,
    entry_name,
)
from .survey import Job, Survey

# The cache watches these files for a change of toolchain. A bundle's user does not have them.
_TOOLCHAINS = ("/cuda_runtime_api.h", "/ld.so.cache")
_PORTABLE_FLAGS = ("-mtune=", "-mno-", "-mprefer-vector-width=", "-mllvm", "-m64")


class Used(NamedTuple):
    """What the script of --run has called."""

    jobs: list[Job]
    derivatives: list[tuple[Variant, Derivative]]


def report(missing: Sequence[str], may_leave_out: bool, product: str) -> None:
    if missing and not may_leave_out:
        advice = f"No {product} was written. To ship one that lacks the above, add --partial."
        raise CompileError("\n".join([*(f"Cannot build {what}" for what in missing), advice]))
    for what in missing:
        print(f"Left out {what}")


def used_by(script: str) -> Used:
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
    return Used([job for job in jobs if job.units not in derivatives], [*derivatives.values()])


def buildable(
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


def settings_for(target: str) -> Settings:
    _refuse_machine_flags(config.CXX.split())
    own = current_settings()._replace(debug=False, optimise=True, rewrites=True)
    if target.startswith("sm_"):
        return gpu_settings(own, target)
    name = target.removesuffix(targets.SERIAL)
    return own._replace(openmp=name == target, architecture=name)


def compiled(job: Job, target: str) -> tuple[BundledLibrary, bytes]:
    settings = settings_for(target)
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
            raise ArgumentValueError(f"With {word}, the kernels would not run on every processor.")


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replaces each file in one step, and in order. A program may have the old one open."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        partial = folder / f".{name}.{os.getpid()}"
        try:
            partial.write_bytes(data)
            partial.replace(folder / name)
        finally:
            partial.unlink(missing_ok=True)
