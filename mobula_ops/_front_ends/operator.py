"""The object that a user calls. Every front end wraps its record in one."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _upward
from .._errors import ArgumentTypeError, OperatorError, summary
from .._memory.registry import ADAPTERS
from .._operators import lists
from .._operators.arguments import PLAIN_NUMBERS, plain_keywords, split
from .._operators.call import as_result
from .._operators.frameworks import adapter_for
from .._operators.lost_gradients import refuse_tracked
from .._operators.record import NO_PARAMETERS, Parameters, Record
from .._operators.seeds import with_seed
from ..glue import graphs, import_mxnet
from ..glue.numpy_adapter import NumpyAdapter


class Operator(_upward.Stored):
    """Call it with any framework's arrays, or name the framework: `Op[np.ndarray]`."""

    def __init__(self, record: Record, authored: type, signature: inspect.Signature) -> None:
        # The operator has the name, the documentation and the attributes of the authored class.
        self._record, self._key, self._authored = record, record.key, authored
        self._plain_keywords = plain_keywords(record)
        self.__name__ = record.name
        self.__qualname__ = authored.__qualname__
        self.__module__ = authored.__module__
        self.__signature__ = signature
        description = inspect.cleandoc(authored.__doc__ or "")
        self.__doc__ = f"{record.name}{signature}\n\n{description}".strip()
        graphs.announce(record)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if tracer := graphs.active_tracer():
            return tracer.apply(self._key, self._apply, None, args, kwargs)
        # The commonest call has arrays and then numbers by name, so needs no sorting out.
        names, parameters = self._plain_keywords.get(len(args)), NO_PARAMETERS
        if kwargs and names is not None:
            parameters = Parameters((), kwargs)
            are_numbers = PLAIN_NUMBERS.issuperset(map(type, kwargs.values()))
            names = names if are_numbers and names.issuperset(kwargs) else None
        if names is not None:
            adapter: Any = ADAPTERS.get(type(args[0]))
            outputs = adapter and adapter.apply_if_plain(self._record, args, parameters)
            if outputs is not None:
                return as_result(outputs)
        return self._apply(None, *args, **kwargs)

    def __getitem__(self, array_type: type) -> Callable[..., Any]:
        adapter = adapter_for(array_type) if isinstance(array_type, type) else None
        if adapter is None:
            raise ArgumentTypeError(
                f"{self.__name__}[...] takes np.ndarray, torch.Tensor, mx.nd.NDArray, "
                f"mx.np.ndarray or mx.sym.Symbol, not {array_type!r}."
            )
        if isinstance(adapter, NumpyAdapter):
            return functools.partial(_upward.NumpyInstance, self, adapter)
        return functools.partial(self._apply, array_type)

    # A pickle of `Op[torch.Tensor]` names this method, so it cannot change.
    def _apply(self, array_type: type | None, /, *args: Any, **kwargs: Any) -> Any:
        if tracer := graphs.active_tracer():
            return tracer.apply(self._key, self._apply, array_type, args, kwargs)
        inputs, parameters = split(self._record, args, kwargs)
        if lists.are_given(self._record, inputs):
            return as_result(self._apply_to_each(array_type, inputs, parameters))
        array_type = array_type or self._array_type(inputs, parameters)
        adapter: Any = adapter_for(array_type)
        if (result := adapter.intercept(self, args, kwargs)) is not NotImplemented:
            return result
        if self._record.takes_seed:
            inputs, parameters = with_seed(self._record, adapter, inputs, parameters)
        refuse_tracked(self._record, adapter, parameters)
        outputs = adapter.apply(self._record, inputs, parameters)
        return as_result(adapter.as_type(outputs, array_type))

    def _apply_to_each(
        self, array_type: type | None, inputs: Sequence[Any], parameters: Parameters
    ) -> Sequence[Any]:
        record = self._record
        items = lists.items_of(record, inputs)
        array_type = array_type or (self._array_type(items[0], parameters) if items else np.ndarray)
        adapter: Any = adapter_for(array_type)
        seeded, parameters = lists.with_seeds(record, adapter, items, parameters)
        refuse_tracked(record, adapter, parameters)
        outputs = lists.apply(record, adapter, seeded, parameters)
        return [adapter.as_type(column, array_type) for column in outputs]

    def as_module(self, /, **arguments: Any) -> Any:
        """A torch.nn.Module that calls this operator with these parameters or inputs."""
        from ..glue.torch.module import OperatorModule

        _check_eval_parameters(self)
        return OperatorModule(self, arguments)

    def onnx_translation(self, function: Callable[..., Any] | None = None, /) -> dict[Any, Any]:
        """The `custom_translation_table` with which torch.onnx.export writes this operator.

        The function gets the inputs as ONNX values, and the parameters by name. Without one, the
        node is that which the library from `mobula export` serves.
        """
        from ..glue.torch import onnx

        return onnx.translation_table(self._record, function)

    def as_block(self, /, **arguments: Any) -> Any:
        """A Gluon HybridBlock that calls this operator with these parameters or inputs."""
        import_mxnet()
        from ..glue.mxnet.block import OperatorBlock

        _check_eval_parameters(self)
        return OperatorBlock(self, self._record.input_names, arguments)

    def _array_type(self, inputs: Sequence[Any], parameters: Parameters) -> type:
        """The class of the first array. NumPy's gives way to a framework that can mix with it."""
        found = None
        for value in inputs or (*parameters.args, *parameters.kwargs.values()):
            adapter = adapter_for(type(value))
            if adapter and (found is None or adapter.takes_numpy):
                found = type(value)
                if not isinstance(value, np.ndarray):
                    break
        if found:
            return found
        for k, value in enumerate(inputs):
            if value is not None:
                raise ArgumentTypeError(
                    f"{self.__name__}(): input '{self._record.input(k).name}' must be an array, "
                    f"not {summary(value)}."
                )
        raise ArgumentTypeError(
            f"{self.__name__}() has no array to tell the framework by. Name it, as in "
            f"{self.__name__}[torch.Tensor](...)."
        )

    def __getattr__(self, name: str) -> Any:
        """Gives the class's own constants and functions, since its name now stands for this."""
        if name.startswith("__") or name == "_authored":
            raise AttributeError(name)
        cls = self._authored
        fixed = vars(cls).get("_mobula_fixed", {})
        # These are MobulaOP's names. They give way to the class's own.
        ours = {"name": self.__name__, "op": cls.__base__ if fixed else cls, "attrs": {**fixed}}
        return getattr(cls, name, ours[name]) if name in ours else getattr(cls, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self._authored)})

    def __mro_entries__(self, bases: object) -> tuple[type]:
        """Lets another operator's class derive from this one."""
        return (self._authored,)

    def __repr__(self) -> str:
        return f"<operator {self.__name__}>"


def _check_eval_parameters(operator: Operator) -> None:
    """A mistake would otherwise show only after the model has been trained."""
    declared, known = getattr(operator, "eval_parameters", {}), operator.__signature__.parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in known.values())
    if not (isinstance(declared, Mapping) and (takes_any or declared.keys() <= known.keys())):
        raise OperatorError(
            f"{operator.__name__}.eval_parameters must be a dict of some of its parameters, which "
            f"are among {[*known]}, not {declared!r}."
        )


def record_of(operator: object, function: str, noun: str = "a registered operator") -> Record:
    """The record of the operator that a user has passed to the named function."""
    if not isinstance(operator, Operator):
        raise ArgumentTypeError(f"{function}() takes {noun}, not {summary(operator)}.")
    return operator._record
