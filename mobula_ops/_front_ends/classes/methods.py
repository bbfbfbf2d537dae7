"""The rules `start`, `forward` and `backward`, which call the methods of an author's class."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Collection, Mapping
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

from ..._errors import ArgumentTypeError, OperatorError, warn
from ..._memory.protocol import Array
from ..._operators.record import Arrays, Context, Flags, Saved
from .buffers import Buffers
from .integers import IntegerOutputs
from .introspection import is_abstract, is_empty, is_used_by_methods, may_return_early
from .kept import Kept
from .members import Members, note_start_of_forward
from .signatures import has_init, method_signature, mismatch

_NOTHING: Mapping[str, Any] = MappingProxyType({})


class Methods:
    """Each call gets a new instance of the class, which is that call's state."""

    def __init__(self, cls: type, name: str, overwrites: Collection[str]) -> None:
        self._authored, self._name = cls, name
        # How many of the first outputs, and of the first gradients, need not start as zeros.
        self._overwritten_outputs = sys.maxsize if "Y" in overwrites else int("y" in overwrites)
        self._overwritten_gradients = sys.maxsize if "dX" in overwrites else int("dx" in overwrites)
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
        self.has_stale_backward = self.takes_gradients and _replaces_only_forward(cls)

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
        overwritten = self._overwritten_outputs
        if declared and not declared[0].dtype.is_float and not hasattr(instance, "infer_type"):
            buffers: Buffers = IntegerOutputs(call, overwritten)
        else:
            buffers = Buffers(call.adapter, declared, call.record.output_label, overwritten)
        if instance.__dict__:
            note_start_of_forward(instance)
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
        if returned and returned > count:
            raise OperatorError(
                f"{self._name}.forward returned {returned} values, but infer_shape declares "
                f"{count}."
            )
        if count == 1 and (y := buffers.result(0)) is not None:
            return [y]
        outputs = []
        for k in range(count):
            y = buffers.result(k)
            outputs.append(self._untouched(call, k) if y is None else y)
        return outputs

    def _untouched(self, call: Context, k: int) -> Array:
        """Forward may leave an output alone only if it is empty."""
        shape = call.outputs[k].shape
        if 0 in shape and None not in shape:
            return call.adapter.buffer(call.outputs[k])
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
        if self.has_stale_backward:
            raise OperatorError(
                f"{self._name} replaces forward but inherits backward, whose gradient may no "
                "longer be right. Give it a backward. If the gradient is the same, that method "
                "can return super().backward(dy)."
            )
        overwritten = self._overwritten_gradients
        buffers = Buffers(call.adapter, call.inputs, record.gradient_label, overwritten)
        kept = Kept(call, saved)
        lists = instance._mobula_lists = {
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
        if returned and returned > len(record.inputs) and not record.more_inputs:
            warn(
                f"{self._name}.backward returned {returned} gradients, more than forward has "
                "inputs."
            )
        results = [buffers.result(k) if is_wanted else None for k, is_wanted in enumerate(wanted)]
        if not self.takes_gradients and any(wanted) and all(dx is None for dx in results):
            raise OperatorError(f"{self._name} is forward-only: its backward gives no gradient.")
        if returned is not None:
            self._refuse_missing(call, wanted, results, returned)
        elif buffers.is_untouched():
            has_read_req = not callable(lists["req"])
            means_zeros = self._may_skip_gradients if has_read_req else self._has_empty_backward
            if not means_zeros:
                self._refuse_missing(call, wanted, results, 0)
        return results

    @cached_property
    def _has_empty_backward(self) -> bool:
        return is_empty(inspect.getattr_static(self._authored, "backward"))

    @cached_property
    def _may_skip_gradients(self) -> bool:
        """Whether backward can choose to give nothing, rather than have forgotten its `return`."""
        cls = self._authored
        writes_gradients = any(is_used_by_methods(cls, name) for name in ("dX", "dx", "in_grad"))
        return writes_gradients or may_return_early(inspect.getattr_static(cls, "backward"))

    def _refuse_missing(self, call: Context, wanted: Flags, results: Arrays, returned: int) -> None:
        """Raises if a gradient is wanted that backward neither wrote nor returned anything for."""
        for k in range(returned, len(wanted)):
            name = call.record.input(k).name
            may_be_left_out = returned and call.record.input(k).is_unchecked
            if wanted[k] and results[k] is None and _may_vary(call, k) and not may_be_left_out:
                raise OperatorError(
                    f"{self._name}.backward gave no gradient for '{name}': it returned {returned} "
                    f"of {len(wanted)}. Return one for each input, with None or 0 for zeros, or "
                    "write them into self.dX."
                )


def _may_vary(call: Context, k: int) -> bool:
    """False if the gradient of input k can only be zeros."""
    x, has_outputs = call.inputs[k], any(0 not in y.shape for y in call.outputs)
    return bool(x and x.dtype.is_float and 0 not in x.shape and has_outputs)


def _replaces_only_forward(cls: Any) -> bool:
    """Whether the class inherits its backward from one that has another forward."""
    owner = next(base for base in cls.__mro__ if "backward" in vars(base))
    theirs = inspect.getattr_static(owner, "forward", None)
    is_concrete = theirs is not None and not is_abstract(theirs)
    return is_concrete and theirs is not inspect.getattr_static(cls, "forward")


def _all_written(call: Context) -> list[str]:
    return ["write"] * max(len(call.inputs), len(call.outputs))
