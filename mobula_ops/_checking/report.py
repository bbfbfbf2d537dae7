"""The table that mobula.testing.check returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple


class Row(NamedTuple):
    name: str
    outcome: Literal["passed", "skipped", "failed"]
    note: str


@dataclass(frozen=True)
class Report:
    operator: str
    rows: tuple[Row, ...]

    def __getitem__(self, name: str) -> Row:
        return {row.name: row for row in self.rows}[name]

    def __repr__(self) -> str:
        width = max(len(row.name) for row in self.rows)
        lines = (
            f"  {name:{width}}  {outcome:7}  {note}".rstrip() for name, outcome, note in self.rows
        )
        return "\n".join([self.operator, *lines])

    def failures(self) -> str:
        failed = [f"\n  {row.name}: {row.note}" for row in self.rows if row.outcome == "failed"]
        return f"{self.operator} fails its check.{''.join(failed)}" if failed else ""
