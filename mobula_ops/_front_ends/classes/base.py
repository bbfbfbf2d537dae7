"""`mobula.OperatorBase`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from ..._memory.protocol import Device

if TYPE_CHECKING:

    class _AsOperator(type):
        """A type checker takes the name of a registered class for the class, not the operator."""

        as_module: Callable[..., Any]
        as_block: Callable[..., Any]
        onnx_translation: Callable[..., dict[Any, Any]]

        def __getitem__(cls, array_type: type) -> Callable[..., Any]: ...

else:
    _AsOperator = type


class OperatorBase(metaclass=_AsOperator):
    """An optional base for an operator's class, which tells editors and mypy what `self` has.

    An attribute of your own with one of the members' names still wins. The declaration `random`
    counts only in a class that derives from this, since another class may use that name otherwise.
    """

    if TYPE_CHECKING:

        def __new__(cls, *args: Any, **kwargs: Any) -> Any: ...

    # The inputs, the outputs and their gradients, and in lower case the first of each.
    X: list[Any]
    Y: list[Any]
    dX: list[Any]
    dY: list[Any]
    x: Any
    y: Any
    dx: Any
    dy: Any
    # For each input, "write" if its gradient is wanted and otherwise "null".
    req: list[str]
    # The framework's module, such as numpy or torch.
    F: Any
    device: Device
    # What a class with `random = True` passes to its kernels for a Random.
    seed: Any
    # assign(dst, req, src) writes `src` to `dst`, adds it, or does nothing, as `req` says.
    assign: Callable[[Any, str, Any], None]

    # What the class may declare.
    saves: Collection[str] | bool
    saves_outputs: bool
    mutates: Collection[str]
    overwrites: Collection[str] | bool
    batched_inputs: Collection[str]
    autocast: bool
    random: bool
    eval_parameters: Mapping[str, Any]
    exports_base: bool
    hidden_outputs: int
    num_outputs: int
    takes_16_bit: Collection[str] | bool
    unchecked_gradients: Collection[str] | bool
    waits_for_gpu: bool
