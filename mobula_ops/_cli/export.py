"""`mobula export`, which writes a library that runs operators with no Python."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._build.toolchain import Settings
from .._errors import ArgumentValueError, CompileError, MobulaError
from .._export.library import Library
from .._export.passes import Pass, backward_pass, forward_pass
from .._front_ends.declared.kernel_record import DeclaredKernel
from .._prebuilt.targets import cpu_targets
from .compiling import buildable, compiled, report, settings_for, used_by, write_files
from .survey import Job, can_call, survey

_MARK = b"`mobula export` has written this file."


def run(arguments: argparse.Namespace) -> None:
    place: Path = arguments.output
    _refuse_others_files(place)
    targets = [x for x in cpu_targets() if x in arguments.cpu]
    settings = settings_for(targets[0])
    surveys = [*map(survey, arguments.folders)]
    used = used_by(arguments.run).jobs if arguments.run else []
    library = Library(
        place.name, targets, lambda x, values, y: compiled(Job(x._units, x._signature, values), y)
    )
    names, missing = list[str](), list[str]()
    for found in surveys:
        print(f"Compiling the kernels of {', '.join(found.operators)}.", flush=True)
        jobs, lacking = buildable(found, used, arguments.dtypes, settings)
        missing += lacking
        for name, operator in found.operators.items():
            try:
                for exported in _passes(operator, jobs, settings):
                    if exported.name in names:
                        raise ArgumentValueError(f"another function is named {exported.name}.")
                    library.add(exported)
                    names.append(exported.name)
                    print(f"Compiled {exported.name} for {', '.join(targets)}.", flush=True)
            except MobulaError as error:
                missing.append(f"{'the gradient of ' * (name in names)}{name}: {error}")
    report(missing, arguments.partial, "export")
    if not names:
        raise CompileError("There is no operator to export.")
    files = library.files()
    write_files(place, files)
    print(f"Wrote {', '.join(files)} to {place}, {sum(map(len, files.values())) >> 10} KiB in all.")


def _refuse_others_files(place: Path) -> None:
    """Only an earlier export may be replaced. Its header stands for its library."""
    header = place / f"{place.name}.h"
    owners = {header: header, place / f"lib{place.name}.so": header}
    for path, owner in (owners | {place / "__init__.py": place / "__init__.py"}).items():
        if path.exists() and not (owner.exists() and _MARK in owner.read_bytes()):
            raise ArgumentValueError(f"{path} is not an export's. Name another folder.")


def _passes(operator: Any, jobs: list[Job], settings: Settings) -> Iterator[Pass]:
    # A subclass inherits this member, but may have Python of its own.
    declared = vars(operator._authored).get("_mobula_declared")
    if not declared:
        raise ArgumentValueError("it is a class, whose methods need Python.")
    if not isinstance(declared, DeclaredKernel):
        raise ArgumentValueError("it is a formula. Write it as a kernel, for mobula.from_kernel.")
    own = [job.values for job in jobs if can_call(declared.forward, job)]
    yield (forward := forward_pass(operator._record, declared, own))
    yield from filter(None, [backward_pass(operator._record, declared, forward, settings)])
