"""Runs the passes in order: from a kernel's text to our text of it, or of a derivative."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence

from .._source.facts import Facts
from .analysis.facts import facts_of, facts_of_forward
from .ir import Memory, Program, instructions, targets
from .listing import listing
from .passes.addresses import name_memory
from .passes.alignment import settle_alignment
from .passes.blocks.running import as_all_threads, as_one_thread, run_blocks
from .passes.blocks.saturating import saturate_casts
from .passes.checking import check_accesses, check_only_index_arithmetic, check_only_what_is_used
from .passes.checks import separate_checks
from .passes.counting import count_loops, find_ranges, hoist_integers
from .passes.extremes import lower_atomic_extremes, share_between_winners
from .passes.infinities import guard_infinities
from .passes.jumps import remove_jumps
from .passes.narrowing import drop_gradient_sources, narrow_searches
from .passes.pinning import pin_compared_values
from .passes.reductions import inline_reductions
from .passes.refusals import refuse_unknowns
from .passes.reinterpreting import cancel_bit_casts, convert_accesses, refuse_lost_gradients
from .passes.residuals import (
    Candidates,
    Residuals,
    can_be_forward_kernel,
    described,
    load_residuals,
    store_residuals,
)
from .passes.reverse import as_scratch, reverse_mode
from .passes.simplifying import simplify
from .passes.starts import fill_results
from .passes.tangent import forward_mode, partial_derivatives
from .passes.unrolling import unroll_components
from .passes.updates import find_sums, find_updates
from .passes.widening import widen_scratch, widen_sums
from .reading.kernel import read_kernel
from .reading.survey import parse_leniently, survey_kernel
from .reading.tree import Tree, parse
from .request import (
    CompilerFault,
    Derivative,
    Device,
    ElementArrays,
    ForwardSubject,
    Generated,
    Opaque,
    Place,
    Refusal,
    Subject,
    Survey,
    TranslationUnit,
)
from .targets.bounds import drop_proved_checks, settle_checks
from .targets.clearing import clear_results
from .targets.cuda_kernel import print_test_of_bounds, print_thread
from .targets.derivative_kernel import print_derivative
from .targets.devices import drop_gpu_code
from .targets.elements import loop_over_elements, mark_elements
from .targets.extremes import find_extremes_alone
from .targets.forward_kernel import print_forward
from .targets.groups import map_groups
from .targets.lanes.choosing import choose_lanes
from .targets.lanes.folds import fold_in_parts
from .targets.lanes.hoisting import hoist_accesses
from .targets.lanes.mapping import map_lanes
from .targets.lanes.prefetching import prefetch_rows
from .targets.lanes.preparing import cut_into_runs, prepare_lanes
from .targets.lanes.unrolling import unroll_short_loops
from .targets.launches import split_into_phases
from .targets.lengths import drop_lengths, drop_sizes
from .targets.phases import defer_additions
from .targets.scratch import find_capacities, use_scratch
from .targets.sharing import estimate_sharing
from .targets.short_indices import shorten_indices
from .targets.sums import reorder_sums, use_private_sums
from .targets.threads import share_among_threads
from .targets.warps.mapping import share_rows
from .targets.warps.packing import pack_columns
from .targets.warps.spreading import spread_long_rows
from .verify import MalformedProgram, verify

# A pass returns a new program, and never changes the one that it is given.
Pass = Callable[[Program], Program]

_log = logging.getLogger("mobula_ops.compiler")


def first_passes() -> Iterator[Pass]:
    """These turn what the reader has written into SSA form."""
    yield remove_jumps
    yield convert_accesses
    yield name_memory
    yield check_only_index_arithmetic
    yield simplify
    yield settle_alignment
    yield cancel_bit_casts


def forward_passes() -> Iterator[Pass]:
    """The first passes for a kernel itself, or a formula. They keep the author's loops."""
    yield from first_passes()
    yield lower_atomic_extremes
    yield functools.partial(run_blocks, is_forward=True)
    yield find_ranges
    yield pin_compared_values
    yield refuse_unknowns


def kernel_passes(device: Device = Device.ANY) -> Iterator[Pass]:
    """The passes from there to the printer, which spells each loop's kind."""
    if device is Device.CPU:
        yield drop_gpu_code
    yield find_updates
    yield widen_sums
    yield share_among_threads
    yield estimate_sharing
    yield from last_passes(device)


def element_passes(order: Sequence[int], wanted: Sequence[int]) -> Iterator[Pass]:
    """The passes from there to a formula's derivatives, by the parameters at these positions.

    Even a gradient uses forward mode. A formula has few parameters, and then needs no tapes.
    """
    for positions in filter(None, [*([k] for k in order), wanted]):
        yield functools.partial(partial_derivatives, positions=positions)
        yield simplify
    yield refuse_unknowns


def block_passes(subject: ForwardSubject, arrays: ElementArrays) -> Iterator[Pass]:
    """The passes from one element of a formula, or of its derivatives, to the printer."""
    yield functools.partial(loop_over_elements, arrays=arrays, place=subject.place)
    if subject.device is Device.CPU:
        yield mark_elements
    yield from last_passes()
    yield from final_passes()


def preparation() -> Iterator[Pass]:
    """The passes that all of a kernel's derivatives share. They end with clean SSA form."""
    yield from first_passes()
    yield functools.partial(run_blocks, is_forward=False)
    yield refuse_lost_gradients
    yield fill_results
    yield separate_checks
    yield find_ranges
    yield share_between_winners
    yield pin_compared_values
    yield unroll_components
    yield count_loops
    yield find_sums
    yield share_among_threads


def reversal_preparation() -> Iterator[Pass]:
    yield inline_reductions
    yield narrow_searches


def derivation(
    subject: Subject, derivative: Derivative, device: Device = Device.ANY
) -> Iterator[Pass]:
    """The passes from there to the printer."""
    for order, varied in enumerate(derivative.tangents, 1):
        yield functools.partial(forward_mode, prefix=subject.prefix(order), varied=varied)
        yield simplify
    if derivative.is_reverse:
        yield functools.partial(reverse_mode, prefix=subject.prefix(0), wanted=derivative.wanted)
    yield drop_gradient_sources
    if derivative.is_reverse:
        yield simplify
        yield guard_infinities
    # Up to here, nothing has depended on how a device runs a group or a vector.
    if device is Device.CPU:
        yield drop_gpu_code
    yield map_groups
    yield simplify
    if device is Device.CPU:
        yield find_extremes_alone
    yield widen_scratch
    yield use_private_sums
    if device is not Device.GPU:
        yield defer_additions
    yield reorder_sums
    yield clear_results
    # A MOBULA_FUNC runs its parfors in order, and may rely on that.
    yield from last_passes(device, trusts_parfor=subject.is_kernel)
    yield refuse_unknowns


def last_passes(device: Device = Device.ANY, trusts_parfor: bool = True) -> Iterator[Pass]:
    """All that is printed ends with these, so that no access that a pass has added is unchecked."""
    if device is Device.CPU:
        yield fold_in_parts
        yield hoist_integers
        yield functools.partial(choose_lanes, trusts_parfor=trusts_parfor)
    elif device is Device.GPU:
        yield find_capacities
        yield split_into_phases
        yield share_rows
        yield spread_long_rows
    yield check_accesses
    yield settle_checks
    yield saturate_casts
    yield drop_lengths
    yield simplify
    if device is Device.GPU:
        yield use_scratch


def final_passes(device: Device = Device.ANY) -> Iterator[Pass]:
    """Facts are read before these, which rewrite loops for SIMD lanes or for packs."""
    if device is Device.CPU:
        yield cut_into_runs
    elif device is Device.GPU:
        yield pack_columns
        yield shorten_indices
    yield prepare_lanes
    yield unroll_short_loops
    yield hoist_accesses
    yield prefetch_rows
    yield map_lanes
    yield drop_sizes


def generate_forward(
    unit: TranslationUnit, subjects: Sequence[ForwardSubject]
) -> list[Generated | Opaque]:
    """For each kernel that the unit names, gives one that does the same. This never raises."""
    try:
        tree = parse(unit)
    except Exception as error:
        found = [_opaque(subject, error) for subject in subjects]
        if not (isinstance(error, Refusal) and (lenient := parse_leniently(unit, error))):
            return [*found]
        return [x._replace(survey=_survey(lenient, subjects[k], k)) for k, x in enumerate(found)]
    return [_forward(tree, subject, position) for position, subject in enumerate(subjects)]


def _survey(tree: Tree, subject: ForwardSubject, position: int) -> Survey | None:
    try:
        return survey_kernel(tree, subject, position)
    except Exception as error:
        _opaque(subject, error)  # This reports a fault of ours.
        return None


def _forward(tree: Tree, subject: ForwardSubject, position: int) -> Generated | Opaque:
    try:
        program = _read(tree, subject, position)
        if subject.device is Device.GPU and instructions(program.body, "launch"):
            return _for_gpus_threads(_run(first_passes(), program), subject)
        written = _run(forward_passes(), program)
        program = _run(kernel_passes(subject.device), written)
        facts = facts_of_forward(program, written)
        program = _run(final_passes(subject.device), program)
        text = print_forward(program, subject)
        facts = facts._replace(longest=program.longest)
        return Generated(text, facts, program.in_order, program.lane_notes)
    except Exception as error:
        return _opaque(subject, error)._replace(survey=_survey(tree, subject, position))


def _for_gpus_threads(program: Program, subject: ForwardSubject) -> Generated:
    """For a `__global__` function, which keeps its threads."""
    whole = _run([as_all_threads, find_ranges, refuse_unknowns], program)
    thread = _run([as_one_thread, find_ranges, check_accesses, drop_proved_checks], program)
    test = print_test_of_bounds(_run([check_accesses, hoist_integers], whole), subject)
    text = print_thread(_run([drop_lengths, simplify, drop_sizes], thread), subject)
    return Generated(test + text, facts_of_forward(whole, whole))


def generate_element(
    unit: TranslationUnit,
    subject: ForwardSubject,
    order: Sequence[int],
    wanted: Sequence[int],
    arrays: ElementArrays,
) -> Generated | Opaque:
    """The same for a formula, or for its derivatives."""
    try:
        program = _run(element_passes(order, wanted), _formula(unit, subject))
        facts = facts_of_forward(program, program)
        program = _run(block_passes(subject, arrays), program)
        return Generated(print_forward(program, subject), facts, (), program.lane_notes)
    except Exception as error:
        return _opaque(subject, error)


@functools.lru_cache(maxsize=16)
def _formula(unit: TranslationUnit, subject: ForwardSubject) -> Program:
    return _run(forward_passes(), _read(parse(unit), subject))


def _opaque(subject: ForwardSubject, error: Exception) -> Opaque:
    if isinstance(error, RecursionError):
        return Opaque(subject.place, "its expressions or blocks are nested too deeply")
    if isinstance(error, Refusal):
        is_placed = isinstance(error.place, Place) and error.place.line
        return Opaque(Place(*error.place) if is_placed else subject.place, error.reason)
    reason = (
        f"the toolkit's compiler failed with {error!r}. That is a fault in the toolkit, and not in "
        "the kernel. Please report it"
    )
    _log.warning("%s runs as it was written, because %s.", subject.name, reason)
    _log.debug("This is where the compiler failed.", exc_info=error)
    return Opaque(subject.place, reason)


def generate(
    unit: TranslationUnit, subject: Subject, derivative: Derivative, device: Device = Device.ANY
) -> tuple[str, Facts]:
    """Gives a derivative's text and facts. Raises Refusal for a kernel that is not understood.

    There is no text if residuals are asked for, and the kernel has none.
    """
    try:
        program, residuals = _starting_point(unit, subject, derivative)
        if derivative.has_residuals and not residuals:
            return "", Facts()
        program = _run(derivation(subject, derivative, device), program)
        facts = facts_of(program)._replace(residuals=tuple(map(described, residuals.values())))
        # A MOBULA_FUNC runs its parfors in order, and may rely on that.
        facts = facts if subject.is_kernel else facts._replace(most_threads=1)
        program = _run(final_passes(device), program)
        facts = facts._replace(longest=program.longest)
        return print_derivative(program, derivative.kernel_name(subject.name), device), facts
    except RecursionError:
        raise Refusal(
            f"The gradient of {subject.name} cannot be derived, because its expressions or blocks "
            "are nested too deeply. Split them up, or pass a kernel of your own as `backward=`."
        ) from None
    except Refusal:
        raise
    except Exception as error:  # This must not stop the forward pass, which asks for the gradient.
        raise CompilerFault(
            f"The toolkit's compiler failed while it derived the gradient of {subject.name}: "
            f"{error!r}. That is a fault in the toolkit, and not in the kernel. Please report it, "
            "and meanwhile pass a kernel of your own as `backward=`."
        ) from error


def _starting_point(
    unit: TranslationUnit, subject: Subject, derivative: Derivative
) -> tuple[Program, Residuals]:
    if not derivative.has_residuals:
        program = _run([check_only_what_is_used, simplify], _prepared(unit, subject))
        return _run(reversal_preparation() if derivative.is_reverse else (), program), {}
    program, residuals = _with_residuals(unit, subject)
    if derivative.is_reverse:
        return _before_backward(program, subject, residuals), residuals
    return _run([functools.partial(store_residuals, residuals=residuals)], program), residuals


@functools.lru_cache(maxsize=16)
def _prepared(unit: TranslationUnit, subject: Subject) -> Program:
    return _run(preparation(), _read(parse(unit), subject))


@functools.lru_cache(maxsize=16)
def _with_residuals(unit: TranslationUnit, subject: Subject) -> tuple[Program, Residuals]:
    """The program that sets all the outputs, and those of its values that are worth keeping."""
    program = _prepared(unit, subject.with_all_outputs())
    if not can_be_forward_kernel(program):
        return program, {}
    program = _run(reversal_preparation(), program)
    candidates = Candidates(program, subject.residual_prefix())
    if not (possible := candidates.all()):
        return program, {}
    passes = functools.partial(reverse_mode, prefix=""), drop_gradient_sources, simplify
    trial = _run(passes, _before_backward(program, subject, possible))
    used = {x.name for x in targets(trial.body, Memory, "load")}
    return program, candidates.with_controls(x for x in possible if possible[x].memory.name in used)


def _before_backward(program: Program, subject: Subject, residuals: Residuals) -> Program:
    hidden = [x.name for x in subject.arguments if x.kind == "scratch"]
    passes = (
        functools.partial(load_residuals, residuals=residuals),
        functools.partial(as_scratch, names=hidden),
        check_only_what_is_used,
        simplify,
    )
    return _run(passes, program)


def _read(tree: Tree, subject: Subject | ForwardSubject, position: int = 0) -> Program:
    program = read_kernel(tree, subject, position)
    _examine("read_kernel", program)
    return program


def _run(passes: Iterable[Pass], program: Program) -> Program:
    for run in passes:
        program = run(program)
        _examine(getattr(run, "func", run).__name__, program)
    return program


def _examine(stage: str, program: Program) -> None:
    if _log.isEnabledFor(logging.DEBUG - 1):
        _log.log(logging.DEBUG - 1, "After %s:\n%s", stage, listing(program.body))
    if os.environ.get("MOBULA_VERIFY_IR"):
        try:
            verify(program)
        except MalformedProgram as error:
            raise MalformedProgram(f"After {stage}: {error}") from None
