"""Gives a `__global__` function the launcher for an operator, from `grid`, `block` and `shared`."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._errors import ArgumentTypeError, ArgumentValueError, summary
from ..._kernels.cuda import CudaKernel
from ..._kernels.kernel import Kernel
from ..._kernels.shapes import Definition, Length, literal
from ..._source.cuda_declarations import Launch
from .parser import ShapeSignature, mistake, parse_length

_FUNCTIONS = {
    "//": "::mobula_cuda::quotient",
    "%": "::mobula_cuda::modulo",
    "min": "::mobula_ops::math::min",
    "max": "::mobula_ops::math::max",
}


class Geometry(NamedTuple):
    """Each size is an expression, as in a signature."""

    grid: tuple[str, ...]
    block: tuple[str, ...]
    shared: str


def read_geometry(is_cuda: bool, grid: Any, block: Any, shared: Any) -> Geometry | None:
    """Checks the arguments of `from_kernel`."""
    if not is_cuda:
        if (grid, block, shared) != (None, None, 0):
            raise ArgumentValueError(
                "from_kernel(): `grid`, `block` and `shared` are only for a __global__ function."
            )
        return None
    if grid is None or block is None:
        raise ArgumentTypeError(
            "from_kernel(): a __global__ function needs `grid` and `block`, as in "
            'grid="(n + 255) // 256", block=256.'
        )
    return Geometry(
        _sizes(grid, "grid", 3), _sizes(block, "block", 3), *_sizes(shared, "shared", 1)
    )


def _sizes(given: Any, parameter: str, most: int) -> tuple[str, ...]:
    sizes = given if isinstance(given, tuple | list) else [given]
    are_sizes = all(isinstance(x, str) or hasattr(x, "__index__") for x in sizes)
    if not (are_sizes and 1 <= len(sizes) <= most):
        raise ArgumentTypeError(
            f"from_kernel(): '{parameter}' must be an integer or an expression"
            f"{', or a tuple of up to three' * (most > 1)}, not {summary(given)}."
        )
    return tuple(x if isinstance(x, str) else str(int(x)) for x in sizes)


def launcher_for(
    kernel: CudaKernel, geometry: Geometry, shapes: ShapeSignature, results: set[str]
) -> Kernel:
    """It may write only to the arrays that are named in `results`."""
    declaration = kernel._declaration
    own = {x.name for x in declaration.templates} | {x.name for x in declaration.parameters}
    own |= {x.name + y.suffix for x in declaration.parameters for y in x.fields}
    arrays = {x.name for x in declaration.parameters if x.form in ("pointer", "accessor")}
    axes = (axis for x in (*shapes.inputs, *shapes.outputs) for axis in x.lengths)
    lengths = {y.text for x in (*axes, *(d.length for d in shapes.definitions)) for y in x.names()}
    lengths |= {x.name for x in shapes.definitions}
    further: dict[str, None] = {}

    def spelt(text: str) -> str:
        length = parse_length(text)
        for use in length.names():
            if use.text not in (own | lengths) - arrays:
                reason = f"'{use.text}' is neither a length nor a number of {kernel.__name__}."
                raise mistake(text, use.start, reason)
            further.update({} if use.text in own else {use.text: None})
        return _in_cpp(length)

    grid, block = (tuple(map(spelt, x)) for x in geometry[:2])
    shared = spelt(geometry.shared)
    return kernel.launcher(Launch(grid, block, shared, (*further,), frozenset(arrays - results)))


def with_vector_axes(kernel: CudaKernel, shapes: ShapeSignature) -> ShapeSignature:
    """The array of a `float3*` must have 3 as its last axis, so a name there is defined as 3."""
    widths = {x.name: x.length for x in kernel._declaration.parameters if x.form == "pointer"}
    added: dict[str, Definition] = {}
    for array in (x for x in (*shapes.inputs, *shapes.outputs) if x.axes is not None):
        width, last = widths.get(array.name), (*array.lengths[-1:], literal(1))[0]
        if not width or last.text == width:
            continue
        length = literal(int(width))
        is_free = last.is_name and array.star != len(array.lengths) - 1
        is_free &= all(x.name != last.text for x in shapes.definitions)
        if (
            not is_free
            or added.setdefault(last.text, Definition(last.text, last.start, length)).length
            != length
        ):
            reason = f"'{array.name}' holds vectors, so its last axis must be {width}."
            raise shapes.mistake(array.start, reason)
    return shapes._replace(definitions=(*added.values(), *shapes.definitions))


def _in_cpp(length: Length) -> str:
    operands, operation = [*map(_in_cpp, length.operands)], length.operation
    if operation is None:
        return f"::std::int64_t({length.text})"
    if operation in _FUNCTIONS:
        return f"{_FUNCTIONS[operation]}({', '.join(operands)})"
    return (
        f"(-{operands[0]})" if operation == "negative" else f"({f' {operation} '.join(operands)})"
    )
