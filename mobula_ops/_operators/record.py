"""An operator is a record: a name, some inputs, some rules, and some facts.

A front end makes a record from what an author wrote, and the glue for each framework works from
the record alone. The glue never asks where a record came from. It asks whether a rule is there.

In every list of inputs, an absent optional input is None, and absent inputs at the end are left
out. Every list of outputs has the hidden outputs last.
"""

from __future__ import annotations

import collections
import functools
import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from .._dtypes import DType
from .._memory.protocol import Array, Description, Device, Shape
from .arrays import ArrayAdapter
from .exported import ExportedCall
from .nested import container_parts

if TYPE_CHECKING:  # A program with only classes should not wait for this import.
    from .._kernels.runner import Runner

Arrays = Sequence[Array]
Shapes = Sequence[Shape | None]
DTypes = Sequence[DType | None]
Descriptions = tuple[Description | None, ...]
Flags = Sequence[bool]
# The inputs and the outputs that were saved for backward, with None in place of the others.
Saved = tuple[Arrays, Arrays]


class Input(NamedTuple):
    """One array argument of an operator."""

    name: str
    is_optional: bool = False
    # Whether backward may read it.
    is_saved: bool = True
    # Whether autocast passes it in 16 bits, rather than in float32.
    takes_16_bit: bool = False
    # Whether forward writes to it in place. An operator with such an input has no backward.
    is_written: bool = False
    # False if backward raises when it is asked for this input's gradient.
    has_gradient: bool = True
    # Whether each of its rows, along the first axis, decides only that row of every output.
    has_rows: bool = False
    # Whether its gradient is by design not the derivative, such as zeros for labels.
    is_unchecked: bool = False


class Parameters(NamedTuple):
    """The arguments of a call that are not inputs. They get no gradient."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]


NO_PARAMETERS = Parameters((), {})


class Values(NamedTuple):
    """The parameters of a declared operator's call, once they have been checked."""

    # Those that decide shapes, dtypes or the code that runs.
    fixed: tuple[Any, ...]
    # Those that are only passed on to kernels.
    numbers: Sequence[Any]


class Context:
    """What the rules are told about the call that they serve."""

    record: Record
    adapter: ArrayAdapter
    parameters: Parameters
    # Whatever the `start` rule returned. Only the operator's own rules look inside it.
    state: Any
    # The `start` rule of an operator with plans sets this.
    values: Values
    # These are known from `infer` on.
    inputs: Descriptions
    device: Device
    # The `infer` rule of a kernel's operator keeps here what will run the forward pass.
    runner: Runner | None = None
    # This is known from `forward` on.
    outputs: Sequence[Description]


class Operations(NamedTuple):
    """The tools for a rule whose result the framework must be able to differentiate again."""

    # The framework's functions. A rule uses only those that it shares with NumPy.
    module: ModuleType
    apply: Callable[[Record, Arrays, Parameters], Sequence[Array]]
    cast: Callable[[Array, DType], Array]
    # Calls a function for each item along the first axis of the flagged arrays, and stacks what it
    # returns. Both lists may hold None. Only a framework with a `vmap` has this.
    map: Any = None


class Batch(NamedTuple):
    """One call that does the work of many."""

    record: Record
    parameters: Parameters
    # For each input, the shape in which that call takes all items' values together. It is None for
    # an input that the items share, and that the call takes as it is.
    shapes: list[Shape | None]


class StateSnapshot(Protocol):
    """A call's state as forward left it."""

    def restore(self) -> object:
        """Undoes whatever has changed in the state since."""

    def run(self, backward: Callable[[], list[Array]]) -> list[Array]:
        """Restores the state, and runs a backward pass."""


class StateRules(NamedTuple):
    """The rules of an operator whose state may hold arrays, or be changed by forward.

    Each part of the state has a label, such as "self.mask". Two of the rules take a second call:
    one with the same arguments, on which forward has not run.
    """

    # Notes the state as it is now, for the backward passes to come.
    snapshot: Callable[[Context], StateSnapshot]
    # The values inside each part that forward has set or changed, by label.
    left_by_forward: Callable[[Context, Context], dict[str, list[Any]]]
    # Copies those parts to the second call. The mapping gives a reason for each label that must not
    # be copied, and reading that part then raises an error with the reason.
    carry_over: Callable[[Context, Context, Mapping[str, str]], None]


def infer_outputs(call: Context) -> Sequence[Description]:
    """Describes a call's outputs, by its record's rules for shapes and for dtypes."""
    shapes = call.record.infer_shapes(call, [x and x.shape for x in call.inputs])
    dtypes = call.record.infer_dtypes(call, [x and x.dtype for x in call.inputs], len(shapes))
    return [Description(*y, call.device) for y in zip(dtypes, shapes, strict=True)]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Record:
    name: str
    inputs: tuple[Input, ...]
    # Stands for any number of further inputs, if the operator takes those.
    more_inputs: Input | None = None
    parameter_names: tuple[str, ...] = ()
    # How many of the last outputs are for backward alone. The caller does not see them.
    hidden_outputs: int = 0
    # How many outputs there are, the hidden ones included, if every call has the same number.
    output_count: int | None = None
    # For each output that is an input written in place: the positions of the two.
    aliases: Mapping[int, int] = field(default_factory=dict)

    # The rules that every operator has.

    # Checks a call's parameters, and returns its state: an object that can be given attributes.
    start: Callable[[Context], Any]
    # The outputs' shapes. A length may be symbolic, or None if it depends on the data.
    infer_shapes: Callable[[Context, Shapes], Sequence[Shape]]
    # The dtypes of the given number of outputs.
    infer_dtypes: Callable[[Context, DTypes, int], Sequence[DType]]
    # The outputs. Except for aliases, they must be contiguous and share memory with nothing else.
    forward: Callable[[Context, Arrays], list[Array]]

    # Optional rules.

    # Both kinds of inference at once. A front end may have a quicker way to the same answer.
    infer: Callable[[Context], Sequence[Description]] = infer_outputs
    # Takes the visible outputs' gradients, a flag for each input whose gradient is wanted, and a
    # function that fetches what was saved. Returns a gradient for each input, or None for zeros.
    backward: Callable[[Context, Arrays, Flags, Callable[[], Saved]], list[Array]] | None = None
    # What runs the plan of each pass. Outside debug mode, `forward` and `backward` do nothing else,
    # so native code can run the plans in their place.
    # Backward's plan takes the saved inputs, the saved outputs and the visible outputs' gradients.
    # It gives a gradient for each wanted floating-point input, and None for an unwanted one.
    plan_forward: Callable[[Context], Runner] | None = None
    plan_backward: Callable[[Context, Flags], Runner] | None = None
    # The same as `backward`, made of other operators, so that it has derivatives of its own.
    differentiable_backward: (
        Callable[[Context, Operations, Arrays, Flags, Saved], list[Array]] | None
    ) = None
    # Forward mode: takes the inputs and their tangents, with None for an input that has none, and
    # returns the visible outputs' tangents.
    tangents: Callable[[Context, Operations, Arrays, Arrays], list[Array]] | None = None
    # Takes the call of one item, the size of a batch, and a flag for each input that differs from
    # item to item. Returns one call for the whole batch, or None if there is none.
    batch: Callable[[Context, int, Flags], Batch | None] | None = None
    # How many independent rows a call has, or None. See `Input.has_rows`.
    count_rows: Callable[[Context], int | None] | None = None
    # Says for each input whether backward will read it, given whose gradients are wanted. Without
    # this rule, `Input.is_saved` says so for every call.
    reads_inputs: Callable[[Context, Flags], Flags] | None = None
    # For a call that is about to be recorded for a gradient: a record that does the same, and has
    # further hidden outputs that make its backward pass quicker. None if there is no such record.
    with_residuals: Callable[[Context], Record | None] | None = None
    # Describes a call that has been started, for an operator that `mobula export` can serve.
    for_export: Callable[[Context], ExportedCall] | None = None
    # Whether the calls so far have had gradients that are by design not those of their values.
    stops_gradient: Callable[[], bool] = lambda: False
    state_rules: StateRules | None = None
    # For a graph that is built before shapes are known. The first rule counts the outputs, given
    # which inputs are present. The others propose shapes and dtypes for the inputs that lack them.
    count_outputs: Callable[[Context, Flags], int] = lambda call, _: (
        call.record.output_count or 1 + call.record.hidden_outputs
    )
    propose_shapes: Callable[[Context, Shapes], Shapes] = lambda call, shapes: shapes
    propose_dtypes: Callable[[Context, DTypes], DTypes] = lambda call, dtypes: dtypes
    # The names that such a graph gives the inputs and the outputs. Either list may be empty. An
    # input that is named here but left out of a call becomes a new variable of the graph.
    name_arrays: Callable[[Context], tuple[Sequence[str], Sequence[str]]] = lambda call: ((), ())
    # Opens a parameter, so that the arrays inside it can be found. See nested.py.
    parts_of: Callable[[Any], Mapping[Any, Any] | None] = container_parts

    # Facts. Each default is the cautious answer.

    # Whether backward may read the visible outputs. It always gets the hidden ones.
    saves_outputs: bool = True
    # False if backward ignores the outputs' gradients, as the backward of a loss may.
    reads_gradients: bool = True
    # Whether forward or backward may write to an array that is not declared as written.
    may_write_inputs: bool = True
    # Whether forward may draw from a generator that has a state, such as the framework's.
    may_be_random: bool = True
    # Whether a graph's call may make the host wait for a GPU, which a CUDA graph cannot capture.
    may_wait: bool = True
    # Whether the last input is a seed, which the caller need not give. See seeds.py.
    takes_seed: bool = False
    # Whether a call that is ready for forward can serve again, for other inputs of the same
    # descriptions. Its state must never change, and starting it must have no other effect.
    is_repeatable: bool = False
    # Whether the inputs broadcast, and each element of the one output depends only on theirs.
    is_pointwise: bool = False
    # Whether such an output should have its axes in the same order in memory as its inputs have.
    keeps_layout: bool = False
    # False if autocast must leave the inputs as they are.
    follows_autocast: bool = True
    # Whether a number may be given for an input. It then becomes a parameter of the same name.
    takes_numbers: bool = False

    def input(self, k: int) -> Input:
        """The input at position k of a call."""
        extra = k - len(self.inputs)
        if extra < 0 or self.more_inputs is None:
            return self.inputs[k]
        return self.more_inputs._replace(name=f"{self.more_inputs.name}[{extra}]")

    @property
    def input_names(self) -> list[str]:
        """The inputs that a caller passes, which a seed is not one of."""
        return [x.name for x in self.inputs[: len(self.inputs) - self.takes_seed]]

    def output_label(self, k: int) -> str:
        return f"{self.name}: output {k}"

    def gradient_label(self, k: int) -> str:
        return f"{self.name}: the gradient of '{self.input(k).name}'"

    @functools.cached_property
    def is_in_place(self) -> bool:
        return any(x.is_written for x in (*self.inputs, self.more_inputs) if x)

    def written(self, inputs: Arrays) -> list[int]:
        """The positions of those of a call's inputs that are written in place."""
        return [k for k, x in enumerate(inputs) if x is not None and self.input(k).is_written]

    @functools.cached_property
    def saves_all_inputs(self) -> bool:
        return all(x.is_saved for x in (*self.inputs, self.more_inputs) if x)

    @property
    def needs_forward_first(self) -> bool:
        """Whether a graph must run forward before any derivative, even if no output is used.

        A derivative may rely on forward's checks, as a scatter does on those of its gather. That of
        a pointwise operator evaluates the whole formula again, and so makes the checks itself.
        """
        return self.backward is not None and not self.is_pointwise

    def select_saved(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Saved:
        """Decides what is kept for backward: returns both lists with None for the other items."""
        if self.backward is None:
            return [None] * len(inputs), [None] * len(outputs)
        if not self.saves_all_inputs:
            inputs = [x if self.input(k).is_saved else None for k, x in enumerate(inputs)]
        if not self.saves_outputs:
            visible = len(outputs) - self.hidden_outputs
            outputs = [*[None] * visible, *outputs[visible:]]
        return inputs, outputs

    @functools.cached_property
    def key(self) -> str:
        """The text under which RECORDS holds this record: its name, "#", and a generation.

        The generation tells apart the operators of one name within one process.
        """
        key = f"{self.name}#{next(_generations[self.name])}"
        RECORDS[key] = self
        return key


# A graph can hold only plain values, so it refers to a record by its key.
RECORDS: weakref.WeakValueDictionary[str, Record] = weakref.WeakValueDictionary()
_generations: dict[str, itertools.count[int]] = collections.defaultdict(itertools.count)
