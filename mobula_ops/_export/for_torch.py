"""The schemas of an export's operators. templates/export/for_torch.h reads their arguments."""

from __future__ import annotations

from .._operators.record import Record
from ..glue.torch.schema_text import SchemaText, identifier
from .passes import BACKWARD, Pass

# The package calls the operator with this suffix if no gradient is recorded. It is the same, but
# does not pass through autograd in Python.
NO_GRAD = "_no_grad"


def name_in_torch(name: str) -> str:
    """Inductor renames `self` to `input`, and then cannot pass it."""
    return identifier(name) + "_" * (name == "self")


def own_schemas(exported: Pass) -> list[str]:
    listed, taken = [], {x.name for x in exported.arguments}
    for k, x in enumerate(exported.arguments):
        listed.append(
            f"Tensor{f'(a{k}!)' * x.is_written}{'?' * x.is_optional} {name_in_torch(x.name)}"
        )
    for name, is_optional, is_real in exported.parameters:
        # A formula has an array and a number of each name.
        shown = f"mobula_{name}" if name in taken else name_in_torch(name)
        listed.append(f"{'float' if is_real else 'SymInt'}{'?' * is_optional} {shown}")
    listed += ["int mobula_wanted"] * exported.is_backward
    text = f"({', '.join(listed)}) -> ({', '.join(['Tensor'] * len(exported.results))})"
    name = name_in_torch(exported.name.removesuffix(BACKWARD * exported.is_backward))
    return [name + x + text for x in ((BACKWARD,) if exported.is_backward else ("", NO_GRAD))]


def graph_schema(record: Record) -> str:
    """That of the overload which the toolkit puts in a graph."""
    schema = SchemaText.of(record, record.output_count)
    return schema.overload_name + schema.text
