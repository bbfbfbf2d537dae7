"""What is known about a kernel's behaviour. Whoever runs or builds a kernel asks its `Facts`.

Whatever generates a kernel states its facts. For a kernel whose body we have not read, scanning/
finds them from the words in its source.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from .._forms import fits


class VariableUse(NamedTuple):
    """A kernel's use of a global or static variable that some code of its source may change."""

    name: str
    # The function, class or macro that the variable is declared in. A global has none.
    owners: tuple[str, ...]
    # Whether this kernel may change it.
    changes: bool


class Facts(NamedTuple):
    # Whether it divides its work among the threads, as parfor does.
    divides_work: bool = False
    # Whether it calls parfor_group, so that its first argument counts groups and not threads.
    uses_groups: bool = False
    # Whether it is a formula's loop, which loads several elements before it stores any.
    is_elementwise: bool = False
    # Whether its threads wait for each other.
    has_barrier: bool = False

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
    # These two concern all the code in its library: whether that can tell which of the system's
    # threads runs it, and whether it has thread-local variables.
    knows_its_thread: bool = False
    has_thread_locals: bool = False

    # Whether it calls stop_gradient, so that its gradient is not that of its values.
    stops_gradient: bool = False
    # The arrays of which it sets every element. Any other result must start as zeros.
    overwrites: tuple[str, ...] = ()

    def stored(self) -> dict[str, Any]:
        """For a JSON file."""
        return self._asdict()


def read_facts(stored: Any) -> Facts | None:
    """Gives None unless it has every fact, so that no missing one passes for false."""
    forms = dict.fromkeys(Facts._fields, bool) | {"overwrites": [str]}
    del forms["variables"]
    if not (isinstance(stored, dict) and all(fits(stored.get(k), x) for k, x in forms.items())):
        return None
    variables = (VariableUse(x, tuple(y), z) for x, y, z in stored.get("variables", ()))
    lists: Any = {"overwrites": tuple(stored["overwrites"]), "variables": tuple(variables)}
    return Facts(**{k: stored[k] for k in forms} | lists)
