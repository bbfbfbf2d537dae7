"""Hands a plan to native code. templates/plan/runner.h reads the words that are written here."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from .. import config
from .._build.abi import ffi
from .._build.toolchain import Settings
from .._source.facts import Facts
from .._source.signature import Form, Signature
from .._source.source import Source
from .._source.work import amount_of
from ..templates import INCLUDE_DIR
from . import reports
from .arguments import Arguments
from .binding import Choices, bind
from .collection import Kernels
from .kernel import Kernel
from .plan import Buffer, Copy, Fill, Launch, Number, Operand, Plan, RequireZeros
from .runner import Runner
from .shapes import Length
from .slots import HEADER, Specialisation

_FOLDER = INCLUDE_DIR.parent / "plan"


class NeedsPython(Exception):
    """Native code cannot run this plan."""


@functools.cache
def helpers(name: str, *include_dirs: str) -> Any:
    """The functions of one source in templates/plan/."""
    path = _FOLDER / f"{name}.cpp"
    folders = ("-iquote", str(_FOLDER)), *(("-I", folder) for folder in include_dirs)
    return Kernels(Source(path.read_text(), str(path), (), folders))


class NativeRunner:
    """A plan whose launches are compiled and checked, and lack only their arrays' addresses.

    Each run takes the arrays that are present: the arguments, the results, and then the scratch.
    """

    def __init__(self, plan: Plan, like: Runner, numbers: Sequence[Any]) -> None:
        """It takes the lengths, the adapter and the device from the other runner."""
        if config.DEBUG or plan.counters or RequireZeros in map(type, plan.steps):
            raise NeedsPython
        like = like.given(numbers)
        scratch = [x.buffer for x in plan.allocations if x.buffer not in plan.results]
        self.scratch = [*map(like.describe, scratch)]
        self._names = [x.name for x in (*plan.arguments, *plan.results, *scratch) if x]
        self._like, self._numbers, values = like, numbers, like.lengths.values
        zeroed = [x for x, zeroed_unless in plan.allocations if zeroed_unless.value(values) == 0]
        launches = [*map(clearing, zeroed)]
        launches += map(as_launch, plan.steps)
        self._kernels = [launch.kernel for launch in launches]
        self._labels = [ctypes.create_string_buffer(_label(kernel)) for kernel in self._kernels]
        # What the launches do, in terms that are the same in every process.
        self.contents: list[object] = [config.MIN_PARALLEL_WORK]
        # Whether several threads may each run this at once, on arrays of their own.
        self.can_run_side_by_side = True
        # The estimated work of one run.
        self.work = 0.0
        steps = b"".join(map(self._words_of, launches, self._labels))
        self.words = np.frombuffer(struct.pack("q", len(launches)) + steps, np.int64)

    def _words_of(self, launch: Launch, label: Any) -> bytes:
        kernel, signature = launch.kernel, launch.kernel._signature
        forms = [parameter.type.form for parameter in signature.parameters]
        given = [*map(self._value, launch.arguments, forms)]
        values, choices = bind(signature, given, self._like.templates(launch), set())
        arguments = Arguments(signature, values, self._like.adapter)
        found, _, origin = self._prepared(kernel, arguments, choices)
        _, layout, library, entry, facts = found
        self.can_run_side_by_side &= keeps_no_state(signature, facts)
        names = (parameter.name for parameter in signature.parameters)
        self.work += amount_of(facts.work, dict(zip(names, values, strict=True)))
        slots = arguments.slots(found, origin, reports.REPORT_POINTER, is_bare=False)
        gaps = []
        for slot, operand, value in zip(layout.starts, launch.arguments, given, strict=True):
            if isinstance(operand, Buffer) and value.byte_count:
                gaps += [slot, self._names.index(operand.name)]
        self.contents.append((library.path.name, entry, gaps, slots[:8], slots[8 * len(HEADER) :]))
        call = int(ffi.cast("intptr_t", library.call))
        words = [call, entry, len(gaps) // 2, layout.count, ctypes.addressof(label), *gaps]
        return struct.pack(f"{len(words)}q", *words) + slots

    def _prepared(
        self, kernel: Kernel, arguments: Arguments, choices: Choices
    ) -> tuple[Specialisation, Settings, int]:
        return kernel._prepared(arguments, choices)

    def _value(self, operand: Operand, form: Form) -> Any:
        """A kernel's argument, with a Description in the place of an array."""
        lengths = self._like.lengths
        if isinstance(operand, Number):
            return self._numbers[operand.position]
        if not isinstance(operand, Buffer):
            return operand.value(lengths.values) if isinstance(operand, Length) else operand
        found, merged = self._like.describe(operand), lengths.merged_shape_of(operand.shape)
        return found._replace(shape=merged) if form is Form.VIEW else found

    def run_for_each(
        self, items: int, addresses: Sequence[int], strides: Sequence[int], workers: int
    ) -> None:
        """Runs it so many times. From one item to the next, each address grows by its stride."""
        starts, steps = (np.array(x, np.int64) for x in (addresses, strides))
        failures = np.zeros((workers, 2), np.int64)
        helpers("loop").run_for_each(workers, self.words, items, starts, steps, failures)
        raise_failure(failures, lambda position, text: self._kernels[position]._fail(text))


def raise_failure(failures: Any, fail: Callable[[int, bytes], NoReturn]) -> None:
    """Takes what the workers of templates/plan/loop.cpp have noted."""
    noted = [(where, text) for where, text in failures.tolist() if text]
    try:
        for where, text in noted:
            fail(where, ctypes.string_at(text))
    finally:
        for _, text in noted:
            helpers("loop").free_text(text)


def clearing(buffer: Buffer) -> Launch:
    return Launch(helpers("moves").clear, [buffer.shape.size, buffer], {})


def as_launch(step: Any) -> Launch:
    if isinstance(step, Fill):
        return Launch(helpers("moves").fill, [step.target.shape.size, *step], {})
    if isinstance(step, Copy):
        return Launch(helpers("moves").convert, [step.target.shape.size, *reversed(step)], {})
    return step  # type: ignore[no-any-return]


def keeps_no_state(signature: Signature, facts: Facts) -> bool:
    """Whether a kernel is written for many threads, and can reach no memory but its arguments'."""
    is_parallel = signature.is_kernel and facts.divides_work
    return is_parallel and not (facts.may_keep_state or facts.has_barrier)


def _label(kernel: Kernel) -> bytes:
    return f"{kernel.__name__}(), at {kernel._signature.place}: ".encode(errors="replace")
