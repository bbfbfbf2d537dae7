"""`Op.onnx_translation`, which tells torch.onnx.export how to write an operator in ONNX."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from mobula_ops._errors import OperatorError
from mobula_ops._operators import exported, in_place
from mobula_ops._operators.arguments import named_parameters
from mobula_ops._operators.call import Call
from mobula_ops._operators.record import Record
from mobula_ops.glue.torch import schemas
from mobula_ops.glue.torch.node import Node
from mobula_ops.glue.torch.symbolic import RECORDING

_translated: weakref.WeakSet[Record] = weakref.WeakSet()


def translation_table(record: Record, function: Callable[..., Any] | None) -> dict[Any, Any]:
    if not (function or record.for_export):
        raise exported.refusal(record.name)
    _translated.add(record)
    _translated.add(record := without_writes(record))
    write = functools.partial(_by_function, function) if function else _for_export
    return {
        schemas.overload(schema): _translator(schema, functools.partial(write, record))
        for schema in schemas.schemas_of(record)
    }


def without_writes(record: Record) -> Record:
    """The exporter cannot translate a write in place. So it gets new values, and then a copy."""
    return in_place.on_copies(record, "ONNX") if record.aliases else record


def is_exporting() -> bool:
    exporter = sys.modules.get("torch.onnx")
    return bool(exporter and exporter.is_in_onnx_export())


def refuse_untranslated(record: Record) -> None:
    """torch's own error would name an overload, and not say what to do."""
    if is_exporting() and record not in _translated:
        other = " To serve it by `mobula export`, leave out the function."
        raise OperatorError(
            f"ONNX has no operator {record.name}. Write a function that builds it from ONNX's, and "
            f"pass `custom_translation_table={record.name}.onnx_translation(function)`."
            + other
            * bool(record.for_export)
        )


def _translator(schema: schemas.Schema, write: Callable[[Node, Any], list[Any]]) -> Any:
    def translate(*args: Any, **numbers: Any) -> Any:
        return schema.receive(write, *args, **numbers)

    return translate


def _by_function(
    function: Callable[..., Any], record: Record, node: Node, values: Any
) -> list[Any]:
    parameters = dict(named_parameters(record, node.parameters(values)))
    # A number that was given for an input has become a parameter.
    inputs = [
        parameters.pop(record.input(k).name, None) if x is None else x
        for k, x in enumerate(node.spread(values))
    ]
    results = function(*inputs, **parameters)
    results = [*results] if isinstance(results, list | tuple) else [results]
    if len(results) != node.visible:
        raise OperatorError(
            f"{record.name} has {node.visible} outputs, but its translation has {len(results)}."
        )
    # Nothing in an exported model reads a hidden output.
    return results + results[:1] * record.hidden_outputs


class SymInt(NamedTuple):
    """Holds an ONNX value. A parameter whose type has this name is passed on unread."""

    value: Any


def _for_export(record: Any, node: Node, values: Any) -> list[Any]:
    """Adds the node that templates/export/for_onnx.h serves."""
    import onnx
    import onnxscript

    held = Node([x if type(x) is int else SymInt(x) for x in node.integers], node.text)
    call = record.for_export(Call(record, RECORDING, held.parameters([*map(SymInt, values)])))
    operands = [*values[: sum(node.present)], *(x.value for x in call.variables.values())]
    parameter, text = onnx.defs.OpSchema.FormalParameter, onnx.defs.OpSchema.AttrType.STRING
    schema = onnx.defs.OpSchema(
        call.name,
        call.graph_name,
        1,
        inputs=[parameter(f"input{k}", "T") for k in range(len(operands))],
        outputs=[parameter(f"output{k}", "T") for k in range(len(call.outputs))],
        # The exporter needs a constraint, but takes each value's dtype from the graph.
        type_constraints=[("T", ["tensor(float)"], "")],
        attributes=[onnx.defs.OpSchema.Attribute("call", text, "")],
    )
    operator = onnxscript.values.Op(onnxscript.values.Opset(call.graph_name, 1), call.name, schema)
    results = operator(*operands, call=call.text(call.present(node.present), call.outputs))
    return [*results] if isinstance(results, list | tuple) else [results]
