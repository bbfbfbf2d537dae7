"""An operator's forward and backward, each as a function from JAX arrays to JAX arrays.

Lists of inputs leave out those that are absent. Backward takes the inputs, the *residuals* and the
gradients. The residuals are the saved outputs, and then the *receipt*. That is a tiny result of
forward which each derivative takes, so that JAX can neither drop forward and its checks nor run it
later. A class's receipt holds the digest of stateless.py, and any other is zero.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import jax
import jax.export
import jax.numpy as jnp
import numpy as np

from mobula_ops._dtypes import DTYPES
from mobula_ops._errors import OperatorError
from mobula_ops._kernels.draft import Draft
from mobula_ops._kernels.native import NativeRunner
from mobula_ops._memory.protocol import CPU, Array, Description, Device
from mobula_ops._operators import batching, stateless, writes
from mobula_ops._operators.call import Call
from mobula_ops._operators.exported import UNUSED
from mobula_ops._operators.nested import spread
from mobula_ops._operators.record import Arrays, Flags, Parameters, Record
from mobula_ops.glue import hosted
from mobula_ops.glue.jax import exporting
from mobula_ops.glue.jax.arrays import holder_of, is_lacking, is_traced, narrowed
from mobula_ops.glue.jax.primitive import Pass, bind, bind_function
from mobula_ops.glue.numpy_adapter import ADAPTER as NUMPY
from mobula_ops.glue.numpy_adapter import NumpyAdapter

# A digest is 64 bits, which JAX may lack. JAX fills the residuals of a branch that was not taken
# with zeros, so a digest is held as its distance from UNKNOWN.
_RECEIPT = Description(DTYPES["int32"], (2,), CPU)
# XLA runs a function on the calling thread if it counts fewer operations than this.
_INLINE_OPERATIONS = 1000


class _SymbolicAdapter(NumpyAdapter):
    """For a call that has a symbolic length, and so can never run."""

    has_memory = False


_SYMBOLIC = _SymbolicAdapter()


class Passes:
    def __init__(
        self, record: Record, parameters: Parameters, inputs: Sequence[Description | None]
    ) -> None:
        self.record: Any = record
        self._all_inputs = inputs
        self._parameters = _snapshot([*parameters], np.copy)
        self.is_present = [x is not None for x in inputs]
        self.inputs = [x for x in inputs if x]
        self._has_receipt = record.needs_forward_first
        self._has_digest = self._has_receipt and record.state_rules is not None

    @functools.cached_property
    def model(self) -> Call:
        """A call that never runs, and tells what the outputs will be."""
        return self._new_call()

    @functools.cached_property
    def visible(self) -> list[Description]:
        """The outputs as the caller gets them."""
        if any(None in y.shape for y in self.model.outputs):
            raise OperatorError(
                f"The size of {self.record.name}'s result depends on the data, which jax.jit and "
                "jax.vmap do not allow. Call it outside them."
            )
        return [*map(narrowed, self.model.outputs[: self.model.visible])]

    def with_residuals(self) -> Passes:
        """The passes for a gradient. An operator that can merge a batch would lose that rule."""
        if self.record.batch or jax.default_backend() != "cpu":
            return self
        record, parameters = self.model.with_residuals().record, Parameters(*self._parameters)
        return self if record is self.record else Passes(record, parameters, self._all_inputs)

    @functools.cached_property
    def _is_saved(self) -> list[bool]:
        return [y is not None for y in self.record.select_saved((), self.model.outputs)[1]]

    @functools.cached_property
    def _is_extra(self) -> list[bool]:
        """Flags the saved outputs that the caller does not get, or gets only in 32 bits."""
        outputs = enumerate(self.model.outputs)
        return [
            self._is_saved[k] and (k >= self.model.visible or is_lacking(y)) for k, y in outputs
        ]

    def forward(self, saves: bool) -> Pass:
        """It gives the visible outputs, and with `saves` what else backward needs."""
        is_extra = self._is_extra if saves else []
        has_receipt, has_digest = saves and self._has_receipt, saves and self._has_digest

        def rule(inputs: Arrays) -> Arrays:
            # The inputs are read-only. The parameters are copies, where a write would be lost.
            copies = writes.labelled(self.record, (), self.model.array_parameters())
            given, name = spread(inputs, self.is_present), self.record.name
            with hosted.naming_writes(name), writes.refused(self.record, NUMPY, copies, "a graph"):
                if has_digest:
                    outputs, digest = stateless.forward(self._new_call, given)
                    receipts = [_held(digest)]
                else:
                    outputs = self._new_call().forward(given)
                    receipts = [NUMPY.zeros(_RECEIPT)] if has_receipt else []
            visible = map(_narrowed, outputs, self.visible)
            return [*visible, *compress(outputs, is_extra), *receipts]

        def planned(device: Device, summed: Sequence[int]) -> NativeRunner:
            call, draft = self._new_call(device), Draft(self._all_inputs)
            runner = self.record.plan_forward(call)
            outputs = draft.include(runner.plan, draft.arguments)
            visible = map(draft.converted, outputs, (y.dtype for y in self.visible))
            receipts = [draft.zeros(_RECEIPT)] if has_receipt else []
            plan = draft.finished([*visible, *compress(outputs, is_extra), *receipts])
            return NativeRunner(plan, runner, call.values.numbers)

        def batcher(size: int, arrays: Arrays, flags: Flags) -> Arrays | None:
            if not (found := self._merged(size, arrays, flags, flags)):
                return None
            whole, inputs = found
            outputs = bind(self.record.name, lambda: whole.forward(saves), None, inputs)
            if has_receipt:
                outputs[-1] = jnp.broadcast_to(_unknown_unless_zero(outputs[-1]), (size, 2))
            return _separated(size, outputs, results)

        def exported(arrays: Arrays) -> Arrays:
            """An export's backward pass takes no residuals, so zeros stand in for those."""
            call, outputs = exporting.described(self.model), self.model.outputs
            operands = dict(zip(call.present(self.is_present), arrays, strict=True))
            named = dict(zip(call.outputs, outputs, strict=False))
            found = exporting.custom_call(call, operands, named | {UNUSED: _RECEIPT})
            own = [*found[:-1], *map(_zeros, outputs[len(named) :])]
            return [*own[: len(self.visible)], *compress(own, is_extra), *found[-1:] * has_receipt]

        results = [*self.visible, *compress(self.model.outputs, is_extra)]
        results += [_RECEIPT] if has_receipt else []
        plan = self.record.plan_forward and planned
        return Pass(rule, self.inputs, results, plan, batcher, exported)

    def residuals(self, results: Arrays) -> list[Array]:
        """Picks them from the results of a forward pass that saves."""
        extras = iter(results[self.model.visible :])
        saved = (k for k, is_saved in enumerate(self._is_saved) if is_saved)
        outputs = [next(extras) if self._is_extra[k] else results[k] for k in saved]
        return [*outputs, *map(_dispatched_later, extras)]

    def after_forward(self, residuals: Arrays, arrays: Arrays) -> Arrays:
        """The same values, which now wait for the receipt at the end of `residuals`.

        This serves a derivative that is made of other operators, which cannot take the receipt.
        """
        if not self._has_receipt or self._has_digest:
            return arrays
        return [jnp.where(residuals[-1][0] == 0, x, jnp.zeros_like(x)) for x in arrays]

    def backward(self, wanted: Flags, is_given: Flags) -> Pass:
        """It gives the wanted gradients. `is_given` flags the outputs whose gradients it takes."""
        count, saved = len(self.inputs), [*compress(self.model.outputs, self._is_saved)]
        start_of_dy = count + len(saved) + self._has_receipt

        def rule(arrays: Arrays) -> Arrays:
            inputs, outputs = arrays[:count], spread(arrays[count:], self._is_saved)
            pairs = zip(arrays[start_of_dy:], compress(self.model.outputs, is_given), strict=True)
            dy = spread((self._gradient(*pair) for pair in pairs), is_given)
            digest = _read_digest(arrays[start_of_dy - 1]) if self._has_digest else 0
            gradients = stateless.backward(
                self._new_call,
                dy,
                spread(wanted, self.is_present, False),
                (spread(inputs, self.is_present), outputs),
                digest,
            )
            return [dx for dx in gradients if dx is not None]

        def planned(device: Device, summed: Sequence[int]) -> NativeRunner:
            totals = [results[k]._replace(dtype=results[k].dtype.accumulator) for k in summed]
            call, draft = self._new_call(device), Draft([*arguments, *totals])
            runner = self.record.plan_backward(call, spread(wanted, self.is_present, False))
            arrays = draft.arguments[: len(arguments)]
            given = [*spread(arrays, self.is_present), *spread(arrays[count:], self._is_saved)]
            for dy, y in zip(spread(arrays[start_of_dy:], is_given), call.outputs, strict=False):
                given.append(draft.converted(dy, y.dtype) if dy else draft.zeros(y))
            gradients = [*filter(None, draft.include(runner.plan, given))]
            for k, total in zip(summed, draft.arguments[len(arguments) :], strict=True):
                draft.add_to(total, gradients[k])
            own = [x for k, x in enumerate(gradients) if k not in summed]
            plan = draft.finished([draft.zeros(_RECEIPT), *own] if summed else own)
            return NativeRunner(plan, runner, call.values.numbers)

        def batcher(size: int, arrays: Arrays, flags: Flags) -> Arrays | None:
            # Each item needs a gradient of its own, even for an input that they share.
            differs = [flag or is_wanted for flag, is_wanted in zip(flags, wanted, strict=False)]
            if not (found := self._merged(size, arrays[:count], flags[:count], differs)):
                return None
            whole = found[0].backward(wanted, is_given)
            shapes: list[Any] = [holder_of(x).shape for x in whole.arguments[count:]]
            others = [*arrays[count:]]
            if self._has_receipt:
                others[len(saved)], shapes[len(saved)] = (
                    _unknown_unless_zero(others[len(saved)]),
                    None,
                )
            others = batching.merged(jnp, size, others, flags[count:], shapes)
            gradients = bind(self.record.name, lambda: whole, None, [*found[1], *others])
            return _separated(size, gradients, results)

        def exported(arrays: Arrays) -> Arrays:
            call = exporting.described(self.model)
            if call.is_in_place or not self.record.plan_backward:
                raise OperatorError(f"{call.name} has no gradient. Stop those of its inputs.")
            inputs, outputs = call.present(self.is_present), compress(call.outputs, self._is_saved)
            operands = dict(zip((*inputs, *outputs), arrays, strict=False))
            operands |= {UNUSED: arrays[start_of_dy - 1]} if self._has_receipt else {}
            given = spread(arrays[start_of_dy:], is_given)
            for name, dy, y in zip(call.gradients(call.outputs), given, self.visible, strict=False):
                operands[name] = _zeros(y) if dy is None else dy
            gradients = dict(zip(call.gradients(compress(inputs, wanted)), results, strict=True))
            return exporting.custom_call(call, operands, gradients, "_backward")

        arguments = [*self.inputs, *saved, *([_RECEIPT] if self._has_receipt else [])]
        arguments += compress(self.visible, is_given)
        results = [*compress(self.inputs, wanted)]
        plan = self.record.plan_forward and planned
        return Pass(rule, arguments, results, plan, batcher, exported)

    def _gradient(self, given: Array, output: Description) -> Array:
        """An output's gradient in that output's own dtype, and as a copy if backward may write."""
        found = NUMPY.describe(given)
        if found.dtype is output.dtype and not self.record.may_write_inputs:
            return given
        return NUMPY.converted(given, found._replace(dtype=output.dtype))

    def _merged(
        self, size: int, inputs: Arrays, is_batched: Flags, differs: Flags
    ) -> tuple[Passes, list[Array]] | None:
        """The passes of one call for a whole batch, and its inputs."""
        rule = self.record.batch
        if not (
            rule and (batch := rule(self.model, size, spread(differs, self.is_present, False)))
        ):
            return None
        pairs = zip(self._all_inputs, batch.shapes, strict=True)
        described = [x._replace(shape=shape) if x and shape else x for x, shape in pairs]
        shapes = [*compress(batch.shapes, self.is_present)]
        merged = batching.merged(jnp, size, inputs, is_batched, shapes)
        return Passes(batch.record, batch.parameters, described), merged

    def _new_call(self, device: Device = CPU) -> Call:
        lengths = (length for x in self.inputs for length in x.shape)
        adapter = _SYMBOLIC if any(map(jax.export.is_symbolic_dim, lengths)) else NUMPY
        call = Call(self.record, adapter, Parameters(*_snapshot(self._parameters, np.asarray)))
        call.infer(tuple(x and x._replace(device=device) for x in self._all_inputs), device)
        return call


def _zeros(description: Description) -> Array:
    holder = holder_of(description)
    return jnp.zeros(holder.shape, holder.dtype)


def _narrowed(output: Array, wanted: Description) -> Array:
    """Converts a 64-bit output that JAX has no dtype for. An integer must fit."""
    is_lacked = NUMPY.describe(output).dtype is not wanted.dtype
    return hosted.narrowed(output, "JAX without x64") if is_lacked else output


def _separated(size: int, arrays: Arrays, items: Sequence[Description]) -> list[Array]:
    pairs = zip(arrays, items, strict=True)
    return [batching.separated(size, array, holder_of(item).shape) for array, item in pairs]


def _dispatched_later(receipt: Array) -> Array:
    """The same receipt, by way of enough arithmetic that XLA does not run the function inline.

    Where it does, JAX turns a failed check into a ValueError, which a handler for JaxRuntimeError
    would miss.
    """
    if not is_traced(receipt):
        return receipt

    def run(platform: str, arrays: Arrays) -> Arrays:
        first = arrays[0].ravel()[:1].sum()
        is_first = jnp.arange(_INLINE_OPERATIONS) == 0
        return [arrays[0] + (jnp.where(is_first, first, 0).sum() - first).astype(receipt.dtype)]

    # Plain arithmetic would be repeated for each item of a vmap.
    def batcher(size: int, arrays: Arrays, flags: Flags) -> Arrays:
        return [_dispatched_later(*arrays)]

    holders = [jax.ShapeDtypeStruct(receipt.shape, receipt.dtype)]
    return bind_function("receipt", run, holders, batcher, None, [receipt])[0]


def _unknown_unless_zero(digests: Array) -> Array:
    """A batch's digest says nothing of an item's, nor an item's of the batch's, unless it is 0."""
    return jnp.where((digests == _held(0)).all(), _held(0), _held(stateless.UNKNOWN))


def _held(digest: int) -> Array:
    return np.array([digest - stateless.UNKNOWN], np.int64).view(np.int32)


def _read_digest(held: Array) -> int:
    return int(held.view(np.int64)[0]) + stateless.UNKNOWN


def _snapshot(value: Any, of_array: Callable[[Array], Array]) -> Any:
    """Copies the parameters, which the caller or forward may change before a later run."""
    if type(value) is dict:
        return {name: _snapshot(item, of_array) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_snapshot(item, of_array) for item in value)
    return of_array(value) if type(value) is np.ndarray else value
