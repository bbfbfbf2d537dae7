"""`mobula.testing.check`. Each check gives a note, or raises Failure or Skip."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import config
from .._debug.unwritten import Filling, filled_with
from .._dtypes import BFLOAT16, DTYPES, FLOAT32, FLOAT64, DType
from .._errors import (
    ArgumentTypeError,
    ArgumentValueError,
    CompileError,
    KernelError,
    OperatorError,
    summary,
    warn,
)
from .._front_ends.classes.signatures import signature_of
from .._front_ends.operator import Operator, record_of
from .._memory.protocol import CPU, Description, Device
from .._operators.arguments import split
from .._operators.call import Call
from .._operators.frameworks import FrameworkAdapter
from ..glue.hosted import HostAdapter
from ..glue.installed import installed
from ..glue.numpy_adapter import ADAPTER as NUMPY
from .differences import Differences
from .report import Report, Row
from .results import (
    Failure,
    Results,
    Skip,
    Values,
    are_identical,
    compare,
    first_difference,
    is_drowned,
    widest,
)
from .rows import check_rows
from .sample import Sample, seed

_THREAD_COUNTS = (1, 2, 3, 7)
# For each input: how many elements are tried alone in any case, and the most tests in all.
_SINGLES, _MOST_TESTS = 24, 400


def check(
    op: Operator, /, *inputs: Any, reference: Callable[..., Any] | None = None, **params: Any
) -> Report:
    """Tests an operator on NumPy sample inputs, in every way that does not need its author.

    `reference` computes the outputs from the same arguments, followed by the new value of each
    input that is written in place but not returned. Raises AssertionError, or returns a table of
    what ran and what was skipped.
    """
    record = record_of(op, "check", "an operator")
    if reference is not None and not callable(reference):
        raise ArgumentTypeError(
            f"check(): 'reference' must be a function, not {summary(reference)}."
        )
    checks = _Checks(Sample(record, inputs, params))
    expected = reference and _reference_outputs(reference, checks.sample, inputs, params)
    rows, cause = [], None
    for name, run in checks.all(expected):
        try:
            rows.append(Row(name, "passed", run() or ""))
        except Skip as reason:
            rows.append(Row(name, "skipped", str(reason)))
        except Exception as error:
            is_ours = isinstance(error, Failure | KernelError)
            if not (is_ours or rows):  # The sample itself does not run.
                raise
            cause = cause or (None if is_ours else error)
            rows.append(Row(name, "failed", str(error) if is_ours else f"raises {_brief(error)}"))
            if len(rows) <= 2:  # Going on might corrupt memory, or only repeat this.
                break
    report = Report(record.name, tuple(rows))
    if failures := report.failures():
        raise AssertionError(failures) from cause
    return report


class _Checks:
    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self._baseline: Results = {}

    def all(self, expected: Sequence[Any] | None) -> Iterator[tuple[str, Callable[[], str | None]]]:
        yield "debug mode", self._in_debug_mode
        yield "fully written", self._fully_written
        yield "source as written", self._as_written
        yield "reference", functools.partial(self._reference, expected)
        yield "inputs unchanged", self._inputs_unchanged
        for k, x in enumerate(self.sample.inputs):
            if x and x.dtype.is_float:
                name = self.sample.record.input(k).name
                yield f"gradient of '{name}'", functools.partial(self._gradient, k)
        yield "accumulation", self._accumulation
        yield "strided inputs", self._strided
        if self.sample.record.count_rows:
            yield "independent rows", functools.partial(check_rows, self.sample)
        yield "thread count", self._thread_counts
        for dtype in (FLOAT64, FLOAT32, DTYPES["float16"], BFLOAT16):
            yield dtype.name, functools.partial(self._dtype, dtype)
        has_gpu = False
        for name, found in installed().items():
            if isinstance(found, str):
                yield name, functools.partial(_skip, found)
            elif found is not NUMPY:
                for device in found.devices():
                    has_gpu |= device != CPU
                    yield f"{name} on {device}", functools.partial(self._framework, found, device)
        if not has_gpu:
            yield "GPU", functools.partial(_skip, "no framework has one")

    def _compare(self, found: Results, other: str, expected: Results | None = None) -> None:
        sample = self.sample
        compare(
            found, expected or self._baseline, other, coarsest=sample.coarsest, scale=sample.scale
        )

    def _in_debug_mode(self) -> None:
        sample = self.sample
        fewer = [x and not sample.record.input(k).is_unchecked for k, x in enumerate(sample.wanted)]
        with config.TempConfig(DEBUG=True):
            try:
                sample.run()
            except (AssertionError, ValueError):  # It may insist that labels get no gradient.
                if fewer == sample.wanted:
                    raise
                sample.wanted = fewer
                sample.run()

    def _fully_written(self) -> None:
        def run(byte: int) -> Results:
            with (
                config.TempConfig(DEBUG=False, HOST_NUM_THREADS=1),
                filled_with(Filling(byte=byte)),
            ):
                return self.sample.run()

        self._baseline = run(0)
        if not any(
            dtype.is_float
            for label, (_, dtype) in self._baseline.items()
            if label.startswith("output")
        ):
            self.sample.wanted = [False] * len(self.sample.wanted)
        self._compare(run(0), "a run just like it")
        for byte in (0x55, 0xD5):
            self._compare(run(byte), "a run whose new arrays hold zeros")

    def _as_written(self) -> None:
        with config.TempConfig(DEBUG=False, REWRITE_KERNELS=False):
            expected = self.sample.run()
        try:
            self._compare(self._baseline, "the kernels' own text", expected)
        except Failure as error:
            raise Failure(
                f"{error} Unless a kernel does something that C++ leaves undefined, that is a "
                "fault in the toolkit. Please report it, and meanwhile set MOBULA_REWRITE=0."
            ) from None

    def _reference(self, outputs: Sequence[Any] | None) -> None:
        if outputs is None:
            raise Skip("none was given")
        found = {
            label: values for label, values in self._baseline.items() if label.startswith("output")
        }
        if len(outputs) != len(found):
            raise Failure(
                f"there are {len(found)} outputs, but the reference gives {len(outputs)}."
            )
        expected = {k: Values(y, FLOAT64) for k, y in self.sample.labelled(outputs, []).items()}
        self._compare(found, "the reference", expected)
        for label, (_, dtype) in found.items():
            kind = self.sample.coarsest or dtype
            if dtype.is_float and is_drowned(expected[label].array, kind, self.sample.scale):
                raise Skip(f"{label} is lost in the inputs' rounding. Use other or wider samples")

    def _inputs_unchanged(self) -> None:
        sample, record = self.sample, self.sample.record
        watched: dict[str, tuple[Any, Any]] = {}

        def lent(label: str, values: Any, dtype: DType) -> Any:
            array = NUMPY.converted(values, Description(dtype, values.shape, CPU))
            watched[label] = array, array.copy()
            return array

        def look(method: str) -> None:
            for label, (array, before) in watched.items():
                if (index := first_difference(array, before)) is not None:
                    raise Failure(f"{method} changes {label} at index {index}.")

        inputs = [
            x and lent(f"input '{record.input(k).name}'", *x) for k, x in enumerate(sample.inputs)
        ]
        for k in record.written(inputs):
            del watched[f"input '{record.input(k).name}'"]
        # An operator that may write would be given copies, which would hide its writes.
        call = Call(dataclasses.replace(record, may_write_inputs=False), NUMPY, sample.parameters)
        call.prepare(inputs)
        outputs = call.forward(inputs)
        look("forward")
        if any(sample.wanted):
            visible = list(enumerate(call.outputs[: call.visible]))
            dy = [lent(f"the gradient of output {k}", seed(k, y), y.dtype) for k, y in visible]
            watched |= {f"output {k}": (outputs[k], outputs[k].copy()) for k, _ in visible}
            saved = record.select_saved(inputs, outputs)
            call.backward(dy, sample.wanted, lambda: saved)
            look("backward")

    @functools.cached_property
    def _differences(self) -> Differences:
        sample = self.sample
        inputs = [
            x and NUMPY.converted(x.array, Description(x.dtype, x.array.shape, CPU))
            for x in sample.inputs
        ]
        return Differences(sample.record, inputs, sample.parameters, sample.wanted)

    def _gradient(self, k: int) -> str:
        if self.sample.record.input(k).is_unchecked:
            raise Skip("it is among unchecked_gradients")
        if self.sample.record.stops_gradient():
            raise Skip("the formula calls stop_gradient")
        self._need_gradients()
        if not self.sample.wanted[k]:
            raise Skip("the backward kernel does not declare it")
        differences = self._differences
        x = differences.inputs[k]
        if (dtype := NUMPY.describe(x).dtype).is_stand_in:
            raise Skip(f"it must be {dtype}, which is too coarse for differences")
        order = differences.random.permutation(
            np.flatnonzero(np.abs(x) < np.finfo(x.dtype).max / 2)
        )
        # A group that disagrees is halved, until the element to blame is alone.
        pending, covered = [order[_SINGLES:], *order[:_SINGLES, None]], 0
        for _ in range(_MOST_TESTS):
            group = pending.pop() if pending else order[:0]
            if len(group) > 1 and not differences.agree_together(k, group):
                pending += np.array_split(group, 2)
                continue
            if len(group) == 1 and (wrong := differences.mismatch(k, group[0], 1e-6, 1e-3, None)):
                message = f"{self.sample.gradient_label(k)} {wrong}"
                if wrong.analytic == 0:
                    message += " If it is meant to differ, name the input in `unchecked_gradients`."
                raise Failure(message)
            covered += len(group) if len(group) != 1 else differences.is_resolved(k, group[0])
        return f"{covered} of {x.size} elements, in {x.dtype}"

    def _need_gradients(self) -> None:
        if not any(self.sample.wanted):
            raise Skip("the operator gives no gradient")

    def _accumulation(self) -> None:
        self._need_gradients()
        sample = self.sample
        self._compare(sample.run(passes=2), "twice one backward pass", self._doubled())
        for k in np.flatnonzero(sample.wanted) if sum(sample.wanted) > 1 else ():
            alone = sample.run(wanted=[j == k for j in range(len(sample.wanted))])
            self._compare(alone, "asking for all gradients, and not this alone,")

    def _doubled(self) -> Results:
        with np.errstate(over="ignore"):
            return {
                label: Values(array * 2 if "gradient" in label else array, dtype)
                for label, (array, dtype) in self._baseline.items()
            }

    def _strided(self) -> None:
        self._compare(self.sample.run(is_strided=True), "a contiguous copy")

    def _thread_counts(self) -> str:
        is_identical = True
        for count in _THREAD_COUNTS[1:]:
            with config.TempConfig(HOST_NUM_THREADS=count, MIN_PARALLEL_WORK=0):
                found = self.sample.run()
            try:
                self._compare(found, "one thread")
            except Failure as error:
                raise Failure(f"on {count} threads, {error}") from None
            is_identical &= are_identical(found, self._baseline)
        counts = ", ".join(map(str, _THREAD_COUNTS))
        return f"{'identical' if is_identical else 'equal to rounding'} on {counts}"

    def _dtype(self, dtype: DType) -> str:
        sample = self.sample
        if sample.coarsest is None:
            raise Skip("there is no floating-point input")
        if not dtype.as_complex and any(x and x.dtype.is_complex for x in sample.inputs):
            raise Skip("no complex dtype has such parts")
        narrow = min(dtype, sample.coarsest, key=lambda d: d.numpy.itemsize)
        inputs = sample.rounded(narrow, held_as=dtype)
        if any(
            x and y and (np.isinf(x.array) != np.isinf(y.array)).any()
            for x, y in zip(inputs, sample.inputs, strict=True)
        ):
            raise Skip("the samples do not fit it")
        # NumPy has no arithmetic for bfloat16.
        torch = installed().get("PyTorch")
        found = self._if_supported(
            torch if dtype is BFLOAT16 and isinstance(torch, FrameworkAdapter) else NUMPY, inputs
        )
        if all(x.dtype.part is dtype for x in sample.inputs if x and x.dtype.is_float):
            return "the samples' own"
        if narrow is not dtype:
            self._compare(found, "the samples' own dtype")
            return "against the samples' own"
        for wide in (FLOAT32, FLOAT64)[dtype is FLOAT32 :]:
            try:
                expected = self._if_supported(NUMPY, sample.rounded(dtype, held_as=wide))
            except Skip:
                continue
            compare(found, expected, wide.name, coarsest=dtype, scale=sample.scale)
            return f"against {wide}"
        raise Skip("there is no wider dtype to compare with")

    def _if_supported(self, adapter: FrameworkAdapter, inputs: Sequence[Values | None]) -> Results:
        try:
            return self.sample.run(adapter, inputs=inputs)
        except (TypeError, CompileError) as error:
            if isinstance(error, CompileError):
                dtype = next(x.dtype for x in inputs if x and x.dtype.is_float)
                warn(
                    f"{self.sample.record.name} does not compile for {dtype}. If it is not meant "
                    f"to take that dtype, raise a TypeError in infer_type.\n{error}"
                )
            raise Skip(f"not supported: {_brief(error)}") from None

    def _framework(self, adapter: FrameworkAdapter, device: Device) -> None:
        with adapter.checking():
            self._compare_framework(adapter, device)

    def _compare_framework(self, adapter: FrameworkAdapter, device: Device) -> None:
        sample = self.sample
        try:
            for values in (*filter(None, sample.inputs), *self._baseline.values()):
                adapter.empty(Description(values.dtype, (1,), device))
        except TypeError as error:
            raise Skip(str(error)) from None
        try:
            found = sample.run(adapter, device)
        except (ArgumentTypeError, ArgumentValueError, OperatorError) as error:
            if sample.record.is_in_place and isinstance(adapter, HostAdapter):
                raise Skip("its arrays cannot be written in place") from error
            raise
        self._compare(found, "NumPy")
        for label, (_, dtype) in self._baseline.items():
            if found[label].dtype is not dtype:
                raise Failure(f"{label} is {found[label].dtype}, but on NumPy it is {dtype}.")
        # torch cannot add 8-bit floats.
        if any(sample.wanted) and sample.coarsest and sample.coarsest.numpy.itemsize > 1:
            self._compare(
                sample.run(adapter, device, passes=2), "twice one backward pass", self._doubled()
            )
        if adapter.has_strides:
            self._compare(sample.run(adapter, device, is_strided=True), "a contiguous copy")


def _reference_outputs(
    reference: Callable[..., Any], sample: Sample, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Any]:
    """Calls the reference with floating-point inputs as float64, and the keywords it declares."""
    originals = split(sample.record, args, kwargs)[0]
    wide = {
        id(given): widest(x.array).copy() if x.dtype.is_float else x.array.copy()
        for given, x in zip(originals, sample.inputs, strict=False)
        if x
    }
    try:
        declared = signature_of(reference).parameters
    except (TypeError, ValueError):
        declared = {}  # type: ignore[assignment]
    takes_any = any(p.kind is p.VAR_KEYWORD for p in declared.values())
    named = {k: wide.get(id(v), v) for k, v in kwargs.items() if takes_any or k in declared}
    result = reference(*(wide.get(id(x), x) for x in args), **named)
    return [np.asarray(y) for y in (result if isinstance(result, list | tuple) else [result])]


def _skip(reason: str) -> None:
    raise Skip(reason)


def _brief(error: Exception) -> str:
    lines = str(error).splitlines() or [""]
    return f"{type(error).__name__}: {lines[0][:300].rstrip(':')}"
