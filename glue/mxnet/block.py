"""`Op.as_block`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import mxnet as mx

from mobula_ops.glue.mxnet.training import IN_EVAL


class OperatorBlock(mx.gluon.HybridBlock):  # type: ignore[misc]
    """An operator with some arguments set. A Gluon Parameter among them is an input to learn."""

    def __init__(
        self, operator: Callable[..., Any], inputs: Collection[str], arguments: Mapping[str, Any]
    ) -> None:
        self._operator = operator
        super().__init__()
        self._constants = {}
        for name, value in arguments.items():
            if isinstance(value, mx.nd.NDArray) and name in inputs:
                value, array = self.params.get_constant(name, value.as_nd_ndarray()), value
                value.initialize(ctx=array.ctx)
            if isinstance(value, mx.gluon.Parameter):
                setattr(self, name, value)
                self.params.update({value.name: value})
            else:
                self._constants[name] = value

    def _alias(self) -> str:
        return self._operator.__name__.lower()

    def hybrid_forward(self, F: Any, *inputs: Any, **learnt: Any) -> Any:
        arguments = self._constants | learnt
        if in_eval := {**getattr(self._operator, "eval_parameters", {})}:
            if F is mx.sym:
                arguments[IN_EVAL] = in_eval
            elif not mx.autograd.is_training():
                arguments |= in_eval
        return self._operator(*inputs, **arguments)

    def __repr__(self) -> str:
        constants = (f"{name}={value!r}" for name, value in self._constants.items())
        return f"{self._operator.__name__}({', '.join([*constants, *self._reg_params])})"
