"""An operator inside jax.jit or jax.vmap, where forward and backward are separate callbacks."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from mobula_ops._dtypes import DTYPES, numpy_storage
from mobula_ops._errors import OperatorError
from mobula_ops._memory.protocol import CPU, Array, Description
from mobula_ops._operators import stateless, writes
from mobula_ops._operators.call import Call
from mobula_ops._operators.nested import spread
from mobula_ops._operators.record import Arrays, Flags, Parameters
from mobula_ops.glue.hosted import Step, narrowed
from mobula_ops.glue.jax.sharding import varying_together
from mobula_ops.glue.numpy_adapter import ADAPTER as NUMPY

_DIGEST = Description(DTYPES["int64"], (), CPU)


class Callbacks:
    def __init__(self, step: Step, inputs: Sequence[Description]) -> None:
        self._step = step
        self._inputs = inputs
        self._parameters = _snapshot([*step._parameters], np.copy)

    def forward(self, inputs: Arrays, saves: bool = False) -> tuple[list[Array], Any]:
        """Returns the outputs, and the residuals that `backward` needs."""
        step, plan = self._step, self._plan
        if any(None in y.shape for y in plan.outputs):
            raise OperatorError(
                f"The size of {step.name}'s result depends on the data, which jax.jit and jax.vmap "
                "do not allow. Call it outside them."
            )
        is_narrow = [_is_lacking(y) for y in plan.outputs[: plan.visible]]
        visible = [_narrow(y) for y in plan.outputs[: plan.visible]]
        saved = plan.record.select_saved((), plan.outputs)[1] if saves else []
        # An output that JAX has rounded to 32 bits is saved a second time, unrounded.
        extra = [bool(y) and (k >= plan.visible or is_narrow[k]) for k, y in enumerate(saved)]

        def run(*arrays: Array) -> list[Array]:
            given = step._spread(arrays)
            # The inputs are read-only. The parameters are copies, where a write would be lost.
            copies = writes.labelled(plan.record, (), plan.array_parameters())
            with step._naming_writes(), writes.refused(plan.record, NUMPY, copies, "a graph"):
                if not saves:
                    outputs = self._new_call().forward(given)
                else:
                    outputs, digest = stateless.forward(self._new_call, given)
            pairs = zip(outputs, is_narrow, strict=False)
            results = [narrowed(y, "JAX without x64") if is_so else y for y, is_so in pairs]
            if saves:
                results += [*itertools.compress(outputs, extra), np.array(digest, np.int64)]
            return results

        kept: list[Any] = [*itertools.compress(saved, extra), *[_DIGEST] * saves]
        results = self._on_host(run, [*visible, *kept], inputs, self._inputs)
        outputs = [*map(_unpacked, results, visible)]
        return outputs, ([*inputs], results[: plan.visible], results[plan.visible :])

    def backward(self, residuals: Any, gradients: Arrays, wanted: Flags) -> list[Array | None]:
        step, plan = self._step, self._plan
        inputs, visible, extra = residuals
        saved = plan.record.select_saved((), plan.outputs)[1]
        pending = iter(extra)
        outputs = [
            visible[k] if k < plan.visible and not _is_lacking(y) else next(pending)
            for k, y in enumerate(saved)
            if y
        ]

        def run(dy: list[Any], chosen: list[bool], *arrays: Array) -> list[Array | None]:
            given = step._spread(arrays[: len(inputs)])
            kept = spread(arrays[len(inputs) : -1], map(bool, saved))
            pairs = zip(dy, plan.outputs, strict=False)
            dy = [g if g is None else np.array(g, numpy_storage(y.dtype)) for g, y in pairs]
            wanted = spread(chosen, step._is_present, False)
            found = stateless.backward(self._new_call, dy, wanted, (given, kept), int(arrays[-1]))
            return [*itertools.compress(found, step._is_present)]

        described = [*self._inputs, *filter(None, saved), _DIGEST]
        return self._gradients(run, gradients, wanted, [*inputs, *outputs, extra[-1]], described)

    def backward_of(self, step: Step, gradients: Arrays, wanted: Flags) -> list[Array | None]:
        """The traced backward of a forward that ran at once, as under jax.jacrev."""
        return self._gradients(step.backward, gradients, wanted, [], [])

    def _gradients(
        self,
        run: Callable[..., Arrays],
        gradients: Arrays,
        wanted: Flags,
        others: Arrays,
        described: Sequence[Description],
    ) -> list[Array | None]:
        chosen = [w and x.dtype.is_float for w, x in zip(wanted, self._inputs, strict=True)]
        given = [g for g in gradients if g is not None]

        def pull(*arrays: Array) -> list[Array]:
            dy = spread(arrays[: len(given)], [g is not None for g in gradients])
            return [*itertools.compress(run(dy, chosen, *arrays[len(given) :]), chosen)]

        of_given = [Description(DTYPES[g.dtype.name], g.shape, CPU) for g in given]
        results = [*itertools.compress(self._inputs, chosen)]
        found = self._on_host(pull, results, [*given, *others], [*of_given, *described])
        return spread(map(_unpacked, found, results), chosen)

    @functools.cached_property
    def _plan(self) -> Call:
        return self._new_call()

    def _new_call(self) -> Call:
        step = self._step
        call = Call(step._record, NUMPY, Parameters(*_snapshot(self._parameters, np.asarray)))
        call.prepare(self._step._spread([*map(_placeholder, self._inputs)]))
        return call

    def _on_host(
        self,
        function: Callable[..., Arrays],
        results: Sequence[Description],
        arrays: Arrays,
        described: Sequence[Description],
    ) -> list[Array]:
        """Calls a function on NumPy arrays from inside a traced program.

        64-bit values travel as pairs of words, and the results are returned in that form. A
        callback's thread does not see a `with jax.enable_x64()`, and would round them.
        """

        def run(*words: Array) -> list[Array]:
            values = map(_from_words, words, described)
            return [_to_words(np.asarray(y, order="C")) for y in function(*values)]

        @jax.custom_jvp  # type: ignore[untyped-decorator]
        def opaque(*given: Array) -> Any:
            words = [
                jax.lax.bitcast_convert_type(x, np.uint32) if _is_wide(x) else x for x in given
            ]
            shapes = [_words_for(y) for y in results]
            return varying_together([*_callback(run, shapes, words)], given)

        def refuse(*_: Any) -> NoReturn:
            name = self._step.name
            raise OperatorError(f"{name} has no second derivative and no forward mode under JAX.")

        opaque.defjvp(refuse)
        return [*opaque(*arrays)]


def _callback(function: Callable[..., Arrays], results: Sequence[Any], arrays: Arrays) -> Any:
    """`pure_callback` can deadlock on a CPU, when it waits for the thread that it runs on."""
    if jax.default_backend() != "cpu":  # The other kind would be given a GPU's memory.
        return jax.pure_callback(function, results, *arrays, vmap_method="sequential")

    def fill(_context: Any, targets: Sequence[Any], *buffers: Any) -> None:
        for target, values in zip(targets, function(*map(np.asarray, buffers)), strict=True):
            np.copyto(np.asarray(target), values, casting="no")

    return buffer_callback(fill, results, vmap_method="sequential")(*arrays)


def _snapshot(value: Any, of_array: Callable[[Array], Array]) -> Any:
    """Copies the parameters, which the caller or forward may change before a later run."""
    if type(value) is dict:
        return {name: _snapshot(item, of_array) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_snapshot(item, of_array) for item in value)
    return of_array(value) if type(value) is np.ndarray else value


def _placeholder(description: Description) -> Array:
    """A NumPy array of that shape and dtype, which takes no memory."""
    return np.broadcast_to(np.zeros((), numpy_storage(description.dtype)), description.shape)


def _is_wide(array: Array) -> bool:
    return bool(array.dtype.itemsize == 8)


def _is_lacking(description: Description) -> bool:
    """Whether JAX, as it is now set, has no such dtype."""
    return description.dtype.numpy.itemsize == 8 and not jax.config.jax_enable_x64


def _narrow(description: Description) -> Description:
    name = description.dtype.name.replace("64", "32")
    return description._replace(dtype=DTYPES[name]) if _is_lacking(description) else description


def _words_for(description: Description) -> Any:
    dtype = numpy_storage(description.dtype)
    if dtype.itemsize == 8:
        return jax.ShapeDtypeStruct((*description.shape, 2), np.uint32)
    return jax.ShapeDtypeStruct(description.shape, dtype)


def _to_words(values: Array) -> Array:
    return (
        values.reshape(-1).view(np.uint32).reshape(*values.shape, 2) if _is_wide(values) else values
    )


def _from_words(words: Array, description: Description) -> Array:
    dtype = numpy_storage(description.dtype)
    values = np.asarray(words, order="C").reshape(-1).view(dtype).reshape(description.shape)
    values.flags.writeable = False
    return values


def _unpacked(words: Array, description: Description) -> Array:
    dtype = numpy_storage(description.dtype)
    return jax.lax.bitcast_convert_type(words, dtype) if dtype.itemsize == 8 else words
