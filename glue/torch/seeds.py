"""Makes seeds with torch's own functions, so that every tracer and transform can follow them."""

from __future__ import annotations

from typing import Any

import torch

from mobula_ops._errors import ArgumentTypeError
from mobula_ops._memory.protocol import Array
from mobula_ops._operators.frameworks import WRONG_SEED
from mobula_ops.glue.torch import recomputing


def drawn(beside: Array | None) -> Array:
    recomputing.refuse_new_seed()
    seed = torch.randint(-(2**31), 2**31, (2,), dtype=torch.int32, device=_device(beside))
    return _shared(seed, beside)


def fixed(seed: Any, beside: Array | None) -> Array:
    """`full` takes a symbolic integer, and on a GPU it needs no copy from the host."""
    signed = seed - 2**64 if isinstance(seed, int) and seed >= 2**63 else seed
    return from_tensor(torch.full((), signed, dtype=torch.int64, device=_device(beside)), beside)


def from_tensor(seed: Array, beside: Array | None) -> Array:
    if seed.numel() == 1 and not (seed.is_floating_point() or seed.is_complex()):
        seed = seed.reshape(()).long()
        seed = torch.stack([seed, seed >> 32]).int()
    if seed.shape != (2,) or seed.dtype != torch.int32:
        raise ArgumentTypeError(WRONG_SEED.format(dtype=seed.dtype, shape=tuple(seed.shape)))
    return seed if beside is None else _shared(seed.to(beside.device), beside)


def _device(beside: Array | None) -> Any:
    return None if beside is None else beside.device


def _shared(seed: Array, beside: Array | None) -> Array:
    """Beside a DTensor, every process takes the first one's seed, so that their results agree."""
    mesh = getattr(beside, "device_mesh", None)
    if mesh is None or hasattr(seed, "device_mesh"):
        return seed
    return torch.distributed.tensor.distribute_tensor(seed, mesh)
