"""A recipe is an operator and its parameters as JSON text, which is how a graph holds them.

Exported graphs store this text, so every version of it must go on being read. Reading it runs no
code except that of the operator which it names, and which the program has loaded itself.
"""

from __future__ import annotations

import base64
import functools
import itertools
import json
import math
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .. import _upward
from .._dtypes import DTYPES, from_numpy, numpy_storage
from .._errors import ArgumentTypeError, OperatorError, summary
from .._forms import fits
from .arguments import named_parameters
from .record import RECORDS, Parameters, Record

FORMAT_VERSION = 1
_FORMS = {"operator": str, "generation": int, "process": str | None, "args": list, "kwargs": dict}

# A value that is not plain JSON is stored as {tag: payload}. These handle a framework's own values.
Encoder = Callable[[Any], dict[str, Any] | None]
Decoder = Callable[[str, Any], Any]

_PROCESS = uuid.uuid4().hex[:12]
# A graph holds only text, so an operator that has been put in one is kept for good.
_in_graphs: set[Record] = set()


def write_recipe(
    record: Record, parameters: Parameters, encoder: Encoder, *, may_travel: bool, **details: Any
) -> str:
    """`may_travel` says whether the graph can reach another process.

    If it cannot, the text is the same in every run, so that a compiler's cache recognises it.
    """
    _in_graphs.add(record)

    def encoded(name: str, value: Any) -> Any:
        try:
            return _encode(value, encoder)
        except (_Unstorable, RecursionError) as error:
            what = error if isinstance(error, _Unstorable) else "itself"
            raise ArgumentTypeError(
                f"{record.name}(): parameter '{name}' holds {what}, which a graph cannot "
                "store. Use numbers, strings, None, dtypes, arrays, and tuples, lists or dicts."
            ) from None

    values = [encoded(name, value) for name, value in named_parameters(record, parameters)]
    count = len(parameters.args)
    return json.dumps(
        {
            "format": FORMAT_VERSION,
            "operator": record.name,
            "generation": int(record.key.rpartition("#")[2]),
            "process": _PROCESS if may_travel else None,
            "args": values[:count],
            "kwargs": dict(zip(parameters.kwargs, values[count:], strict=True)),
            **details,
        }
    )


class Recipe:
    """Reads the text that `write_recipe` made."""

    def __init__(self, text: str, **forms: Any) -> None:
        """`forms` has the form of each of the glue's own details, in the notation of _forms.py."""
        self._text, self.details = text, _parsed(text)
        _check(text, self.details, forms)

    @property
    def record(self) -> Record:
        """The very same record in the process that wrote this, and elsewhere that of its name."""
        name = self.details["operator"]
        if self.details["process"] in (None, _PROCESS):
            record = RECORDS.get(f"{name}#{self.details['generation']}")
        else:
            record = _upward.published_record(name)
        if record is None:
            raise OperatorError(
                f"This graph needs the operator {name}. Load it first, with mobula.op.load()."
            )
        for declared, is_present in itertools.zip_longest(record.inputs, self.details["inputs"]):
            if not (is_present or declared.is_optional) if declared else not record.more_inputs:
                raise self.damaged(f"its inputs do not fit those of {name}, {record.input_names}")
        return record

    def parameters(self, decoder: Decoder) -> Parameters:
        args, kwargs = self.details["args"], self.details["kwargs"]
        try:
            return Parameters(
                _decode(args, decoder), {k: _decode(v, decoder) for k, v in kwargs.items()}
            )
        except Exception as error:  # A damaged payload can make a decoder raise anything.
            raise self.damaged(f"a parameter cannot be read ({error!r})") from None

    def damaged(self, reason: str) -> OperatorError:
        return _damaged(self._text, reason)


@functools.lru_cache(maxsize=256)
def _parsed(text: str) -> dict[str, Any]:
    try:
        details: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _damaged(text, str(error)) from None
    _check(text, details, {"format": int})
    if details["format"] > FORMAT_VERSION:
        raise OperatorError(
            f"This graph has format {details['format']}, and this release of mobula_ops reads up "
            f"to {FORMAT_VERSION}. Upgrade it."
        )
    _check(text, details, _FORMS)
    return details


def _check(text: str, details: Any, forms: Mapping[str, Any]) -> None:
    for name, form in forms.items():
        if not (isinstance(details, dict) and name in details and fits(details[name], form)):
            raise _damaged(text, f"its field '{name}' is missing or of the wrong type")


def _damaged(text: str, reason: str) -> OperatorError:
    return OperatorError(f"A graph holds a damaged operator, since {reason}: {text[:200]}")


class _Unstorable(Exception):
    pass


def encode_array(array: Any) -> list[Any]:
    dtype = from_numpy(array.dtype)
    if dtype is None:
        raise _Unstorable(f"values of dtype {array.dtype}")
    return [dtype.name, list(array.shape), base64.b64encode(array.tobytes()).decode()]


def decode_array(payload: list[Any]) -> Any:
    dtype, shape, data = payload
    values = np.frombuffer(base64.b64decode(data), numpy_storage(DTYPES[dtype]))
    return values.reshape(shape).copy()


def _encode(value: Any, encoder: Encoder) -> Any:
    # Types must match exactly. A subclass, such as an enum, would come back as something else.
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return value if math.isfinite(value) else {"float": repr(value)}
    if kind is complex:
        return {"complex": _encode([value.real, value.imag], encoder)}
    if kind is list:
        return [_encode(item, encoder) for item in value]
    if kind is tuple:
        return {"tuple": _encode(list(value), encoder)}
    if kind is dict:
        return {"dict": _encode([list(pair) for pair in value.items()], encoder)}
    if kind is np.ndarray or isinstance(value, np.generic):
        return {"array" if kind is np.ndarray else "scalar": encode_array(value)}
    if isinstance(value, np.dtype) and (dtype := from_numpy(value)):
        return {"dtype": dtype.name}
    if kind is type and issubclass(value, np.generic) and value.__name__.rstrip("_") in DTYPES:
        return {"scalar type": value.__name__.rstrip("_")}
    if (encoded := encoder(value)) is None:
        raise _Unstorable(summary(value))
    return {tag: _encode(payload, encoder) for tag, payload in encoded.items()}


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "complex": lambda parts: complex(*parts),
    "tuple": tuple,
    "dict": dict,
    "array": decode_array,
    "scalar": lambda payload: decode_array(payload)[()],
    "dtype": lambda name: DTYPES[name].numpy,
    "scalar type": lambda name: numpy_storage(DTYPES[name]).type,
}


def _decode(value: Any, decoder: Decoder) -> Any:
    if isinstance(value, list):
        return [_decode(item, decoder) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, payload),) = value.items()
    payload = _decode(payload, decoder)
    return _DECODERS[tag](payload) if tag in _DECODERS else decoder(tag, payload)
