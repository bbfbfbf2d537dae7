"""Matrix products on tensors. MKL leaves AMD's AVX-512 unused, so there oneDNN's are quicker."""

from __future__ import annotations

import functools

import torch

from mobula_ops._build.toolchain import cpu_identity
from mobula_ops._memory.protocol import Array
from mobula_ops.glue.torch import internals

# The shortest side, and the fewest multiplications, that repay oneDNN's packing.
_LEAST_SIDE, _LEAST_WORK = 32, 1 << 25


def matmul(a: Array, b: Array) -> Array:
    if (
        _is_unwatched()
        and _prefers_onednn()
        and torch.backends.mkldnn.enabled
        and _is_plain_matrix(a)
        and _is_plain_matrix(b)
        and a.dim() >= b.dim()
        and a.numel() * b.shape[-1] >= _LEAST_WORK
    ):
        weight = b.reshape(b.shape[-2:]).mT
        return internals.linear_by_onednn(a, weight, None, "none", [], "")
    return torch.matmul(a, b)


def _is_unwatched() -> bool:
    """Whether nothing differentiates, traces or casts, as is usual inside an operator."""
    return not (
        torch.compiler.is_compiling()
        or torch.is_grad_enabled()
        or torch.is_autocast_enabled("cpu")
        or internals.forward_level() >= 0
        or internals.is_jit_tracing()
        or internals.count_dispatch_modes()
        or internals.is_transformed()
    )


@functools.cache
def _prefers_onednn() -> bool:
    return (
        any("AuthenticAMD" in field for field in cpu_identity())
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and internals.linear_by_onednn is not None
    )


def _is_plain_matrix(x: Array) -> bool:
    """Whether this is one float32 matrix, which is contiguous by rows or by columns."""
    return bool(
        type(x) is torch.Tensor
        and (x.dtype is torch.float32 and x.is_cpu and x.dim() >= 2 and not x.is_neg())
        and min(x.shape[-2:]) >= _LEAST_SIDE
        and x.shape[:-2].numel() == 1
        and (x.is_contiguous() or x.mT.is_contiguous())
    )
