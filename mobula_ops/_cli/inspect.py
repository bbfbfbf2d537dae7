"""`mobula inspect`."""

from __future__ import annotations

import argparse
import inspect
import os
import tempfile
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._build.compiler import side_by_side
from .._build.forward import read_forward
from .._build.gpu_toolchain import gpu_settings
from .._build.loops import loops_of
from .._build.resources import resources_of
from .._build.toolchain import Settings, current_settings
from .._compiler.request import Generated, LaneNote, Place
from .._dtypes import DType
from .._errors import ArgumentValueError, CompileError, NoCompilerError
from .._front_ends.declared.generated import GENERAL
from .._loading.folders import load
from .._memory import driver
from .._prebuilt.bundle import entry_name
from .._source.facts import Facts
from .survey import Job, Survey, survey

# The value to try for an integer template parameter that has no default.
_GUESS = 4
_USUAL_GPU = "sm_90"
# Why a kernel that the compiler has not read would run as one block.
_ONE_BLOCK = "its threads wait for each other, or it declares 3 KiB of shared memory"


def run(arguments: argparse.Namespace) -> int:
    found, dtypes = survey(arguments.folder, launches_all=True), arguments.dtypes
    settings = current_settings()
    if arguments.forward or arguments.backward:
        # Only an optimised build has lanes.
        settings = (
            settings._replace(optimise=True, debug=False)
            if arguments.lanes
            else settings._replace(optimise=False)
        )
        return (_print_kernels if arguments.forward else _print_gradients)(found, dtypes, settings)
    if arguments.lanes:
        raise ArgumentValueError("--lanes goes with --forward or --backward.")
    if arguments.cuda is not None:
        usual = driver.architecture(0) if driver.device_count() else _USUAL_GPU
        settings = gpu_settings(settings, arguments.cuda or usual)
        if settings.backend != "cuda":
            raise ArgumentValueError("--cuda needs nvcc, but GPU_BACKEND is 'hip'.")
        print(f"for {settings.architecture}")
    for name, operator in vars(load(arguments.folder).op).items():
        print(f"operator {name}{inspect.signature(operator)}")
    has_failed, jobs = False, _distinct_jobs(found, dtypes, settings)
    for reason in (x for file in found.cuda_files for x in file._mobula_unreadable.values()):
        print(f"unreadable: {reason}")
    for units in found.sources:
        for reason in units.unreadable.values():
            print(f"unreadable: {reason}")
        for signature in (x for owner, x in found.kernels(settings.backend) if owner is units):
            kind = "kernel" if signature.is_kernel else "function"
            print(f"{kind} {signature} at {_short(signature.place)}")
            own = [job for job in jobs if job[:2] == (units, signature)]
            has_failed |= _fails(own, settings)
    for formula in found.formulas:
        for direction in ("forward", "backward"):
            print(f"{direction} of the formula {formula.signature}")
            kernel = formula.dense_kernel(direction == "backward")
            own = [Job(kernel._units, kernel._signature, (d,)) for d in dtypes if d.kind == "float"]
            has_failed |= _fails(own, settings)
    for gradient in found.gradients(jobs, settings) if settings.backend != "cpu" else ():
        print(f"gradient of {entry_name(gradient.forward.kernel.__name__, gradient.values)}")
        try:
            kernel = gradient.built(GENERAL)
            has_failed |= _fails([Job(kernel._units, kernel._signature, ())], settings)
        except CompileError as refusal:
            print(textwrap.indent(str(refusal), "  "))
    return int(has_failed)


def _distinct_jobs(found: Survey, dtypes: Sequence[DType], settings: Settings) -> list[Job]:
    """A specialisation that leaves a parameter to its default repeats one that spells it out."""
    jobs = found.jobs(settings.backend, dtypes, _GUESS)
    spelt_out = {job[:2] for job in jobs if None not in job.values}
    return [job for job in jobs if None not in job.values or job[:2] not in spelt_out]


def _print_kernels(found: Survey, dtypes: Sequence[DType], settings: Settings) -> int:
    jobs = _distinct_jobs(found, dtypes, settings)
    if not jobs:
        raise ArgumentValueError("This folder has no kernel that takes these dtypes.")
    for job in jobs:
        result = _reading(job, settings)
        if isinstance(result, Generated):
            # If this text is loaded as a source, a build prints it into that namespace again.
            text = job.units.source.relabel(result.text).replace("mobula_printed", "as_read")
            print(f"// {job.title}, as the toolkit reads it.\n{text}")
        else:
            print(f"// {job.title} {result}\n")
    return 0


def _reading(job: Job, settings: Settings) -> Generated | str:
    """The printed kernel, or else the end of a sentence that says why there is none."""
    with tempfile.TemporaryDirectory() as folder:
        (result,) = read_forward(job.request(settings), Path(folder))
    if isinstance(result, Generated):
        return result
    text, survey = f"is opaque {_explained(job, result.place, result.reason)}", result.survey
    if survey and survey.in_order and not survey.asks_for_thread:
        text += f" It is kept to one thread {_explained(job, *survey.in_order)}"
    return text


def _explained(job: Job, place: Place, reason: str) -> str:
    return f"at {_short(job.units.source.relabel(place.file))}:{place.line}, because {reason}."


def _print_gradients(found: Survey, dtypes: Sequence[DType], settings: Settings) -> int:
    gradients = [*found.gradients(_distinct_jobs(found, dtypes, settings), settings)]
    if not gradients:
        raise ArgumentValueError("No operator in this folder has a derived gradient.")
    for gradient in gradients:
        name = entry_name(gradient.forward.kernel.__name__, gradient.values)
        print(f"// The gradient of {name}.\n{gradient.generated(GENERAL).text}")
    return 0


def _fails(jobs: list[Job], settings: Settings) -> bool:
    """Prints what the compiler says of each job. Returns True if none of the jobs compiles."""

    def examine(job: Job) -> list[str] | CompileError:
        try:
            is_authors = job.signature.is_kernel and not job.units["cpu"].stated_facts
            reading = is_authors and _reading(job, settings)
            if settings.backend != "cpu":
                lines = [
                    *_resources(
                        job, settings, getattr(reading, "facts", job.units["cpu"].stated_facts)
                    )
                ]
            elif isinstance(reading, Generated) and settings.rewrites:
                lines = [*_lanes(job, settings, reading.lane_notes)]
            else:
                lines = [*_loops(job, settings)]
            if isinstance(reading, Generated):
                lines += [f"  a loop runs in order {_explained(job, *x)}" for x in reading.in_order]
            return [*lines, f"  it {reading}"] if isinstance(reading, str) else lines
        except NoCompilerError:
            raise
        except CompileError as error:
            return error

    results = side_by_side(examine, jobs)
    for result in results:
        text = str(result) if isinstance(result, CompileError) else "\n".join(result)
        print(textwrap.indent(text, "  "))
    return bool(jobs) and all(isinstance(result, CompileError) for result in results)


def _lanes(job: Job, settings: Settings, notes: Sequence[LaneNote]) -> Iterator[str]:
    job.units[settings.backend].compiled(job.signature, job.values, settings)  # This may raise.
    yield job.title
    for (file, line), text in sorted(notes, key=lambda x: x.place):
        yield f"  {_short(job.units.source.relabel(file))}:{line}: {text}"


def _loops(job: Job, settings: Settings) -> Iterator[str]:
    """What the C++ compiler says of an opaque kernel's loops."""
    others = [s.cpp_name for s in job.units["cpu"].buildable() if s.name != job.signature.name]
    loops = loops_of(job.request(settings), others)
    yield job.title if loops else f"{job.title}: no loop is left after optimisation"
    for loop in loops:
        verdict = "vectorised" if loop.is_vectorised else "not vectorised"
        place = f"{_short(loop.file)}:{loop.line}: " if loop.line else ""
        reason = f" ({loop.reason})" if loop.reason else ""
        yield f"  {place}{loop.kind} {verdict}{reason}"


def _resources(job: Job, settings: Settings, facts: Facts | None) -> Iterator[str]:
    functions = resources_of(job.request(settings))
    if job.signature.is_kernel:
        # The launch chooses between two versions of a kernel. This is the more demanding one.
        functions = [max((x for x in functions if not x.is_own), key=lambda x: x[1:])]
    yield job.title
    for x in functions:
        yield (
            f"  {'' if job.signature.is_kernel else f'{x.symbol}: '}{x.registers} registers, "
            f"{x.spilled_bytes} bytes spilled, {x.local_bytes} bytes of local memory, "
            f"{x.shared_bytes} bytes of shared memory"
        )
        if x.runs_as_one_block and not (facts and facts.phases):
            reason = (facts and facts.one_block) or _ONE_BLOCK
            yield f"  warning: it will run as one block, on one multiprocessor, because {reason}."
    if facts and job.units["cpu"].stated_facts:  # The notes of an author's kernel follow.
        yield from (
            f"  warning: a loop runs on one thread at line {k}, because {why}."
            for k, why in facts.in_order
        )


def _short(path: str) -> str:
    return path.removeprefix(os.path.join(os.getcwd(), ""))
