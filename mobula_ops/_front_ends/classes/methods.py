"""The rules `start`, `forward` and `backward`, which call the methods of an author's class."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any

from ..._errors import ArgumentTypeError, OperatorError, warn
from ..._memory.protocol import Array, Shape
from ..._operators.record import Arrays, Context, Flags, Saved
from .buffers import Buffers
from .kept import Kept
from .members import Members
from .signatures import has_init, method_signature, mismatch

_NOTHING: Mapping[str, Any] = MappingProxyType({})


class Methods:
    """Each call gets a new instance of the class, which is that call's state."""

    def __init__(self, cls: type, name: str) -> None:
        self._authored, self._name = cls, name
        # Members comes last among the bases, so that the author's names win over ours.
        attributes = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
        attributes["_mobula_name"] = name
        self._class: Any = type(cls)(cls.__name__, (cls, Members), attributes)
        self._has_init = has_init(cls)
        self._defaults = [
            None if p.default is p.empty else p.default
            for p in method_signature(cls, "forward").parameters.values()
        ]
        self.has_backward = callable(getattr(cls, "backward", None))
        # Some forward-only operators declare `backward(self)`.
        self.takes_gradients = self.has_backward and bool(
            method_signature(cls, "backward").parameters
        )

    def start(self, call: Context) -> Any:
        instance = self._class.__new__(self._class)
        instance._mobula_adapter = call.adapter
        instance._mobula_lists = instance._mobula_before_forward = _NOTHING
        args, kwargs = call.parameters
        if self._has_init:
            try:
                instance.__init__(*args, **kwargs)
            except TypeError:
                if reason := mismatch(self._authored, "__init__", args, kwargs):
                    raise ArgumentTypeError(
                        f"{self._name}(): {reason}. Its inputs are {call.record.input_names}, and "
                        f"its parameters are {method_signature(self._authored, '__init__')}."
                    ) from None
                raise
        elif args or kwargs:
            surplus = [f"'{name}'" for name in kwargs]
            if args:
                surplus.append(f"{len(args)} more by position")
            raise ArgumentTypeError(
                f"{self._name}() takes the inputs {call.record.input_names} and no parameters, "
                f"but was given {', '.join(surplus)}."
            )
        return instance

    def forward(self, call: Context, inputs: Arrays) -> list[Array]:
        instance, declared = call.state, call.outputs
        count = len(declared)
        buffers = Buffers(call.adapter, declared, call.record.output_label)
        if instance.__dict__:
            instance._mobula_before_forward = instance.__dict__.copy()
        instance._mobula_lists = {
            "X": [*inputs],
            "Y": buffers,
            "req": partial(_all_written, call),
            "device": call.device,
        }
        arguments = inputs if all(call.inputs) else self._with_defaults(call, inputs)
        try:
            returned = buffers.offer(instance.forward(*arguments))
        finally:
            instance._mobula_lists = _NOTHING
        if returned > count:
            raise OperatorError(
                f"{self._name}.forward returned {returned} values, but infer_shape declares "
                f"{count}."
            )
        if count == 1 and (y := buffers.result(0)) is not None:
            return [y]
        outputs = []
        for k in range(count):
            y = buffers.result(k)
            outputs.append(self._untouched(declared[k].shape, buffers, k) if y is None else y)
        return outputs

    def _untouched(self, shape: Shape, buffers: Buffers, k: int) -> Array:
        """Forward may leave an output alone only if it is empty."""
        if 0 in shape and None not in shape:
            return buffers[k]
        raise OperatorError(
            f"{self._name}.forward neither wrote to self.Y[{k}] nor returned that output."
        )

    def _with_defaults(self, call: Context, inputs: Arrays) -> list[Any]:
        """Puts forward's own default in place of each absent input that has a name."""
        named = len(call.record.inputs)
        return [self._defaults[k] if x is None and k < named else x for k, x in enumerate(inputs)]

    def backward(
        self, call: Context, dy: Arrays, wanted: Flags, saved: Callable[[], Saved]
    ) -> list[Array]:
        instance, record = call.state, call.record
        buffers = Buffers(call.adapter, call.inputs, record.gradient_label)
        kept = Kept(call, saved)
        instance._mobula_lists = {
            "X": kept.inputs,
            "Y": kept.outputs,
            "dX": buffers,
            "dY": dy,
            "req": lambda: ["write" if is_wanted else "null" for is_wanted in wanted],
            "device": call.device,
        }
        arguments = dy if self.takes_gradients else ()
        try:
            returned = buffers.offer(instance.backward(*arguments))
        except TypeError:
            if reason := mismatch(self._authored, "backward", arguments, {}):
                raise OperatorError(
                    f"{self._name}.backward must take {len(dy)} gradients, one for each output: "
                    f"{reason}."
                ) from None
            raise
        finally:
            instance._mobula_lists = _NOTHING
        if kept.copied_inputs:
            kept.warn_of_lost_writes()
        if returned > len(record.inputs) and not record.more_inputs:
            warn(
                f"{self._name}.backward returned {returned} gradients, more than forward has "
                "inputs."
            )
        results = [buffers.result(k) if is_wanted else None for k, is_wanted in enumerate(wanted)]
        if not self.takes_gradients and any(wanted) and all(dx is None for dx in results):
            raise OperatorError(f"{self._name} is forward-only: its backward gives no gradient.")
        return results


def _all_written(call: Context) -> list[str]:
    return ["write"] * max(len(call.inputs), len(call.outputs))
