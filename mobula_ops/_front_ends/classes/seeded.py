"""A class that declares `random = True`. Its methods see the seed only as `self.seed`."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from ..._dtypes import INT32
from ..._errors import OperatorError
from ..._memory.protocol import Array
from ..._operators.record import Arrays, Context, DTypes, Flags, Record, Saved, Shapes
from ..._operators.seeds import SEED, all_items, own_items


def seeded(record: Record) -> Record:
    """Adds the seed as a last input, and hides it from each of the class's rules."""
    with_seed = with_seed_input(record)
    own = functools.partial(own_items, with_seed)
    with_last = functools.partial(all_items, with_seed)

    def inner(call: Context) -> Context:
        call = copy.copy(call)
        call.record, call.inputs = record, tuple(own(getattr(call, "inputs", ())))
        return call

    def run(call: Context, seed: Callable[[], Array], rule: Any, *args: Any) -> list[Array]:
        call.state._mobula_seed = seed
        try:
            return rule(inner(call), *args)  # type: ignore[no-any-return]
        finally:
            del call.state._mobula_seed

    def forward(call: Context, inputs: Arrays) -> list[Array]:
        return run(call, lambda: inputs[-1], record.forward, own(inputs))

    def backward(call: Context, dy: Arrays, wanted: Flags, saved: Callable[[], Saved]) -> Any:
        count = len(own(call.inputs))

        def own_saved() -> Saved:
            inputs, outputs = saved()
            return inputs[:count], outputs

        found = run(call, lambda: saved()[0][-1], record.backward, dy, wanted[:count], own_saved)
        return with_last(found, None)

    def propose_shapes(call: Context, shapes: Shapes) -> Shapes:
        return with_last(record.propose_shapes(inner(call), shapes[:-1]), (2,))

    def propose_dtypes(call: Context, dtypes: DTypes) -> DTypes:
        return with_last(record.propose_dtypes(inner(call), dtypes[:-1]), INT32)

    return dataclasses.replace(
        with_seed,
        infer=lambda call: record.infer(inner(call)),
        infer_shapes=lambda call, shapes: record.infer_shapes(inner(call), own(shapes)),
        infer_dtypes=lambda call, dtypes, count: record.infer_dtypes(
            inner(call), own(dtypes), count
        ),
        count_outputs=lambda call, flags: record.count_outputs(inner(call), flags[:-1]),
        forward=forward,
        backward=record.backward and backward,
        propose_shapes=propose_shapes,
        propose_dtypes=propose_dtypes,
    )


def with_seed_input(record: Record) -> Record:
    if SEED.name in (*record.input_names, *record.parameter_names):
        reason = "it is given `seed=` already. Rename its own `seed`"
    elif record.count_rows:
        reason = "it cannot have `batched_inputs`, as a row's numbers depend on its position"
    elif record.more_inputs:
        reason = f"forward must name each input, and cannot take *{record.more_inputs.name}"
    else:
        return dataclasses.replace(record, inputs=(*record.inputs, SEED), takes_seed=True)
    raise OperatorError(f"{record.name} is random, so {reason}.")
