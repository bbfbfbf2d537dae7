"""The callable that `register` makes from an author's class."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _stored
from .._errors import ArgumentTypeError
from ..glue import graphs
from ..glue.numpy_adapter import NumpyAdapter
from ..glue.protocol import Adapter
from ..glue.registry import ADAPTERS, adapter_for_type, summary
from .call import as_result
from .definition import Definition
from .numpy_gradients import NumpyInstance
from .parameters import Parameters


class Operator:
    """Call it with any framework's arrays, or name the framework: `Op[np.ndarray]`."""

    def __init__(self, cls: type, name: str) -> None:
        self._definition = Definition(cls, name)
        self._key = self._definition.key
        self.__name__ = name
        self.__qualname__ = cls.__qualname__
        self.__module__ = cls.__module__
        self.__signature__ = self._definition.signature()
        self.__doc__ = (
            f"{name}{self.__signature__}\n\n{inspect.cleandoc(cls.__doc__ or '')}".strip()
        )
        graphs.announce(name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if graphs.is_dynamo_reading():
            return graphs.dynamo().apply(self._key, self._apply, None, args, kwargs)
        definition = self._definition
        if len(args) == definition.plain_count and not kwargs:
            adapter = ADAPTERS.get(type(args[0]))
            if adapter and (result := adapter.apply_quickly(definition, args)) is not None:
                return result
        return self._apply(None, *args, **kwargs)

    def __getitem__(self, array_type: type) -> Callable[..., Any]:
        adapter = adapter_for_type(array_type) if isinstance(array_type, type) else None
        if adapter is None:
            raise ArgumentTypeError(
                f"{self.__name__}[...] takes np.ndarray, torch.Tensor, mx.nd.NDArray, "
                f"mx.np.ndarray or mx.sym.Symbol, not {array_type!r}."
            )
        if isinstance(adapter, NumpyAdapter):
            return functools.partial(NumpyInstance, self, adapter)
        return functools.partial(self._apply, array_type)

    def _apply(self, array_type: type | None, /, *args: Any, **kwargs: Any) -> Any:
        if graphs.is_dynamo_reading():
            return graphs.dynamo().apply(self._key, self._apply, array_type, args, kwargs)
        inputs, parameters = self._definition.split(args, kwargs)
        array_type = array_type or self._array_type(inputs, parameters)
        adapter: Adapter = adapter_for_type(array_type)  # type: ignore[assignment]
        outputs = adapter.apply(self._definition, inputs, parameters)
        return as_result([adapter.styled(y, array_type) for y in outputs])

    def as_module(self, /, **arguments: Any) -> Any:
        """A torch.nn.Module that calls this operator with these parameters or inputs."""
        return graphs.torch_module(self, arguments)

    def as_block(self, /, **arguments: Any) -> Any:
        """A Gluon HybridBlock that calls this operator with these parameters or inputs."""
        return graphs.gluon_block(self, self._definition.input_names, arguments)

    def _array_type(self, inputs: Sequence[Any], parameters: Parameters) -> type:
        found = None
        for value in inputs or (*parameters.args, *parameters.kwargs.values()):
            adapter = adapter_for_type(type(value))
            if adapter and (found is None or adapter.takes_numpy):
                found = type(value)
                if not isinstance(value, np.ndarray):
                    break
        if found:
            return found
        for index, value in enumerate(inputs):
            if value is not None:
                raise ArgumentTypeError(
                    f"{self.__name__}(): input '{self._definition.input_name(index)}' must be an "
                    f"array, not {summary(value)}."
                )
        raise ArgumentTypeError(
            f"{self.__name__}() has no array to tell the framework by. Name it, as in "
            f"{self.__name__}[torch.Tensor](...)."
        )

    def __getattr__(self, name: str) -> Any:
        """The class's own constants and functions, since its name now stands for this object."""
        if name.startswith("__") or name == "_definition":
            raise AttributeError(name)
        return getattr(self._definition.authored, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self._definition.authored)})

    def __mro_entries__(self, bases: object) -> tuple[type]:
        """Lets another operator's class derive from this one."""
        return (self._definition.authored,)

    def __repr__(self) -> str:
        return f"<operator {self.__name__}>"

    def __deepcopy__(self, memo: object) -> Operator:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _stored.operator_recipe(self)
