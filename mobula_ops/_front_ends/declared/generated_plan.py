"""The plan of a generated kernel, whose parameters say which arrays it needs, in which dtypes."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from ..._compiler.request import ARENA, Derivative, Subject
from ..._dtypes import DTYPES, INT64, DType
from ..._kernels.collection import Kernels
from ..._kernels.draft import Draft
from ..._kernels.kernel import Kernel
from ..._kernels.plan import Allocation, Buffer, Operand, Plan, uninitialised
from ..._kernels.runner import Runner
from ..._kernels.shapes import ArrayShape, combined, literal, named
from ..._memory.protocol import Array
from ..._source.facts import Facts
from ..._source.signature import Parameter
from ..._source.source import Source
from .generated import WITH_RESIDUALS, Variant
from .planning import launch_of, overwritten

# Some arrays of a plan, each as the generated kernel's name for it and its dtype, or else None.
Named = tuple[tuple[str, DType] | None, ...]
Residuals = tuple[Buffer, ...]

# The first parameter of an older bundle's kernel, if the author's does not start with an integer.
_MOST_THREADS = "mobula_most_threads"
# The arena that a GPU's tapes are first given, in words of 8 bytes.
_FIRST_ARENA = 1 << 17
_ARENA_WORDS, _ARENA_SIZE, _ARENA_USED = ARENA
_WORDS = Buffer(ArrayShape(_ARENA_WORDS, 0, (named(_ARENA_SIZE),)), INT64)
_USED = Buffer(ArrayShape(_ARENA_USED, 0, (literal(1),)), INT64)
# A CUDA graph cannot try again with a larger arena, so there a lack of room is an error.
_ARENA_CHECK = """
MOBULA_KERNEL check_arena_kernel(int n, const int64_t* used, int64_t size) {
  CHECK_LE(*used, size) << "a derived gradient needs more scratch memory than its CUDA graph has. "
                           "Run the backward pass on such inputs before you capture it.";
}"""


@functools.cache
def arena_check() -> Kernel:
    (kernel,) = vars(Kernels(Source(_ARENA_CHECK, None, (), ()))).values()
    return kernel  # type: ignore[no-any-return]


def array_parameters(kernel: Kernel) -> list[Parameter]:
    """Those of a generated kernel, apart from its arena."""
    return [p for p in kernel._signature.parameters if p.type.is_array and p.name not in ARENA]


def residuals_of(facts: Facts | None) -> Residuals:
    def buffer(name: str, dtype: str, factors: Sequence[int | str]) -> Buffer:
        lengths = tuple(literal(x) if isinstance(x, int) else named(x) for x in factors)
        return Buffer(ArrayShape(name, 0, (ArrayShape(name, 0, lengths).size,)), DTYPES[dtype])

    return tuple(buffer(*x) for x in facts.residuals) if facts else ()


def generated_plan(
    forward: Plan,
    variant: Variant,
    derivative: Derivative,
    kernel: Kernel,
    defaults: Mapping[str, Any],
    arguments: Named,
    results: Named,
) -> Plan:
    """`defaults` has the forward kernel's default for each number that the call leaves out."""
    interface, subject = variant.forward.interface, variant.subject()
    facts = kernel._units["cpu"].unread_facts(kernel._signature)
    parameters = array_parameters(kernel)
    models = _models(forward, subject, derivative) | {x.name: x for x in residuals_of(facts)}
    taken = {p.name for p in parameters}
    given = [models[x[0]].like(*x) if x and x[0] in taken else None for x in arguments]
    arrays = {x.name: x for x in given if x}

    # A general kernel gets None for each gradient that is not wanted.
    wanted = [subject.prefix(0) + name for name in derivative.wanted or ()]
    draft, new = Draft(given, forward.number_count), []
    for p in parameters:
        if p.type.const and (source := arrays.get(p.name)):
            arrays[p.name] = draft.converted(source, p.type.dtype or source.dtype)
        if p.type.const or (p.accepts_none and p.name not in wanted):
            continue
        if source := arrays.get(p.name):  # The kernel clears parts of this gradient of an output.
            arrays[p.name] = draft.copy(source, p.type.dtype)
        else:
            arrays[p.name] = models[p.name].like(p.name, p.type.dtype or INT64)
            new.append(arrays[p.name])

    first = models.get(interface.kernel.parameters[0].name) if subject.is_kernel else None
    threads = combined("max", literal(1), first.shape.size) if first else literal(1)
    numbers: dict[str, Operand] = {**defaults, _MOST_THREADS: threads, _ARENA_SIZE: 0}
    takes_arena = any(p.name in ARENA for p in kernel._signature.parameters)
    if takes_arena and variant.settings.backend != "cpu":
        arrays |= {x.name: x for x in (_WORDS, _USED)}
        numbers[_ARENA_SIZE] = named(_ARENA_SIZE)
        draft.allocations += [uninitialised(_WORDS), Allocation(_USED)]
        draft.counters.append(_USED)
    launch = launch_of(kernel, interface, arrays, numbers, {})
    promised = variant.forward.overwrites if derivative == WITH_RESIDUALS else ()
    for x in new:
        in_full = overwritten(x, launch) if facts.counts_threads else uninitialised(x)
        draft.allocations.append(
            in_full if x.name in (*facts.overwrites, *promised) else Allocation(x)
        )
        draft.sums += [x] * (x.name in wanted and x.name not in facts.overwrites)
    draft.steps.append(launch)

    def result(name: str, dtype: DType) -> Buffer:
        found = arrays.get(name)
        if not found:
            draft.sums.append(found := draft.zeros(models[name].like(name, dtype.accumulator)))
        return draft.converted(found, dtype)

    return draft.finished([x and result(*x) for x in results], forward.checks)


def _models(forward: Plan, subject: Subject, derivative: Derivative) -> dict[str, Buffer]:
    """For each array that the kernel may take, the forward pass's array of the same shape."""
    models = {x.name: x for x in (*forward.arguments, *forward.results) if x}
    for order in (*range(1, len(derivative.tangents) + 1), 0):
        models |= {subject.prefix(order) + name: x for name, x in models.items()}
    return models


def runner_for(plan: Plan, forward: Runner) -> Runner:
    """Runs the plan for the call whose forward pass has that runner."""
    if plan.counters:
        return _ArenaRunner(plan, forward, _FIRST_ARENA)
    return Runner(plan, forward.lengths, forward.adapter, forward.device)


class _ArenaRunner(Runner):
    """Repeats a run with larger arenas, if the plan's counters say that one was too small."""

    adapter: Any

    def __init__(self, plan: Plan, like: Runner, size: int) -> None:
        lengths = like.lengths.with_value(_ARENA_SIZE, size)
        super().__init__(plan, lengths, like.adapter, like.device)
        self._size = size
        self._larger: Runner | None = None

    def run(self, numbers: Sequence[Any], arrays: Sequence[Array]) -> Sequence[Array]:
        if not self._larger:
            results, count = [*super().run(numbers, arrays)], len(self.plan.results)
            counters = () if self.adapter.is_capturing(self.device) else results[count:]
            needed = max((int(self.adapter.to_numpy(x)[0]) for x in counters), default=0)
            if needed <= self._size:
                # Only a graph needs this, but it must have been built and loaded before a capture.
                for used in results[count:]:
                    arena_check()(1, used, self._size)
                return results[:count]
            del results  # The next try should not need memory for two sets of these.
            self._larger = _ArenaRunner(self.plan, self, 2 * needed)
        return self._larger.run(numbers, arrays)
