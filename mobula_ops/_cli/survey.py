"""What a folder holds that can be compiled ahead of a call."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .._build.request import Request
from .._build.toolchain import Settings
from .._build.wrapper import TemplateValue
from .._dtypes import BOOL, DType
from .._errors import ArgumentTypeError, CompileError
from .._front_ends.declared.defaults import default_of
from .._front_ends.declared.derived import Derived
from .._front_ends.declared.formula import Formula
from .._front_ends.declared.formula_record import DeclaredFormula
from .._front_ends.declared.forward import Forward
from .._front_ends.declared.generated import Variant
from .._front_ends.declared.interface import keywords_of
from .._front_ends.declared.kernel_record import DeclaredKernel
from .._kernels.collection import Kernels
from .._kernels.cuda import general_launch
from .._kernels.deduction import resolve
from .._kernels.kernel import Kernel
from .._kernels.unit import Units
from .._loading.folders import load
from .._prebuilt import known
from .._prebuilt.bundle import entry_name
from .._source.signature import Signature

# The function of templates/default.cpp.j2.
_DEFAULT = "mobula_default"


class Job(NamedTuple):
    """One specialisation of a kernel."""

    units: Units
    signature: Signature
    values: tuple[TemplateValue, ...]

    @property
    def title(self) -> str:
        return entry_name(self.signature.name, self.values)

    def request(self, settings: Settings) -> Request:
        return self.units[settings.backend].request([self.signature], self.values, settings)


class Survey(NamedTuple):
    # Each source that the folder loads.
    sources: list[Units]
    cuda_files: list[Kernels]
    formulas: list[Formula]
    # For each use of a kernel by `from_kernel`: the integers that its signature settles, by name.
    settled: list[tuple[Kernel, dict[str, int]]]

    # The operators whose gradients are derived, each with its number of hidden outputs.
    derived: list[tuple[Derived, int]]
    # If this is set, the sources' other kernels do not count.
    only: str | None = None

    def gradients(self, specialisations: Sequence[Job], settings: Settings) -> Iterator[Variant]:
        """Those of the specialisations that such an operator can call, and that have a gradient."""
        for (derived, hidden), job in itertools.product(self.derived, specialisations):
            if can_call(derived.forward, job):
                found = Variant(derived.forward, job.values, hidden, settings)
                kinds = {x.kind for x in found.subject().arguments if x.dtype.is_float}
                if "output" in kinds and kinds & {"input", "optional"}:
                    yield found

    def jobs(self, backend: str, dtypes: Sequence[DType], guess: int | None = None) -> list[Job]:
        """The specialisations to build, for every kernel."""
        return [
            Job(units, signature, values)
            for units, signature in self.kernels(backend)
            for values in self.specialisations(units, signature, dtypes, guess)
        ]

    def kernels(self, backend: str) -> list[tuple[Units, Signature]]:
        """A source that evaluates a default repeats the author's kernels, which do not count."""
        return [
            (units, signature)
            for units in self.sources
            for signature in units[backend].buildable()
            if _DEFAULT not in units.signatures or signature.name == _DEFAULT
            if self.only in (None, signature.name)
        ]

    def specialisations(
        self, units: Units, signature: Signature, dtypes: Sequence[DType], guess: int | None = None
    ) -> list[tuple[TemplateValue, ...]]:
        """The combinations of template arguments to build for one kernel."""
        uses = [x for k, x in self.settled if k._units is units and k.__name__ == signature.name]
        found = (_specialisations(signature, dtypes, guess, known) for known in uses or [{}])
        kernel, combinations = Kernel(units, signature), dict.fromkeys(itertools.chain(*found))
        # A call that gives a parameter its default's value asks for that value, not for "default".
        return [*dict.fromkeys(x for row in combinations for x in (_filled_in(kernel, row), row))]


def survey(folder: str, launches_all: bool = False) -> Survey:
    """Loads the folder, which must not have been loaded before.

    With `launches_all`, a `__global__` function counts even if no operator launches it.
    """
    sources: list[Units] = []
    cuda_files: list[Kernels] = []
    known.source_listeners.append(sources.append)
    known.cuda_listeners.append(cuda_files.append)
    try:
        loaded = load(os.path.basename(folder), os.path.dirname(folder))
        operators = [(op, getattr(op, "_mobula_declared", None)) for op in vars(loaded.op).values()]
        kernels = [(op, x) for op, x in operators if isinstance(x, DeclaredKernel)]
        derived = {(x.derived, op._record.hidden_outputs): None for op, x in kernels if x.derived}
        # A default that only the compiler can evaluate makes a further source.
        for found, _ in derived:
            for name in found.forward.interface.numbers:
                if found.forward.interface.keywords[name].default:
                    found.default(name)
        for kernel in (x for file in cuda_files for x in vars(file).values()):
            if launches_all and not kernel._launchers:
                kernel.launcher(general_launch(3, 3))
    finally:
        known.source_listeners.pop()
        known.cuda_listeners.pop()
    formulas = [x.formula for _, x in operators if isinstance(x, DeclaredFormula)]
    settled = []
    for _, declared in kernels:
        forward, lengths = declared.forward, declared.forward.default_lengths()
        settled.append((forward.kernel, lengths | forward.interface.ranks))
        if backward := declared.backward:
            settled.append((backward.kernel, lengths | backward.ranks))
    return Survey(sources, cuda_files, formulas, settled, [*derived])


def survey_of(forward: Forward) -> Survey:
    """It holds only this one operator's forward kernel."""
    kernel, settled = forward.kernel, forward.default_lengths() | forward.interface.ranks
    return Survey([kernel._units], [], [], [(kernel, settled)], [], kernel.__name__)


def can_call(forward: Forward, job: Job) -> bool:
    """An operator gives its kernel each length and each rank, and never leaves one to a default."""
    if job.units is not forward.kernel._units or job.signature.name != forward.kernel.__name__:
        return False
    interface = forward.interface
    given = {t.name: value for t, value in zip(job.signature.templates, job.values, strict=True)}
    lengths = given.keys() & interface.lengths
    return interface.ranks.items() <= given.items() and None not in map(given.get, lengths)


def _filled_in(kernel: Kernel, values: tuple[TemplateValue, ...]) -> tuple[TemplateValue, ...]:
    """The template arguments, with its value in place of each default that compiles."""
    keywords = keywords_of(kernel._signature)
    filled: dict[str, TemplateValue] = {}
    for template, value in zip(kernel._signature.templates, values, strict=True):
        filled[template.name] = value
        if value is None and template.value_type:
            given = {name: x for name, x in filled.items() if x is not None}
            with contextlib.suppress(CompileError):
                filled[template.name] = int(default_of(kernel, keywords[template.name])(given))
    return (*filled.values(),)


def _specialisations(
    signature: Signature, dtypes: Sequence[DType], guess: int | None, settled: Mapping[str, int]
) -> Iterator[tuple[TemplateValue, ...]]:
    """With one or two type parameters, every combination of `dtypes` is built.

    With more, all take the same dtype. A bool takes both values. An integer takes the value that is
    `settled`, or its default, or else `guess`.
    """
    types = [t.name for t in signature.templates if t.value_type is None]
    numbers = {
        t.name: (0, 1) if t.value_type.dtype is BOOL else (guess,)
        for t in signature.templates
        if t.value_type and (t.value_type.dtype is BOOL or (guess and t.default is None))
    }
    numbers |= {t.name: (settled[t.name],) for t in signature.templates if t.name in settled}
    if len(types) <= 2:
        rows = [*itertools.product(dtypes, repeat=len(types))]
    else:
        rows = [(dtype,) * len(types) for dtype in dtypes]
    chosen = [dict(zip(types, row, strict=True)) for row in rows]
    # A call may also leave a parameter to its default.
    optional = {t.name for t in signature.templates if t.default is not None}
    for of_types, values in itertools.product(chosen, itertools.product(*numbers.values())):
        full = {**of_types, **dict(zip(numbers, values, strict=True))}
        for left_out in (set(), optional - {*types}, optional):
            choices = tuple((k, v) for k, v in full.items() if k not in left_out and v is not None)
            try:
                yield resolve(signature, [None] * len(signature.parameters), choices).values
            except ArgumentTypeError:
                continue
