"""The adapter for MXNet's arrays, `mx.nd` and `mx.np`. An operator always sees them as `mx.nd`."""

from __future__ import annotations

import contextlib
from typing import Any

import mxnet as mx

from mobula_ops._memory.protocol import CPU, Array, Device
from mobula_ops._operators import in_place
from mobula_ops._operators.call import Call
from mobula_ops._operators.frameworks import FrameworkAdapter, Program
from mobula_ops._operators.record import Arrays, Parameters, Record
from mobula_ops.glue.mxnet import imperative
from mobula_ops.glue.mxnet.arrays import NDArrayAdapter, numpy_shapes_for

SEED_RANGE = {"low": -(2**31), "high": 2**31 - 1, "shape": (2,), "dtype": "int32"}


class MxnetAdapter(NDArrayAdapter, FrameworkAdapter):
    has_strides = False

    def apply(self, record: Record, inputs: Arrays, parameters: Parameters) -> Arrays:
        call = Call(record, self, take_name(record, parameters)[1])
        call.prepare(inputs)
        outputs = imperative.run(call, [None if x is None else x.as_nd_ndarray() for x in inputs])
        return in_place.with_aliases(record, inputs, outputs)

    def drawn_seed(self, beside: Array | None) -> Array:
        return mx.nd.random.randint(**SEED_RANGE, ctx=None if beside is None else beside.ctx)

    def accumulate(self, function: Program, inputs: Arrays, dy: Arrays, passes: int) -> Any:
        with numpy_shapes_for(map(self.describe, (*inputs, *dy))):
            for x in inputs:
                x.attach_grad("write" if passes == 1 else "add")
            with mx.autograd.record():
                outputs = function(*inputs)
            for _ in range(passes):
                mx.autograd.backward(outputs, dy, retain_graph=True)
            return [x.grad for x in inputs]

    def devices(self) -> list[Device]:
        with contextlib.suppress(mx.MXNetError):
            if mx.context.num_gpus():
                return [CPU, Device("cuda", 0)]
        return [CPU]


def take_name(record: Record, parameters: Parameters) -> tuple[str | None, Parameters]:
    """Like MXNet's own operators, ours take `name=`, so one hybrid_forward serves both modes."""
    if "name" not in parameters.kwargs or "name" in record.parameter_names:
        return None, parameters
    others = dict(parameters.kwargs)
    return others.pop("name"), Parameters(parameters.args, others)


ADAPTER = MxnetAdapter()
