"""`mobula inspect`."""

from __future__ import annotations

import argparse
import inspect
import os
from collections.abc import Sequence

from .._build.compiler import side_by_side
from .._build.loops import Loop, loops_of
from .._build.toolchain import current_settings
from .._build.wrapper import TemplateValue
from .._dtypes import DType
from .._errors import ArgumentValueError, CompileError
from .._front_ends.kernels.generated import GENERAL
from .._kernels.unit import Units
from .._loading.folders import load
from .._prebuilt.bundle import entry_name
from .._source.signature import Signature
from .survey import Survey, survey

# The value to try for an integer template parameter that has no default.
_GUESS = 4

_Job = tuple[Units, Signature, tuple[TemplateValue, ...]]


def run(arguments: argparse.Namespace) -> int:
    found = survey(arguments.folder)
    if arguments.backward:
        return _print_gradients(found, arguments.dtypes)
    for name, operator in vars(load(arguments.folder).op).items():
        print(f"operator {name}{inspect.signature(operator)}")
    has_failed = False
    for units in found.sources:
        for reason in units.unreadable.values():
            print(f"unreadable: {reason}")
        for signature in units["cpu"].buildable():
            kind = "kernel" if signature.is_kernel else "function"
            print(f"{kind} {signature} at {_short(signature.place)}")
            chosen = found.specialisations(units, signature, arguments.dtypes, _GUESS)
            has_failed |= _fails([(units, signature, values) for values in chosen])
    for formula in found.formulas:
        for direction in ("forward", "backward"):
            print(f"{direction} of the formula {formula.signature}")
            kernel = formula.dense_kernel(direction == "backward")
            has_failed |= _fails(
                [(kernel._units, kernel._signature, (d,)) for d in arguments.dtypes if d.is_float]
            )
    return int(has_failed)


def _print_gradients(found: Survey, dtypes: Sequence[DType]) -> int:
    gradients = [*found.gradients(dtypes, current_settings(), _GUESS)]
    if not gradients:
        raise ArgumentValueError("No operator in this folder has a derived gradient.")
    for gradient in gradients:
        name = entry_name(gradient.forward.kernel.__name__, gradient.values)
        print(f"// The gradient of {name}.\n{gradient.text(GENERAL)}")
    return 0


def _fails(jobs: list[_Job]) -> bool:
    """Prints the loops of each job. Returns True if none of the jobs compiles."""
    results = side_by_side(_loops, jobs)
    for (_, signature, values), loops in zip(jobs, results, strict=True):
        _show(entry_name(signature.name, values), loops)
    return bool(jobs) and all(isinstance(result, CompileError) for result in results)


def _loops(job: _Job) -> list[Loop] | CompileError:
    units, signature, values = job
    others = [s.cpp_name for s in units["cpu"].buildable() if s.name != signature.name]
    try:
        return loops_of(units["cpu"].request([signature], values), others)
    except CompileError as error:
        return error


def _show(title: str, loops: list[Loop] | CompileError) -> None:
    if isinstance(loops, CompileError):
        print("  " + str(loops).replace("\n", "\n  "))
        return
    print(f"  {title}" if loops else f"  {title}: no loop is left after optimisation")
    for loop in loops:
        verdict = "vectorised" if loop.is_vectorised else "not vectorised"
        place = f"{_short(loop.file)}:{loop.line}: " if loop.line else ""
        reason = f" ({loop.reason})" if loop.reason else ""
        print(f"    {place}{loop.kind} {verdict}{reason}")


def _short(path: str) -> str:
    return path.removeprefix(os.path.join(os.getcwd(), ""))
