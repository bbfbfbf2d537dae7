"""What an author's class declares, read and checked once, when it is registered."""

from __future__ import annotations

import collections
import contextlib
import inspect
import itertools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from .._errors import ArgumentTypeError, OperatorError
from .._kernels.introspection import Text
from ..glue.protocol import Adapter
from . import call as calls
from .members import Members
from .parameters import NO_PARAMETERS, Parameters
from .usage import may_read_outputs

_EMPTY = inspect.Parameter.empty
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)

# A generation tells apart the namesakes within one process.
_generations: dict[str, itertools.count[int]] = collections.defaultdict(itertools.count)
DEFINITIONS: weakref.WeakValueDictionary[str, Definition] = weakref.WeakValueDictionary()


class Definition:
    def __init__(self, cls: type, name: str) -> None:
        self.name = name
        self.authored = cls
        for method in ("forward", "infer_shape"):
            if not callable(getattr(cls, method, None)):
                raise OperatorError(f"The operator {name} needs a method `{method}`.")
        # The author's names win over ours.
        attributes = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
        attributes["_mobula_name"] = name
        self.instance_class: Any = type(cls)(cls.__name__, (cls, Members), attributes)
        self.has_backward = callable(getattr(cls, "backward", None))
        # Some forward-only operators declare `backward(self)`.
        self.takes_gradients = self.has_backward and bool(
            _method_signature(cls, "backward").parameters
        )

        declared = list(_method_signature(cls, "forward").parameters.values())
        self._inputs = [p for p in declared if p.kind in _POSITIONAL]
        self.input_names = [p.name for p in self._inputs]
        self._rest = next((p.name for p in declared if p.kind is p.VAR_POSITIONAL), None)
        self.most_inputs = float("inf") if self._rest else len(self._inputs)
        if named := [p.name for p in declared if p.kind is p.KEYWORD_ONLY]:
            raise OperatorError(
                f"{name}.forward has the keyword-only argument '{named[0]}'. Make it an ordinary "
                "one if it is an input, or move it to __init__."
            )
        self._saves = self._chosen_inputs("saves", default=True)
        self.saves_all_inputs = self.has_backward and len(self._saves) == len(declared)
        self.saves_outputs = self.has_backward and bool(getattr(cls, "saves_outputs", True))
        # The backward, if it is known to read no output. The class may yet be given another.
        is_open = self.saves_outputs and not hasattr(cls, "saves_outputs")
        is_blind = not may_read_outputs(cls) if is_open else not self.saves_outputs
        self.blind_backward = getattr(cls, "backward", None) if is_blind else None
        self._takes_16_bit = self._chosen_inputs("takes_16_bit", default=False)
        # Set by mobula.elementwise, whose inputs may be numbers. Those go to `__init__` by name.
        self._is_number = getattr(cls, "_mobula_is_number", None)
        # So many arrays by position, and nothing else, need no sorting out.
        self.plain_count = len(self._inputs) if self._inputs else -1
        self.has_init = self.instance_class.__init__ is not object.__init__  # type: ignore[misc]
        self.hidden_outputs = self._count("hidden_outputs")
        self._num_outputs = self._count("num_outputs")
        self._labels: dict[int, list[str]] = {}
        # By the inputs of recent calls.
        self.inferences: dict[object, Any] = {}
        self.generation = next(_generations[name])
        # Text, because torch.compile would make an integer symbolic.
        self.key = f"{name}#{self.generation}"
        DEFINITIONS[self.key] = self

    def _chosen_inputs(self, member: str, default: bool) -> frozenset[str]:
        names = self.input_names + ([self._rest] if self._rest else [])
        value = getattr(self.authored, member, None)
        if value is None or isinstance(value, bool):
            return frozenset(names if (default if value is None else value) else ())
        chosen = [value] if isinstance(value, str) else value
        if not isinstance(chosen, list | tuple | set) or any(n not in names for n in chosen):
            raise OperatorError(
                f"{self.name}.{member} must list inputs of forward, which are {names}, not "
                f"{value!r}."
            )
        return frozenset(chosen)

    def _count(self, member: str) -> int:
        value = getattr(self.authored, member, 0)
        if type(value) is not int or value < 0:
            raise OperatorError(f"{self.name}.{member} must be a count, not {value!r}.")
        return value

    def call(self, adapter: Adapter, parameters: Parameters) -> calls.Call:
        """A new call. Through this, an adapter that only serves kernels imports none of it."""
        return calls.Call(self, adapter, parameters)

    def input_name(self, index: int) -> str:
        extra = index - len(self._inputs)
        return self._inputs[index].name if extra < 0 else f"{self._rest}[{extra}]"

    def gradient_labels(self, count: int) -> list[str]:
        if count not in self._labels:
            names = map(self.input_name, range(count))
            self._labels[count] = [f"{self.name}: the gradient of '{name}'" for name in names]
        return self._labels[count]

    def takes_16_bit(self, index: int) -> bool:
        return self.input_name(index).partition("[")[0] in self._takes_16_bit

    def select_saved(
        self, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> tuple[list[Any], list[Any]]:
        """The same lists, with None for each item that backward does not need."""
        if not self.has_backward:
            return [None] * len(inputs), [None] * len(outputs)
        if not self.saves_all_inputs:
            names = (self.input_name(k).partition("[")[0] for k in range(len(inputs)))
            inputs = [x if n in self._saves else None for n, x in zip(names, inputs, strict=True)]
        unsaved = 0 if self.saves_outputs else len(outputs) - self.hidden_outputs
        return [*inputs], [*[None] * unsaved, *outputs[unsaved:]]

    def count_outputs(self, instance: Any, present: Sequence[bool]) -> int:
        """For a graph that must know before there are any shapes. It checks the answer later."""
        if count := self._num_outputs or vars(instance).get("num_outputs"):
            return int(count)
        if self.takes_gradients:
            declared = _method_signature(self.authored, "backward").parameters.values()
            if all(p.kind in _POSITIONAL and p.default is _EMPTY for p in declared):
                return len(declared) + self.hidden_outputs
        for rank in range(1, 6):
            with contextlib.suppress(Exception):
                return len(instance.infer_shape([(4,) * rank if p else None for p in present])[1])
        return 1 + self.hidden_outputs

    def split(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], Parameters]:
        """The inputs, less the absent ones at the end, and what is left for `__init__`."""
        count = len(args) if self._rest else len(self._inputs)
        inputs, others = list(args[:count]), dict(kwargs)
        for index, declared in enumerate(self._inputs):
            if index >= len(args):
                inputs.append(others.pop(declared.name, None))
            elif declared.name in others:
                raise ArgumentTypeError(f"{self.name}(): input '{declared.name}' was given twice.")
            if inputs[index] is None and declared.default is _EMPTY:
                raise ArgumentTypeError(
                    f"{self.name}(): input '{declared.name}' is missing or None."
                )
            if self._is_number and self._is_number(inputs[index]):
                others[declared.name], inputs[index] = inputs[index], None
        if self._is_number and len(args) > count:
            raise ArgumentTypeError(
                f"{self.name}() takes the arguments {self.input_names}, but {len(args)} were given."
            )
        while inputs and inputs[-1] is None:
            inputs.pop()
        return inputs, Parameters(args[count:], others) if others or args[count:] else NO_PARAMETERS

    def has_unchecked_gradient(self, index: int) -> bool:
        names = self._chosen_inputs("unchecked_gradients", default=False)
        return self.input_name(index).partition("[")[0] in names

    def forward_arguments(self, inputs: Sequence[Any]) -> list[Any]:
        """Puts forward's own default in place of an absent input."""
        defaults = [p.default for p in self._inputs] + [None] * len(inputs)
        return [default if x is None else x for x, default in zip(inputs, defaults, strict=False)]

    def initialise(self, instance: Any, parameters: Parameters) -> None:
        if self.instance_class.__init__ is object.__init__:
            if parameters.args or parameters.kwargs:
                surplus = [f"'{name}'" for name in parameters.kwargs]
                surplus += [f"{len(parameters.args)} more by position"] * bool(parameters.args)
                raise ArgumentTypeError(
                    f"{self.name}() takes the inputs {self.input_names} and no "
                    f"parameters, but was given {', '.join(surplus)}."
                )
            return
        try:
            instance.__init__(*parameters.args, **parameters.kwargs)
        except TypeError:
            if reason := self.mismatch("__init__", parameters.args, parameters.kwargs):
                raise ArgumentTypeError(
                    f"{self.name}(): {reason}. Its inputs are {self.input_names}, "
                    f"and its parameters are {_method_signature(self.authored, '__init__')}."
                ) from None
            raise

    def mismatch(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
        """Why a method cannot be called with these arguments, if it cannot."""
        try:
            _method_signature(self.authored, method).bind(*args, **kwargs)
        except TypeError as error:
            return str(error)
        return None

    def signature(self) -> inspect.Signature:
        """Of a call: the inputs, then the parameters, by name where Python's order requires."""
        found = [*_method_signature(self.authored, "forward").parameters.values()]
        found = [p.replace(annotation=_EMPTY) for p in found if p.kind is not p.VAR_KEYWORD]
        if self._is_number:
            declared = self.authored._mobula_formula.signature.parameters  # type: ignore[attr-defined]
            defaults = [_EMPTY if p.default is None else Text(p.default) for p in declared]
            found = [p.replace(default=d) for p, d in zip(found, defaults, strict=False)]
        elif self.has_init:
            by_name = bool(self._rest)
            for p in _method_signature(self.authored, "__init__").parameters.values():
                has_default = any(earlier.default is not _EMPTY for earlier in found)
                by_name |= has_default and p.default is _EMPTY and p.kind in _POSITIONAL
                if p.kind in _POSITIONAL:
                    p = p.replace(kind=p.KEYWORD_ONLY if by_name else p.POSITIONAL_OR_KEYWORD)
                if not (by_name and p.kind is p.VAR_POSITIONAL) and p.name not in self.input_names:
                    found.append(p.replace(annotation=_EMPTY))
        try:
            return inspect.Signature(found)
        except ValueError:  # Forward and __init__ share a starred name.
            return inspect.signature(lambda *arguments, **keywords: None)

    def parameter_names(self) -> list[str]:
        return list(_method_signature(self.authored, "__init__").parameters)

    def named(self, parameters: Parameters) -> list[tuple[str, Any]]:
        declared = self.parameter_names() if parameters.args else []
        names = itertools.chain(declared, itertools.repeat("*args"))
        return [*zip(names, parameters.args, strict=False), *parameters.kwargs.items()]


def _method_signature(cls: type, name: str) -> inspect.Signature:
    """Without `self`."""
    signature = inspect.signature(getattr(cls, name))
    if isinstance(inspect.getattr_static(cls, name), staticmethod | classmethod):
        return signature
    parameters = list(signature.parameters.values())
    takes_self = bool(parameters) and parameters[0].kind in _POSITIONAL
    return signature.replace(parameters=parameters[takes_self:])
