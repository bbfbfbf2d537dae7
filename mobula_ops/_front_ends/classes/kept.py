"""`self.X` and `self.Y` in backward: what the glue has kept since forward."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..._errors import warn
from ..._memory.protocol import CPU, Array
from ..._memory.unavailable import Unavailable
from ..._operators import writes
from ..._operators.record import Arrays, Context, Saved


class Kept:
    """Fetches each list when backward first asks for it.

    Where the glue keeps copies, nothing would notice if backward wrote to one, and a second
    backward pass would start from the changed values. So a class that may write gets copies
    of those.
    """

    copied_inputs: Arrays = ()

    def __init__(self, call: Context, saved: Callable[[], Saved]) -> None:
        self._call, self._saved = call, saved
        self._copies = call.record.may_write_inputs and not call.adapter.shares_arrays_with_autograd

    def inputs(self) -> list[Any]:
        record, inputs = self._call.record, [*self._saved()[0]]
        if self._copies:
            inputs = self._copied(inputs)
            self.copied_inputs = [*inputs]
        for k, description in () if record.saves_all_inputs else enumerate(self._call.inputs):
            if inputs[k] is None and description:
                name = record.input(k).name
                reason = f"{record.name}.backward reads the input '{name}'. Add that to `saves`."
                inputs[k] = Unavailable(reason, description.shape)
        return inputs

    def outputs(self) -> list[Any]:
        call, outputs = self._call, self._saved()[1]
        reason = f"{call.record.name}.backward reads an output, but `saves_outputs` is false."
        return [
            Unavailable(reason, call.outputs[k].shape) if y is None else y
            for k, y in enumerate(self._copied(outputs) if self._copies else outputs)
        ]

    def warn_of_lost_writes(self) -> None:
        record, adapter = self._call.record, self._call.adapter
        if self._call.device != CPU:  # Comparing would make the host wait for the GPU.
            return
        for k, (copy, x) in enumerate(zip(self.copied_inputs, self._saved()[0], strict=True)):
            if x is not None and writes.contents(adapter, copy) != writes.contents(adapter, x):
                warn(
                    f"{record.name}.backward writes to its input '{record.input(k).name}'. On "
                    f"{adapter.name} arrays that is a copy, so the caller's array does not change."
                )

    def _copied(self, arrays: Sequence[Array | None]) -> list[Array | None]:
        return [None if array is None else self._call.adapter.copy(array) for array in arrays]
