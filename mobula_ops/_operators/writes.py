"""Notices when an operator writes to an array that it was given, by comparing the bytes.

Old kernels declare their inputs without const, so the right to write proves nothing. All of this is
skipped for a record that says that it does not write.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from .._errors import OperatorError
from .._memory.numpy_memory import bytes_at
from .._memory.protocol import CPU, Array, MemoryAdapter
from .record import Arrays, Record

# Arrays, each with a label such as "input 'x'".
Labelled = list[tuple[str, Array]]


class Snapshot:
    """The contents that some arrays had when this was made."""

    def __init__(self, adapter: MemoryAdapter, arrays: Labelled) -> None:
        self._adapter = adapter
        self._arrays = [(label, array, contents(adapter, array)) for label, array in arrays]

    def changed(self) -> Labelled:
        return [(label, x) for label, x, old in self._arrays if contents(self._adapter, x) != old]


def contents(adapter: MemoryAdapter, array: Array) -> bytes:
    description = adapter.describe(array)
    if description.device == CPU and description.byte_count and adapter.strides(array) is None:
        array = bytes_at(adapter.address(array, writes=False), description.byte_count)
    else:
        array = adapter.to_numpy(array)
    return array.tobytes()  # type: ignore[no-any-return]


def labelled(
    record: Record, inputs: Arrays, parameters: Iterable[tuple[str, Array]] = ()
) -> Labelled:
    """The inputs that are present, and then the arrays among the parameters."""
    arrays = [(f"input '{record.input(k).name}'", x) for k, x in enumerate(inputs) if x is not None]
    return arrays + [(f"parameter '{name}'", array) for name, array in parameters]


@contextlib.contextmanager
def refused(record: Record, adapter: MemoryAdapter, arrays: Labelled, by: str) -> Iterator[None]:
    """Raises if the forward pass in the block changes one of the arrays. `by` names the mode."""
    snapshot = Snapshot(adapter, arrays if record.may_write_inputs else [])
    yield
    for label, _ in snapshot.changed():
        raise refusal(record.name, label, by)


def refusal(name: str, label: str, by: str) -> OperatorError:
    return OperatorError(
        f"{name}.forward writes to an input or a parameter, which {by} does not allow: it has "
        f"changed the {label}. Return the new value as an output."
    )
