"""Forward mode and vmap, by a record's optional rules."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import torch

from mobula_ops._errors import OperatorError
from mobula_ops._memory.protocol import Array
from mobula_ops._operators.call import Call
from mobula_ops._operators.frameworks import adapter_for
from mobula_ops._operators.nested import spread
from mobula_ops._operators.record import Arrays, Flags, Operations, Parameters, Record
from mobula_ops.glue.torch import internals, recomputing
from mobula_ops.glue.torch.tensors import TORCH_DTYPES, is_float


def _apply(record: Record, inputs: Arrays, parameters: Parameters) -> Arrays:
    adapter: Any = adapter_for(torch.Tensor)
    return adapter.apply(record, inputs, parameters)  # type: ignore[no-any-return]


def _map(function: Callable[[Arrays], Arrays], tensors: Arrays, is_batched: Flags) -> Arrays:
    """torch.vmap, for lists that may hold None."""
    is_given = [x is not None for x in tensors]
    is_returned: list[bool] = []

    def of_item(*given: Array) -> Arrays:
        results = function(spread(given, is_given))
        is_returned[:] = [y is not None for y in results]
        return [*compress(results, is_returned)]

    dims = [0 if flag else None for flag in compress(is_batched, is_given)]
    return spread(torch.vmap(of_item, (*dims,))(*compress(tensors, is_given)), is_returned)


OPERATIONS = Operations(torch, _apply, lambda x, dtype: x.to(TORCH_DTYPES[dtype.name]), _map)


def tangents(call: Call, inputs: Arrays, given: Arrays) -> list[Array]:
    floats = [t if t is not None and is_float(t) else None for t in given]
    inputs = primals(inputs)
    # torch has turned forward mode off here, which would make an outer jvp see a constant.
    with internals.forward_mode(True):
        return call.tangents(OPERATIONS, inputs, floats)


def primals(tensors: Arrays) -> Arrays:
    # torch has only one level. A compiled function enters it without making it the default.
    unpack = functools.partial(torch.autograd.forward_ad.unpack_dual, level=0)
    return [x if x is None else unpack(x).primal for x in tensors]


def may_merge(record: Record, randomness: str) -> bool:
    """In one call for a whole batch, the items could not get the same random numbers."""
    return not (record.may_be_random and randomness == "same")


def following_randomness(
    record: Record, randomness: str, function: Callable[..., Arrays]
) -> Callable[..., Arrays]:
    """Makes each call of the function obey vmap's setting, as far as torch's CPU generator goes."""
    if not record.may_be_random or randomness == "different":
        return function
    if torch.compiler.is_compiling() or internals.is_in_fake_mode():  # A tracer runs nothing.
        refusing = recomputing.refusing_own_draws(
            f"{record.name} draws from torch's generator itself, so a compiled vmap cannot give it "
            "randomness='same'. Declare `random = True`, and draw from `self.seed`."
        )
        return refusing(function) if randomness == "same" else function
    generator = torch.default_generator
    start = generator.get_state()

    def run(*args: Any) -> Arrays:
        generator.set_state(start)
        outputs = function(*args)
        if randomness == "error" and not torch.equal(start, generator.get_state()):
            raise OperatorError(
                f"{record.name} is random. Give vmap randomness='different' or 'same'."
            )
        return outputs

    return run


def map_samples(
    function: Callable[..., Arrays], batch_size: int, in_dims: Sequence[int | None], tensors: Arrays
) -> tuple[tuple[Array, ...], int]:
    """The vmap rule that holds for any operator: a loop over the batch."""

    def sample(tensor: Array, dim: int | None, k: int) -> Array:
        if dim is None:
            return tensor
        # An empty batch still needs the shapes of the results, which a sample of zeros gives.
        return tensor.select(dim, k) if batch_size else tensor.sum(dim, dtype=tensor.dtype)

    results = [
        function(*(sample(t, dim, k) for t, dim in zip(tensors, in_dims, strict=True)))
        for k in range(max(batch_size, 1))
    ]
    return tuple(torch.stack(column)[:batch_size] for column in zip(*results, strict=True)), 0
