"""A kernel with a signature becomes a class, so that users can derive from it.

The class's methods serve only a derived class that replaces some of them. Where it replaces none,
the record is given the rules themselves.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from ..._dtypes import as_dtype
from ..._errors import OperatorError
from ..._kernels.introspection import Text
from ..._memory.protocol import Array, Shape
from ..._operators.call import Call, as_result
from ..._operators.record import Parameters, Record, Saved
from ..classes.base import OperatorBase
from ..classes.declarations import own_record
from . import higher
from .backward import Backward
from .definition import KernelDefinition, read_definition
from .derived import Derived
from .forward import Forward
from .interface import Interface, python_name
from .parameters import Values, read_values

_P = inspect.Parameter
_FORWARD_METHODS = ("forward", "infer_shape", "infer_type")
_FORWARD_RULES = (
    "forward",
    "infer",
    "infer_shapes",
    "infer_dtypes",
    "propose_shapes",
    "propose_dtypes",
)


def kernel_class(definition: KernelDefinition, module: str) -> type:
    forward, backward = read_definition(definition)
    interface = forward.interface

    def __init__(self: Any, /, **parameters: Any) -> None:
        self._mobula_parameters = parameters
        self._mobula_values = read_values(interface, self._mobula_adapter, parameters)

    def run_forward(self: Any, *inputs: Array | None) -> Any:
        return self._mobula_run_forward(inputs)

    inputs, parameters = _python_parameters(interface)
    for method, declared in ((__init__, parameters), (run_forward, inputs)):
        method.__signature__ = inspect.Signature(  # type: ignore[union-attr]
            [_P("mobula_self", _P.POSITIONAL_ONLY), *declared]
        )
    written = [interface.inputs[k].name for k in interface.aliases.values()]
    members = {
        "__module__": module,
        "__doc__": f"{' '.join(definition.signature.split())}\n\n{definition.kernel.__doc__}",
        "__init__": __init__,
        "forward": run_forward,
        "_mobula_definition": definition,
        "_mobula_forward": forward,
        "_mobula_backward": backward,
        "mutates": tuple(map(python_name, written)),
        "num_outputs": len(interface.outputs),
    }
    if interface.seeds:
        members["random"] = True
    if not interface.aliases:
        members["backward"] = KernelOperator._mobula_run_backward
        members["_mobula_derived"] = None if backward else Derived(forward)
    return type(definition.name, (KernelOperator,), members | dict(definition.declarations))


class KernelOperator(OperatorBase):
    """The base of each such class. Its own names have a prefix, to keep clear of a user's."""

    _mobula_forward: Forward
    _mobula_backward: Backward | None
    _mobula_derived: Derived | None = None
    _mobula_parameters: Mapping[str, Any]

    @functools.cached_property
    def _mobula_values(self) -> Values:
        raise OperatorError(f"{type(self).__name__}.__init__ must call super().__init__().")

    @classmethod
    def _mobula_complete(
        cls: Any, record: Record, signature: inspect.Signature
    ) -> tuple[Record, inspect.Signature]:
        """Adds what is known of the kernels to the record that was read from the class."""
        root, forward, backward = _root_class(cls), cls._mobula_forward, cls._mobula_backward
        interface = forward.interface
        written = interface.aliases.values()

        def is_inherited(*methods: str) -> bool:
            return all(getattr(cls, name, None) is getattr(root, name, None) for name in methods)

        if interface.seeds and not record.takes_seed:
            raise OperatorError(
                f"{record.name} must stay `random`, since its kernel takes a Random."
            )
        if not is_inherited("forward") or record.takes_seed != bool(interface.seeds):
            return record, signature
        inputs = [
            x._replace(is_optional=array.name in interface.optional, is_written=k in written)
            for k, (x, array) in enumerate(zip(record.inputs, interface.inputs, strict=True))
        ]
        changes: dict[str, Any] = {"aliases": interface.aliases}
        if record.count_rows:
            changes["count_rows"] = forward.count_rows
        if backward and is_inherited("backward"):
            inputs = [
                x._replace(has_gradient=array.name in backward.differentiates)
                for x, array in zip(inputs, interface.inputs, strict=True)
            ]
        if is_inherited(*_FORWARD_METHODS):
            changes |= {name: getattr(forward, name) for name in _FORWARD_RULES}
        if is_inherited(*_FORWARD_METHODS, "backward"):
            changes |= {"state_rules": None, "may_write_inputs": False, "may_be_random": False}
            changes |= {"output_count": len(interface.outputs), "only_calls_kernels": True}
            changes["is_repeatable"] = is_inherited("__init__")
            if backward:
                changes["backward"] = backward.backward
                changes["saves_outputs"] = backward.reads_outputs(record.hidden_outputs)
                inputs = [
                    x._replace(is_saved=array.name in backward.reads)
                    for x, array in zip(inputs, interface.inputs, strict=True)
                ]
            elif cls._mobula_derived:
                changes |= higher.rules_for(cls._mobula_derived)
                inputs = [x._replace(is_saved=True) for x in inputs]
        return dataclasses.replace(record, inputs=tuple(inputs), **changes), signature

    def infer_shape(self, in_shape: Sequence[Shape | None]) -> Any:
        return in_shape, self._mobula_forward.infer_shapes(self._mobula_call(), in_shape)

    def infer_type(self, in_type: Sequence[Any]) -> Any:
        given = [*map(as_dtype, in_type)]
        found = self._mobula_forward.infer_dtypes(self._mobula_call(), given, self.num_outputs)
        return in_type, [dtype.numpy for dtype in found]

    def _mobula_run_forward(self, inputs: Sequence[Array | None]) -> Any:
        call = self._mobula_call()
        required = call.record.inputs
        if call.record.takes_seed:
            inputs = self._mobula_with_last(inputs, self.seed)
        for k, x in enumerate(required):
            if not x.is_optional and (k >= len(inputs) or inputs[k] is None):
                raise OperatorError(f"{call.record.name}.forward needs its input '{x.name}'.")
        call.prepare(inputs)
        return self._mobula_delivered(call.forward(inputs), "Y")

    def _mobula_run_backward(self, *gradients: Array) -> Any:
        call = self._mobula_call()
        described = own = self._mobula_lists["dX"].descriptions  # type: ignore[attr-defined]
        wanted = [request != "null" for request in self.req]
        if call.record.takes_seed:
            described = self._mobula_with_last(own, call.adapter.describe(self.seed))
            wanted = [*map(bool, self._mobula_with_last(wanted, False))]

        def saved() -> Saved:
            inputs = self._mobula_with_last(self.X, self.seed) if call.record.takes_seed else self.X
            return inputs, self.Y

        call.infer(tuple(described), self.device)
        return self._mobula_delivered(call.backward(gradients, wanted, saved)[: len(own)], "dX")

    def _mobula_with_last(self, values: Sequence[Any], seed: Any) -> list[Any]:
        """Puts what belongs to the seed in its place, which is after all the optional inputs."""
        count = len(self._mobula_forward.interface.shapes.inputs)
        return [*values, *[None] * (count - len(values)), seed]

    def _mobula_delivered(self: Any, results: list[Array | None], name: str) -> Any:
        """Returns the results, and stores them too, since the caller may look in either place."""
        buffers = self._mobula_lists.get(name)
        for k, description in enumerate(getattr(buffers, "descriptions", ())[: len(results)]):
            if results[k] is not None and self._mobula_adapter.describe(results[k]) == description:
                buffers[k] = results[k]
        return as_result(results)

    def _mobula_call(self: Any) -> Call:
        """A call of the operator that this class derives from, with this call's parameters."""
        self._mobula_values  # noqa: B018  It raises if the constructor was not called.
        parameters = Parameters((), self._mobula_parameters)
        return Call(own_record(_root_class(type(self))), self._mobula_adapter, parameters)


def _python_parameters(interface: Interface) -> tuple[list[_P], list[_P]]:
    """The inputs and the parameters, as `inspect` sees them."""
    passed = interface.shapes.inputs
    names = [python_name(x.name) for x in passed]
    required = [k for k, x in enumerate(passed) if x.name not in interface.optional]
    # Python allows no default before an argument that has none.
    last = max(required, default=-1)
    inputs = [
        _P(name, _P.POSITIONAL_OR_KEYWORD, default=None if k > last else _P.empty)
        for k, name in enumerate(names)
    ]
    parameters = []
    for name, keyword in interface.parameters.items():
        default = keyword.default or (None if keyword.type else "<deduced>")
        parameters.append(_P(name, _P.KEYWORD_ONLY, default=Text(default) if default else _P.empty))
    return inputs, parameters


def _root_class(cls: type) -> Any:
    """The class that `kernel_class` made, which is `cls` or one of its bases."""
    return next(base for base in cls.__mro__ if "_mobula_definition" in vars(base))
