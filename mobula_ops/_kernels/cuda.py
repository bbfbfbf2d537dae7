"""The object that stands for one `__global__` function. `kernel[grid, block]` can be called.

A program with no CUDA imports this too, so what builds CUDA is imported only when it is needed.
"""

from __future__ import annotations

import functools
import keyword
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from .. import _upward
from .._errors import ArgumentTypeError, ArgumentValueError, NoCompilerError, summary
from .._prebuilt import known
from .._source.cuda_declarations import CudaDeclaration, Launch
from .._source.source import Source
from .._source.tokens import File
from .kernel import Kernel
from .unit import Units

if TYPE_CHECKING:
    import inspect

    from .._build.cuda.files import CudaFile


class CudaKernel(_upward.Stored):
    """A `__global__` function. Launch it as `kernel[grid, block](arguments)`."""

    def __init__(self, source: Source, file: CudaFile, declaration: CudaDeclaration) -> None:
        self.__name__, names = declaration.name, (x.name for x in declaration.parameters)
        self._label = source.relabel(declaration.file)
        self._place = f"{self._label}:{declaration.line}"
        self._text = f"{declaration.name}({', '.join(names)})"
        self.__doc__ = f"{self._text}\n\nDefined at {self._place}."
        self._source, self._file, self._declaration = source, file, declaration
        self._launchers: dict[Launch, Kernel] = {}
        # Plain arguments can go straight to the launcher.
        self._is_plain = not any(
            x.fields or (x.form == "pointer" and x.length) for x in declaration.parameters
        )

    def __getitem__(self, configuration: Any) -> Callable[..., None]:
        if not (isinstance(configuration, tuple) and len(configuration) in (2, 3)):
            raise ArgumentTypeError(
                f"{self.__name__}[...] takes a grid, a block and perhaps the bytes of shared "
                f"memory, not {summary(configuration)}."
            )
        grid, block = map(self._sizes, configuration, ("grid", "block"))
        shared = configuration[2:] or (0,)
        # A launcher that knows an axis to be 1 has one loop less.
        launcher = self.launcher(general_launch(len(grid), len(block)))._for_plans
        return functools.partial(self._call, launcher, (*grid, *block, *shared))

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ArgumentTypeError(
            f"{self.__name__} is a __global__ function, so it needs a grid and a block. Call it as "
            f"{self.__name__}[grid, block](...)."
        )

    def __repr__(self) -> str:
        return f"<CUDA kernel {self._text} at {self._place}>"

    @property
    def __signature__(self) -> inspect.Signature:
        """That of `kernel[grid, block]`."""
        from inspect import Parameter, Signature

        names = (x.name + "_" * keyword.iskeyword(x.name) for x in self._declaration.parameters)
        return Signature([Parameter(x, Parameter.POSITIONAL_OR_KEYWORD) for x in names])

    def launcher(self, launch: Launch) -> Kernel:
        """The ordinary kernel that makes such a launch."""
        if launch not in self._launchers:
            from .._build.cuda.launchers import launcher_source

            code, includes, *_ = self._file
            source = launcher_source(self._source, code, includes, self._declaration, launch)
            units = Units(source, origin=(self._source, launch.key(self.__name__)))
            # Messages name the author's function, and not a line of the launcher.
            name, _, file, line, *_ = self._declaration
            signatures = units["cpu"].contents.signatures
            signatures[name] = replace(signatures[name], file=File(file, self._label), line=line)
            self._launchers[launch] = Kernel(units, signatures[name])
        return self._launchers[launch]

    def _sizes(self, given: Any, what: str) -> Sequence[Any]:
        sizes = given if isinstance(given, tuple | list) else [given]
        if not (1 <= len(sizes) <= 3 and all(hasattr(x, "__index__") for x in sizes)):
            raise ArgumentTypeError(
                f"{self.__name__}[...]: the {what} must be an integer or a tuple of up to three, "
                f"not {summary(given)}."
            )
        return sizes

    def _call(self, launcher: Kernel, launch: Sequence[Any], /, *args: Any, **kwargs: Any) -> None:
        parameters = self._declaration.parameters
        if len(args) > len(parameters):
            raise ArgumentTypeError(
                f"{self._text} takes {len(parameters)} arguments, but {len(args)} were given."
            )
        if self._is_plain:
            launcher(*launch, *args, **kwargs)
            return
        given = dict(zip((x.name for x in parameters), args, strict=False))
        for name in given.keys() & kwargs.keys():
            raise ArgumentTypeError(f"{self.__name__}(): parameter '{name}' was given twice.")
        given |= kwargs
        for x in (x for x in parameters if x.form == "pointer" and x.length):
            shape = getattr(given.get(x.name), "shape", None)
            if shape is not None and (*shape[-1:],) != (int(x.length),):
                raise ArgumentValueError(
                    f"{self.__name__}(): parameter '{x.name}' points to vectors of {x.length} "
                    f"numbers, so its last axis must have that length. Its shape is {(*shape,)}."
                )
        launcher(*launch, **with_fields(self._declaration, given))


def file_of(source: Source) -> CudaFile:
    """With no compiler to read the source, a bundle may know its kernels' declarations."""
    from .._build.cuda.files import cuda_file, read_stored

    try:
        return cuda_file(source)
    except NoCompilerError:
        if source.path:
            known.look_in(os.path.dirname(source.path))
        for stored in filter(None, (x.cuda_file(source) for x in known.bundles())):
            return read_stored(stored)
        raise


def with_fields(kernel: CudaDeclaration, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, with each struct's dict replaced by an argument for each of its numbers."""
    found = dict(arguments)
    for x in (x for x in kernel.parameters if x.fields and x.name in arguments):
        given, wanted = dict(_numbers_in(found.pop(x.name), "")), [y.path for y in x.fields]
        if given.keys() != {*wanted}:
            raise ArgumentTypeError(
                f"{kernel.name}(): parameter '{x.name}' is a struct, so it takes a dict that has "
                f"{', '.join(y[1:] for y in wanted)}, and not {summary(arguments[x.name])}."
            )
        found |= {x.name + y.suffix: given[y.path] for y in x.fields}
    return found


def _numbers_in(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        yield from (y for key, x in value.items() for y in _numbers_in(x, f"{path}.{key}"))
    elif isinstance(value, tuple | list):
        yield from (y for k, x in enumerate(value) for y in _numbers_in(x, f"{path}[{k}]"))
    else:
        yield path, value


@functools.cache
def general_launch(grid_axes: int, block_axes: int) -> Launch:
    grid = tuple(f"mobula_grid_{x}" for x in "xyz"[:grid_axes])
    block = tuple(f"mobula_block_{x}" for x in "xyz"[:block_axes])
    return Launch(grid, block, "mobula_shared", (*grid, *block, "mobula_shared"))
