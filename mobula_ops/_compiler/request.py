"""What the compiler is asked for, and its answer. A warm start imports no other module here."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

from .._dtypes import DType
from .._errors import CompileError
from .._source.facts import Facts
from .._source.signature import Parameter

# Each unit's text starts with this.
OUR_HEADERS = b"#include <mobula_op.h>\n"
# With a position after it, this is the function in a unit's text that names a specialisation.
ENTRY = "mobula_chosen_kernel_"
# The parameter that says for how many threads a generated kernel's scratch arrays have room.
THREADS = "mobula_threads"
# The parameter that chooses the version of targets/short_indices.py.
HAS_SHORT_INDICES = "mobula_has_short_indices"
# The last parameters of a kernel whose tapes are not planned. On a GPU, they give it their memory.
ARENA = ("mobula_arena", "mobula_arena_size", "mobula_arena_used", "mobula_is_last_try")
# What goes before an output's name, for each of the scratch arrays of passes/extremes.py.
WINNERS_ARRAYS = ("mobula_top_", "mobula_winners_", "mobula_earlier_")
# This stands in a unit's text in place of each OpenMP directive that shares out work.
OPENMP_DIRECTIVE = "/* omp */"
# This stands in place of each line that gives the author's code other options than ours would get.
OWN_OPTIONS = b"#error this line sets options of the C++ compiler"

# A number, a name, or an operation of a shape signature followed by its operands.
Length = int | str | tuple[Any, ...]


class Place(NamedTuple):
    """A line of the author's source."""

    file: str
    line: int


class Refusal(CompileError):
    """The compiler does not understand a kernel. The message is for whoever wants its gradient."""

    def __init__(self, place: Place | str, reason: str = "") -> None:
        self.place, self.reason = place, reason
        if isinstance(place, Place):
            place = (
                f"{place.file}:{place.line}: the gradient cannot be derived, because {reason}. "
                "Rewrite that, or pass a kernel of your own as `backward=`."
            )
        super().__init__(place)


class CompilerFault(CompileError):
    """The compiler has failed through a fault of its own, and not of the kernel's."""


class TranslationUnit(NamedTuple):
    """C++ in which the real compiler has already expanded the author's macros and includes."""

    text: bytes
    # The options that let the parser find our headers and the system's.
    options: tuple[str, ...]
    # Further options for a first attempt, which leave out the headers that seem to be unused.
    quick_options: tuple[str, ...]
    # Gives the cache's file for a recipe, if there is one. It may first have the file written.
    cached: Callable[[object, Callable[[Path], None]], Path | None]


class Argument(NamedTuple):
    """One parameter of the author's kernel, or a further length of its signature."""

    name: str
    dtype: DType
    # For an array, the length of each axis that the kernel sees. For a number, None.
    axes: tuple[Length, ...] | None = None
    # For an array: "input", "optional", "output", or "scratch" for an output with no gradient.
    kind: str = ""
    # For an output that does not start as zeros, its starting value.
    start: int | float | None = None


class Subject(NamedTuple):
    """The kernel whose derivatives are wanted."""

    name: str
    # The kernel's parameters in order, and then the other lengths.
    arguments: tuple[Argument, ...]
    # The names of the numbers that are never negative.
    lengths: tuple[str, ...]
    # The lengths that are template arguments.
    constants: tuple[tuple[str, int], ...]
    is_kernel: bool
    # The lengths that the signature defines after `where`.
    definitions: tuple[tuple[str, Length], ...] = ()

    def with_all_outputs(self) -> Subject:
        """As if each output had a gradient, so that none is left out."""
        arguments = (
            x._replace(kind="output") if x.kind == "scratch" else x for x in self.arguments
        )
        return self._replace(arguments=(*arguments,))

    def residual_prefix(self) -> str:
        """Each residual's name is this and a number."""
        prefix = "kept_"
        while any(x.name.startswith(prefix) for x in self.arguments):
            prefix = f"k{prefix}"
        return prefix

    def prefix(self, order: int) -> str:
        arrays = [x.name for x in self.arguments if x.axes is not None]
        return prefix_for(order, arrays, [x.name for x in self.arguments])


class Device(enum.Enum):
    """What a text is for."""

    # Its loops stay as they are, so it runs anywhere. Debug mode watches its single accesses.
    ANY = enum.auto()
    # Its loops may be put in a CPU's SIMD lanes.
    CPU = enum.auto()
    # Teams of threads may share its rows.
    GPU = enum.auto()


class ForwardSubject(NamedTuple):
    """A kernel that is to be printed itself. Only its C++ declaration is known."""

    # Its name in C++.
    name: str
    place: Place
    parameters: tuple[Parameter, ...]
    # Without this, it is read as for a derivative, which can do without LOG and without a message.
    is_exact: bool = True
    # A formula's only pointer is to its one result. A kernel's pointers come with their sizes.
    is_formula: bool = False
    device: Device = Device.ANY


class ElementArrays(NamedTuple):
    """The dtypes of the arrays over which a formula runs."""

    # One for each of its parameters. A number has None.
    inputs: tuple[DType | None, ...]
    gradients: tuple[DType, ...]
    result: DType


def prefix_for(order: int, arrays: Collection[str], names: Collection[str]) -> str:
    """What goes before an array's name: for its gradient with order 0, and else for a tangent.

    The result must not be among the kernel's other names.
    """
    prefix = f"t{order}_" if order else "d_"
    while any(prefix + array in names for array in arrays):
        prefix = prefix[0] + prefix
    return prefix


class Derivative(NamedTuple):
    # For each time that forward mode is applied, the inputs that get tangents. Each tangent is a
    # further input of the next.
    tangents: tuple[tuple[str, ...], ...]
    # Whether the result of that is then reversed.
    is_reverse: bool
    # The inputs whose gradients are computed. With None, the kernel skips those that are null.
    wanted: tuple[str, ...] | None = None
    # Whether it takes the residuals of passes/residuals.py. If it is not reversed, it is instead
    # the forward kernel that gives those beside its outputs.
    has_residuals: bool = False

    def kernel_name(self, name: str) -> str:
        name += "_tangent" * len(self.tangents)
        return f"{name}_backward" if self.is_reverse else name


class InOrder(NamedTuple):
    """A parallel loop of the author's that has to run in order."""

    place: Place
    reason: str


class LaneNote(NamedTuple):
    """What `mobula inspect` says about SIMD lanes at a loop or an access."""

    place: Place
    text: str


class Generated(NamedTuple):
    """The source of one kernel."""

    text: str
    # With None, they are found as for any other source.
    facts: Facts | None = None
    in_order: tuple[InOrder, ...] = ()
    lane_notes: tuple[LaneNote, ...] = ()


class Survey(NamedTuple):
    """What can still be seen of an opaque kernel."""

    asks_for_thread: bool
    # Where and why it needs to run on one thread, unless it asks for its thread.
    in_order: tuple[Place, str] | None
    # Whether its threads must meet before and after each parallel loop.
    separates_loops: bool
    # The parameters whose arrays it may write to.
    written: tuple[str, ...]


class Opaque(NamedTuple):
    """The answer for a forward kernel that cannot be printed, so that only its own text serves."""

    place: Place
    reason: str
    # None if not even its syntax could be read.
    survey: Survey | None = None
