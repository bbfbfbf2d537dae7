"""Reads and checks what an author declares, as a class's attributes or `from_kernel`'s keywords."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._errors import OperatorError
from .._operators import batching
from .._operators.record import Input, Record

DECLARATIONS = (
    "autocast",
    "batched_inputs",
    "eval_parameters",
    "hidden_outputs",
    "mutates",
    "num_outputs",
    "overwrites",
    "saves",
    "saves_outputs",
    "takes_16_bit",
    "unchecked_gradients",
    "waits_for_gpu",
)


class Declarations(NamedTuple):
    # The operator's name.
    name: str
    values: Mapping[str, Any]

    def applied_to(self, record: Record) -> Record:
        """The record, with the declarations that mean the same for every kind of operator."""
        names = [x.name for x in (*record.inputs, record.more_inputs) if x]
        saved = self._chosen("saves", names, default=True)
        narrow, written, with_rows, unchecked = (
            self._chosen(member, names, default=False)
            for member in ("takes_16_bit", "mutates", "batched_inputs", "unchecked_gradients")
        )

        def declared(x: Input) -> Input:
            return x._replace(
                is_saved=x.name in saved,
                takes_16_bit=x.name in narrow,
                is_written=x.name in written,
                has_rows=x.name in with_rows,
                is_unchecked=x.name in unchecked,
            )

        return dataclasses.replace(
            record,
            inputs=tuple(map(declared, record.inputs)),
            more_inputs=record.more_inputs and declared(record.more_inputs),
            hidden_outputs=self.number("hidden_outputs"),
            batch=record.batch or (batching.by_rows if with_rows else None),
            count_rows=batching.count_rows if with_rows else None,
            saves_outputs=bool(self.values.get("saves_outputs", True)),
            follows_autocast=self._flag("autocast", True),
            # A graph reads on the host any state that forward leaves for backward.
            may_wait=self._flag("waits_for_gpu", bool(record.state_rules and record.backward)),
        )

    def number(self, member: str) -> int:
        value = self.values.get(member, 0)
        if type(value) is not int or value < 0:
            raise OperatorError(f"{self.name}.{member} must be a count, not {value!r}.")
        return value

    def _flag(self, member: str, default: bool) -> bool:
        value = self.values.get(member, default)
        if type(value) is not bool:
            raise OperatorError(f"{self.name}.{member} must be True or False, not {value!r}.")
        return value

    def _chosen(self, member: str, names: list[str], default: bool) -> Sequence[str]:
        """Reads a declaration such as `saves`: some inputs, True for all, or False for none."""
        value = self.values.get(member)
        if value is None or isinstance(value, bool):
            return names if (default if value is None else value) else ()
        listed = [value] if isinstance(value, str) else value
        if not isinstance(listed, list | tuple | set) or any(n not in names for n in listed):
            raise OperatorError(
                f"{self.name}.{member} must list inputs of forward, which are {names}, not "
                f"{value!r}."
            )
        return [*listed]
