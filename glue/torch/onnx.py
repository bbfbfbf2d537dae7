"""`Op.onnx_translation`, which tells torch.onnx.export how to write an operator in ONNX."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import Any

from mobula_ops._errors import OperatorError
from mobula_ops._operators.arguments import named_parameters
from mobula_ops._operators.record import Record
from mobula_ops.glue.torch import schemas

_translated: weakref.WeakSet[Record] = weakref.WeakSet()


def translation_table(record: Record, function: Callable[..., Any]) -> dict[Any, Any]:
    _translated.add(record)
    return {
        schemas.overload(schema): _translator(record, schema, function)
        for schema in schemas.schemas_of(record)
    }


def refuse_untranslated(record: Record) -> None:
    """torch's own error would name an overload, and not say what to do."""
    exporter = sys.modules.get("torch.onnx")
    if exporter and exporter.is_in_onnx_export() and record not in _translated:
        raise OperatorError(
            f"ONNX has no operator {record.name}. Write a function that builds it from ONNX's, and "
            f"pass `custom_translation_table={record.name}.onnx_translation(function)`."
        )


def _translator(record: Record, schema: schemas.Schema, function: Callable[..., Any]) -> Any:
    def translate(*args: Any, **numbers: Any) -> Any:
        return schema.receive(call_function, *args, **numbers)

    def call_function(node: Any, values: Any) -> list[Any]:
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

    return translate
