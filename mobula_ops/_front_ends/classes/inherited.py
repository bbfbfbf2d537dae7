"""The class that an author gets by deriving from a formula or from a kernel's operator."""

from __future__ import annotations

import abc
import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from ..._dtypes import as_dtype
from ..._errors import OperatorError
from ..._memory.protocol import Array, Shape
from ..._operators.call import Call, as_result
from ..._operators.nested import padded
from ..._operators.record import Parameters, Record, Saved
from ..._operators.seeds import all_items
from ..declarations import Declarations
from ..operator import Operator


class Declared(abc.ABC):
    """What makes the record of an operator that has no author's class."""

    name: str
    doc: str
    declarations: Mapping[str, Any]
    # The operator's signature, as `help` shows it.
    signature: inspect.Signature
    # The arguments that an inherited method takes, by the method's name.
    methods: Mapping[str, inspect.Signature]
    # Further bases for its class.
    bases: tuple[type, ...] = ()

    @abc.abstractmethod
    def build(self, declarations: Declarations) -> Record:
        """The record, under the name and the declarations of this operator or of a subclass."""

    @functools.cached_property
    def record(self) -> Record:
        return self.build(Declarations(self.name, self.declarations))

    def operator(self, module: str, name: str | None = None) -> Operator:
        record = self.record
        if name not in (None, self.name):
            record = self.build(Declarations(str(name), self.declarations))
        return Operator(record, class_over(self, module), self.signature)


def class_over(declared: Declared, module: str) -> type:
    """A class that has the operator's declarations, and whose methods run its record."""
    members = {"__module__": module, "__doc__": declared.doc, "_mobula_declared": declared}
    if declared.record.backward is None:
        members["backward"] = None
    return type(declared.name, (Inherited, *declared.bases), {**members, **declared.declarations})


class Inherited:
    """The methods of each such class. Its own names have a prefix, to keep clear of a user's.

    They serve only a subclass that replaces some of them. See inherited_rules.py.
    """

    _mobula_declared: Declared

    def __init__(self: Any, /, **parameters: Any) -> None:
        record = self._mobula_declared.record
        self._mobula_call = Call(record, self._mobula_adapter, Parameters((), parameters))

    def infer_shape(self, in_shape: Sequence[Shape | None]) -> Any:
        call = inherited_call(self)
        return in_shape, call.record.infer_shapes(call, in_shape)

    def infer_type(self, in_type: Sequence[Any]) -> Any:
        call, given = inherited_call(self), [*map(as_dtype, in_type)]
        found = call.record.infer_dtypes(call, given, call.record.output_count or 0)
        return in_type, [dtype.numpy for dtype in found]

    def forward(self: Any, *given: Array | None) -> Any:
        call = inherited_call(self)
        inputs = all_items(call.record, given, self.seed) if call.record.takes_seed else given
        for k, x in enumerate(call.record.inputs):
            if not x.is_optional and (k >= len(inputs) or inputs[k] is None):
                raise OperatorError(f"{call.record.name}.forward needs its input '{x.name}'.")
        call.prepare(inputs)
        return _delivered(self, call.forward(inputs), "Y")

    def backward(self: Any, *gradients: Array) -> Any:
        call = inherited_call(self)
        described = own = self._mobula_lists["dX"].descriptions
        wanted = [request != "null" for request in self.req]
        if call.record.takes_seed:
            described = all_items(call.record, own, call.adapter.describe(self.seed))
            wanted = [*map(bool, all_items(call.record, wanted, False))]

        def saved() -> Saved:
            inputs = all_items(call.record, self.X, self.seed) if call.record.takes_seed else self.X
            return inputs, padded(self.Y, len(call.outputs))

        call.infer(tuple(described), self.device)
        if any(y.dtype.is_float for y in call.outputs[len(gradients) : call.visible]):
            raise OperatorError(
                f"{call.record.name}.backward takes {call.visible} gradients, one for each output, "
                f"but was given {len(gradients)}."
            )
        dy = padded(gradients, call.visible)
        return _delivered(self, call.backward(dy, wanted, saved)[: len(own)], "dX")


def inherited_call(instance: Any) -> Call:
    """The call of the declared operator, with the parameters that its constructor was given."""
    try:
        return instance._mobula_call  # type: ignore[no-any-return]
    except AttributeError:
        name = type(instance).__name__
        raise OperatorError(f"{name}.__init__ must call super().__init__().") from None


def _delivered(instance: Any, results: list[Array | None], name: str) -> Any:
    """Returns the results, and stores them too, since the caller may look in either place."""
    buffers = instance._mobula_lists.get(name)
    for k, description in enumerate(getattr(buffers, "descriptions", ())[: len(results)]):
        if results[k] is not None and instance._mobula_adapter.describe(results[k]) == description:
            buffers[k] = results[k]
    return as_result(results)
