"""A formula becomes a class and goes through that front end, so that users can derive from it."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..._build.prelude import bare_code
from ..._dtypes import DTYPES, FLOAT32, DType, from_numpy
from ..._errors import ArgumentTypeError, ArgumentValueError, OperatorError, summary
from ..._kernels.introspection import Text
from ..._memory.protocol import Array, Description, Shape
from ..._operators.arguments import is_number
from ..._operators.record import Arrays, Context, Descriptions, Flags, Parameters, Record, Saved
from ..._source.source import Source
from ..classes.declarations import own_record
from ..classes.members import note_start_of_forward
from . import formula_derivatives as derivatives
from .formula import Formula
from .formula_launch import Launch

# These parameters turn the operator into one of its own partial derivatives, with a chosen dtype.
# Exported graphs store their names.
_ORDER, _DTYPE = "mobula_order", "mobula_dtype"


class Options(NamedTuple):
    """The keywords of `elementwise` that do not change the compiled code."""

    keep_layout: bool
    autocast: bool


def formula_class(source: Source, options: Options, module: str) -> type:
    formula = Formula(source)
    signature = formula.signature

    def forward(self: Any, *inputs: Array | None) -> None:
        """This only names the inputs. The rule `_forward` does the work."""
        raise OperatorError(f"A formula has no forward to inherit. Call {signature.name} itself.")

    names, kind = ["mobula_self", *formula.names], inspect.Parameter.POSITIONAL_OR_KEYWORD
    try:
        forward.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [inspect.Parameter(name, kind, default=None) for name in names]
        )
    except ValueError as error:
        raise ArgumentValueError(f"{signature.place}: {error} in Python. Rename it.") from None
    members = {
        "__module__": module,
        "__doc__": f"{signature}, element by element.\n\n{source.text.strip()}",
        "_mobula_formula": formula,
        "_mobula_options": options,
        "forward": forward,
        "unchecked_gradients": b"stop_gradient" in bare_code(source.texts()),
    }
    return type(signature.name, (Elementwise,), members)


class Elementwise:
    """The base of every formula's class. Its own names have a prefix, to keep clear of a user's."""

    saves_outputs = False
    _mobula_formula: Formula
    _mobula_options: Options

    def __init__(self, /, **numbers: Any) -> None:
        formula = self._mobula_formula
        self._mobula_order: tuple[int, ...] = tuple(numbers.pop(_ORDER, ()))
        self._mobula_dtype: str | None = numbers.pop(_DTYPE, None)
        self._mobula_numbers = {name: x for name, x in numbers.items() if x is not None}
        for name, value in numbers.items():
            if name not in formula.names:
                raise self._mobula_error(
                    f"there is no parameter '{name}'. It is {formula.signature}."
                )
            if value is not None and not is_number(value):
                raise self._mobula_error(f"'{name}' must be a number here, not {summary(value)}.")

    @classmethod
    def _mobula_complete(
        cls: Any, record: Record, signature: inspect.Signature
    ) -> tuple[Record, inspect.Signature]:
        """Adds what is known of a formula to the record that was read from its class."""
        declared = cls._mobula_formula.signature.parameters
        signature = inspect.Signature(
            [
                p.replace(default=p.empty if ours.default is None else Text(ours.default))
                for p, ours in zip(signature.parameters.values(), declared, strict=False)
            ]
        )
        autocast = getattr(cls, "autocast", cls._mobula_options.autocast)
        record = dataclasses.replace(record, takes_numbers=True, follows_autocast=autocast)
        # A derived class with its own forward may compute anything, so it gets none of our rules.
        if cls.forward is not _root_class(cls).forward:
            return record, signature
        infer = functools.partial(_infer, record.infer)
        record = dataclasses.replace(record, infer=infer, output_count=1)
        if record.backward:
            return dataclasses.replace(record, forward=_forward_before_own_backward), signature
        record = dataclasses.replace(
            record,
            forward=_forward,
            backward=_backward,
            is_repeatable=all(
                getattr(cls, name) is getattr(Elementwise, name)
                for name in ("__init__", "infer_shape", "infer_type")
            ),
            differentiable_backward=derivatives.backward,
            tangents=derivatives.tangents,
            batch=derivatives.batch,
            state_rules=None,
            reads_gradients=True,
            may_write_inputs=False,
            may_be_random=False,
            only_calls_kernels=True,
            is_pointwise=True,
            # Keeping the layout puts the axes in another order, which would confuse a check.
            keeps_layout=cls._mobula_options.keep_layout
            and cls.infer_shape is Elementwise.infer_shape,
        )
        return record, signature

    def infer_shape(self, in_shape: Sequence[Shape | None]) -> Any:
        signature, given = self._mobula_formula.signature, self._mobula_padded(in_shape)
        shapes = {}
        for parameter, shape in zip(signature.parameters, given, strict=True):
            has_number = parameter.name in self._mobula_numbers
            if shape is None and not has_number and parameter.default is None:
                raise self._mobula_error(
                    f"no argument for parameter '{parameter.name}'. It is {signature}."
                )
            if shape is not None:
                if has_number:
                    raise self._mobula_error(f"parameter '{parameter.name}' was given twice.")
                shapes[parameter.name] = shape
        result: list[Any] = [1] * max(map(len, shapes.values()), default=0)
        for shape in shapes.values():
            for d, length in enumerate(shape, len(result) - len(shape)):
                if result[d] == 1:
                    result[d] = length
                elif length != 1 and length != result[d]:
                    listed = " and ".join(f"'{name}' {tuple(s)}" for name, s in shapes.items())
                    raise ArgumentValueError(
                        f"{signature.name}(): the shapes of {listed} do not broadcast."
                    )
        return in_shape, [tuple(result)]

    def infer_type(self, in_type: Sequence[Any]) -> Any:
        if self._mobula_dtype:
            return in_type, [DTYPES[self._mobula_dtype].numpy]
        common: tuple[str, DType] | None = None
        parameters = self._mobula_formula.signature.parameters
        for parameter, given in zip(parameters, in_type, strict=False):
            dtype, declared = given is not None and from_numpy(given), parameter.type.dtype
            if not dtype:
                continue
            subject = f"'{parameter.name}' is {dtype}"
            if declared is None and not dtype.is_float:
                raise self._mobula_error(f"{subject}, but must be floating-point. Convert it.")
            common = common or (None if declared else (parameter.name, dtype))
            if declared is None and common and dtype is not common[1]:
                raise self._mobula_error(
                    f"{subject}, but '{common[0]}' is {common[1]}. Convert one of them."
                )
            if declared and declared.is_float:
                raise self._mobula_error(
                    f"`{parameter}` takes only a number. For an array, give it the template's type."
                )
            if declared and dtype is not declared:
                raise self._mobula_error(
                    f"{subject}, but `{parameter}` needs {declared}. Convert it."
                )
        return in_type, [(common[1] if common else FLOAT32).numpy]

    def _mobula_wanted(self, inputs: Descriptions, flags: Flags) -> tuple[int, ...]:
        parameters = self._mobula_formula.signature.parameters
        return tuple(
            k
            for k, x in enumerate(inputs)
            if flags[k] and parameters[k].type.template and x and x.dtype.is_float
        )

    def _mobula_launch(
        self, inputs: Descriptions, result: Description, wanted: tuple[int, ...]
    ) -> Launch:
        numbers, order = self._mobula_numbers, self._mobula_order
        return Launch(self._mobula_formula, inputs, numbers, result, order, wanted)

    def _mobula_derivative(self, dtype: DType, *inputs: int) -> tuple[Record, Parameters]:
        """The operator that is this one's derivative by those inputs, and has this dtype."""
        order = tuple(sorted((*self._mobula_order, *inputs)))
        numbers = {**self._mobula_numbers, _ORDER: order, _DTYPE: dtype.name}
        return own_record(_root_class(type(self))), Parameters((), numbers)

    def _mobula_padded(self, items: Sequence[Any]) -> list[Any]:
        return [*items, *[None] * (len(self._mobula_formula.names) - len(items))]

    def _mobula_error(self, reason: str) -> ArgumentTypeError:
        return ArgumentTypeError(f"{self._mobula_formula.signature.name}(): {reason}")


# These rules keep each launch in the call's plan, so that a repeated call works nothing out again.


def _infer(infer: Callable[[Context], Sequence[Description]], call: Context) -> Any:
    call.plan = {}
    return infer(call)


def _forward(call: Context, inputs: Arrays) -> list[Array]:
    (result,) = call.outputs
    y = call.adapter.buffer(result)
    if 0 not in result.shape:
        _planned(call, ()).run(inputs, y)
    return [y]


def _forward_before_own_backward(call: Context, inputs: Arrays) -> list[Array]:
    note_start_of_forward(call.state)
    return _forward(call, inputs)


def _backward(call: Context, dy: Arrays, flags: Flags, saved: Callable[[], Saved]) -> list[Array]:
    wanted, gradients = call.state._mobula_wanted(call.inputs, flags), [None] * len(flags)
    if wanted and 0 not in call.outputs[0].shape:
        for k in wanted:
            gradients[k] = call.adapter.buffer(call.inputs[k])
        written = [gradients[k] for k in wanted]
        _planned(call, wanted).backward(call.adapter, saved()[0], dy[0], written)
    return gradients


def _planned(call: Context, wanted: tuple[int, ...]) -> Launch:
    launches = call.plan
    if wanted not in launches:
        launches[wanted] = call.state._mobula_launch(call.inputs, call.outputs[0], wanted)
    return launches[wanted]  # type: ignore[no-any-return]


def _root_class(cls: type) -> Any:
    """The class that `formula_class` made, which is `cls` or one of its bases."""
    return next(base for base in cls.__mro__ if "_mobula_formula" in vars(base))
