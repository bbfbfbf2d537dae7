"""The callable that stands for one C++ function."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .. import _stored
from .._build.library import Library, ffi
from .._build.toolchain import Settings, current_settings
from .._dtypes import BOOL
from .._errors import ArgumentTypeError, ArgumentValueError, KernelError
from .._source.signature import Form, Signature
from ..glue import graphs
from .arguments import Arguments, slot_layout, wire_code
from .binding import Choices, bind, read_choice
from .deduction import Kind, Resolved, resolve
from .unit import Unit


class _Specialisation(NamedTuple):
    resolved: Resolved
    layout: struct.Struct
    library: Library
    entry: int


class Kernel:
    """A MOBULA_KERNEL or MOBULA_FUNC. Each combination of dtypes is compiled on first use."""

    def __init__(self, unit: Unit, signature: Signature) -> None:
        self.__name__ = signature.name
        self.__doc__ = f"{signature}\n\nDefined at {signature.place}."
        self._unit = unit
        self._signature = signature
        self._specialisations: dict[object, _Specialisation] = {}
        self._unknown_keywords: set[str] = set()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if graphs.is_dynamo_reading():
            return graphs.dynamo().untraced(self, args, kwargs)
        signature = self._signature
        values: Sequence[Any] = args
        choices: Choices = ()
        if kwargs or len(args) != len(signature.parameters):
            values, choices = bind(signature, args, kwargs, self._unknown_keywords)
        arguments = Arguments(signature, values)
        settings = current_settings()
        key = (*arguments.kinds, choices, arguments.device.kind, settings)
        found = self._specialisations.get(key)
        if found is None:
            found = self._specialisations[key] = self._specialise(
                arguments.kinds, choices, settings
            )

        slots = found.layout.pack(*arguments.slots(found.resolved))
        result = ffi().NULL if signature.result.form is Form.VOID else ffi().new("char[8]")
        try:
            failure = found.library.call(found.entry, slots, result)
            text: Any = ffi().string(failure) if failure else None
        finally:
            arguments.give_back()
        if text is not None:
            reason = self._unit.source.relabel(text.decode(errors="replace"))
            raise KernelError(f"{signature.name}(): {reason}")
        if not result:
            return None
        dtype = found.resolved.result
        (value,) = struct.unpack(wire_code(dtype), ffi().buffer(result))
        return ctypes.c_void_p(value) if dtype is None else bool(value) if dtype is BOOL else value

    def build(self, device: str, template_types: Sequence[Any] | Mapping[str, Any] = ()) -> None:
        """Compiles ahead of a call: `build("cpu", ["float"])` or `build("cpu", {"T": "int"})`."""
        signature = self._signature
        if device != "cpu":
            raise ArgumentValueError(
                f"{signature.name}.build(): the device must be 'cpu', not {device!r}."
            )
        templates = {template.name: template for template in signature.templates}
        given = template_types or ()
        if isinstance(given, list | tuple) and len(given) <= len(templates):
            given = dict(zip(templates, given, strict=False))
        if not isinstance(given, Mapping) or not given.keys() <= templates.keys():
            raise ArgumentTypeError(
                f"{signature.name}.build() takes a list or a dict for the template parameters "
                f"{list(templates)}, not {template_types!r}."
            )
        choices = tuple((k, read_choice(signature, templates[k], v)) for k, v in given.items())
        self._specialise([None] * len(signature.parameters), choices, current_settings())

    def _specialise(
        self, kinds: Sequence[Kind], choices: Choices, settings: Settings
    ) -> _Specialisation:
        resolved = resolve(self._signature, kinds, choices)
        library, entry = self._unit.function(self._signature, resolved.values, settings)
        return _Specialisation(resolved, slot_layout(self._signature, resolved), library, entry)

    def __repr__(self) -> str:
        return f"<kernel {self._signature} at {self._signature.place}>"

    def __deepcopy__(self, memo: object) -> Kernel:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _stored.kernel_recipe(self._unit.source, self.__name__)
