"""`mobula export`, which writes a library that runs operators with no Python."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._errors import ArgumentValueError, CompileError, MobulaError
from .._export.formula_operators import FormulaOperator
from .._export.kernel_operators import KernelOperator
from .._export.library import Library
from .._export.passes import Branch
from .._export.printing import Needed
from .._front_ends.declared.formula_record import DeclaredFormula
from .._loading.folders import load, loaded_built_ins
from .._prebuilt.bundle import BundledLibrary
from .._prebuilt.targets import best_gpus_first, cpu_targets
from .compiling import buildable, compiled, report, settings_for, used_by, write_files
from .survey import Job, can_call, survey_of

_MARK = b"`mobula export` has written this file."


def run(arguments: argparse.Namespace) -> None:
    place: Path = arguments.output
    _refuse_others_files(place)
    folders = [*map(load, arguments.folders)]
    used = used_by(arguments.run).jobs if arguments.run else []
    folders += loaded_built_ins() if arguments.run else []
    export = _Export(arguments, used)
    for operator in {id(x): x for folder in folders for x in vars(folder.op).values()}.values():
        export.add(operator)
    report(export.missing, arguments.partial, "export")
    if not export.library.operators:
        raise CompileError("There is no operator to export.")
    print(f"Linking {', '.join(x.name for x in export.library.operators)}.", flush=True)
    files = export.library.files()
    write_files(place, files)
    print(f"Wrote {', '.join(files)} to {place}, {sum(map(len, files.values())) >> 10} KiB in all.")


def _refuse_others_files(place: Path) -> None:
    """Only an earlier export may be replaced. Its header stands for its library."""
    header = place / f"{place.name}.h"
    owners = {x: x for x in (header, place / "__init__.py", place / "_hosts.py")}
    for path, owner in (owners | {place / f"lib{place.name}.so": header}).items():
        if path.exists() and not (owner.exists() and _MARK in owner.read_bytes()):
            raise ArgumentValueError(f"{path} is not an export's. Name another folder.")


class _Export:
    def __init__(self, arguments: argparse.Namespace, used: Sequence[Job]) -> None:
        self._dtypes, self._used = arguments.dtypes, used
        self._targets = {"cpu": [x for x in cpu_targets() if x in arguments.cpu]}
        self._targets |= {"cuda": best_gpus_first(arguments.cuda)} if arguments.cuda else {}
        self.library = Library(arguments.output.name, self._targets, _compiled)
        # What was asked for and cannot be built, each with the reason.
        self.missing: list[str] = []

    def add(self, operator: Any) -> None:
        name = operator.__name__
        try:
            described = self._described(operator)
            whole = described.forward()
            branches = self._compiling(name, whole.forward.branches)
            whole = whole._replace(forward=whole.forward._replace(branches=branches))
            if branches:
                self.library.add(whole.with_backward(self._gradient(name, described)))
        except MobulaError as error:
            self.missing.append(f"{name}: {error}")

    def _described(self, operator: Any) -> FormulaOperator | KernelOperator:
        record = operator._record
        if not record.for_export:
            raise ArgumentValueError("it is a class, whose methods need Python.")
        targets = ", ".join(x for group in self._targets.values() for x in group)
        print(f"Compiling {record.name} for {targets}.", flush=True)
        declared = operator._authored._mobula_declared
        if isinstance(declared, DeclaredFormula):
            used = [(job.units, job.values) for job in self._used]
            return FormulaOperator(record, declared, [*self._targets], self._dtypes, used)
        forward, specialisations = declared.forward, {}
        called = [job for job in self._used if can_call(forward, job)]
        for settings in (settings_for(group[0]) for group in self._targets.values()):
            jobs, missing = buildable(survey_of(forward), called, self._dtypes, settings)
            specialisations[settings] = [job.values for job in jobs if can_call(forward, job)]
            self.missing += missing if jobs else []
        return KernelOperator(record, declared, specialisations)

    def _gradient(self, name: str, described: FormulaOperator | KernelOperator) -> list[Branch]:
        subject = f"the gradient of {name}"
        try:
            return self._compiling(subject, [*described.backward_branches()])
        except MobulaError as error:
            self.missing.append(f"{subject}: {error}")
            return []

    def _compiling(self, subject: str, branches: Sequence[Branch]) -> list[Branch]:
        """Gives those whose kernels compile."""
        pairs = [*zip(branches, self.library.compile(branches), strict=True)]
        self.missing += [f"{subject} for {x.title}: {error}" for x, error in pairs if error][:1]
        return [x for x, error in pairs if not error]


def _compiled(needed: Needed, target: str) -> tuple[BundledLibrary, bytes]:
    return compiled(Job(needed.kernel._units, needed.kernel._signature, needed.values), target)
