"""What is known about a kernel's behaviour. Whoever runs or builds a kernel asks its `Facts`.

Whatever generates a kernel states its facts. For a kernel whose body we have not read, scanning/
finds them from the words in its source.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from .work import Work


class VariableUse(NamedTuple):
    """A kernel's use of a global or static variable that some code of its source may change."""

    name: str
    # The function, class or macro that the variable is declared in. A global has none.
    owners: tuple[str, ...]
    # Whether this kernel may change it.
    changes: bool


class Facts(NamedTuple):
    """Bundles store these by name. So never rename a fact, or change its meaning. A new fact is
    missing from older bundles, and its default must be the value that is safe for any kernel.
    """

    # Whether it divides its work among the threads, as parfor does.
    divides_work: bool = False
    # Whether it calls parfor_group, so that a GPU counts its groups and not its threads.
    uses_groups: bool = False
    # Whether teams of a GPU's threads share its rows, and whether those sum gradients by column.
    shares_rows: bool = False
    sums_columns: bool = False
    # Whether it is a formula's loop, which loads several elements before it stores any.
    is_elementwise: bool = False
    # Whether its own text makes its threads wait for each other.
    has_barrier: bool = False
    # If a GPU launches it once for each stretch between its barriers: how many of those there are.
    phases: Work | None = None
    # How many numbers each thread then keeps from one launch to the next.
    kept_words: int = 0
    # If a GPU must run it as one block instead: where and why.
    one_block: str = ""
    # The line and the reason for each of the author's parallel loops that runs in order.
    in_order: tuple[tuple[int, str], ...] = ()
    # If it has a version with 32-bit indices for a GPU: what must be below 2**31 for that to run.
    longest: Work | None = None
    # Whether it may have accesses that are independent only on its author's word.
    has_unproved_accesses: bool = True
    # Whether it is opaque, and gets a barrier before and after each parallel loop.
    separates_loops: bool = False
    # How much a call does. With None, even the smallest call gets all its threads.
    work: Work | None = None
    # Whether it asks which thread it is on, or how many there are.
    asks_for_thread: bool = False
    # Whether its first argument is the most threads, so that it does not run if that is 0.
    counts_threads: bool = True
    # For any other kernel, how many threads a call can keep busy. None sets no limit.
    most_threads: Work | None = None

    # Whether it calls atomic_add.
    adds_atomically: bool = False
    # Whether its threads add into sums of ours, which have a fixed order only on a CPU.
    shares_sums: bool = False
    # Whether it has atomic operations other than atomic_add.
    has_own_atomics: bool = False
    # Whether it has locks, std::atomic or OpenMP directives.
    synchronises_itself: bool = False

    # Whether it may reach memory other than its arguments and its own local variables.
    may_keep_state: bool = False
    variables: tuple[VariableUse, ...] = ()
    # Whether any code in its library has thread-local variables.
    has_thread_locals: bool = False

    # Whether it calls stop_gradient, so that its gradient is not that of its values.
    stops_gradient: bool = False
    # The arrays that it may write to. With None, those are all that are not const.
    written: tuple[str, ...] | None = None
    # Pairs of an array and a written one that may not be the very same array, as they are in
    # `flip(n, x, x)`. Such a call gets a copy of the first, or one thread if that is written too.
    clashes: tuple[tuple[str, str], ...] = ()
    # The arrays of which it sets every element. Any other result must start as zeros.
    overwrites: tuple[str, ...] = ()
    # The parameters that are declared with 16 bits, and that it takes as float32.
    widened: tuple[str, ...] = ()
    # The arrays that a derived forward kernel keeps for its backward kernel. Each has a name, the
    # name of a dtype, and the factors of its length.
    residuals: tuple[tuple[str, str, tuple[int | str, ...]], ...] = ()
    # The parameters of a derived kernel that its plan works out, in order: the value of a number,
    # or the length of a scratch array.
    planned: tuple[tuple[str, Work], ...] = ()
    # Whether it is a derived kernel that calls functions of the source that it was derived from.
    needs_authors_source: bool = False

    def stored(self) -> dict[str, Any]:
        """For a JSON file."""
        return self._asdict()


def read_facts(stored: Mapping[str, Any]) -> Facts:
    """Ignores any fact that a later release has added."""
    facts = Facts(**{name: _frozen(stored[name]) for name in Facts._fields if name in stored})
    return facts._replace(variables=tuple(VariableUse(*x) for x in facts.variables))


def _frozen(value: Any) -> Any:
    """JSON has made a list of each tuple."""
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
