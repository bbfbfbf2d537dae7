"""Writes the source of a MOBULA_KERNEL that launches a `__global__` function."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ..._source.cuda_declarations import CudaDeclaration, CudaParameter, Launch
from ..._source.signature import CUDA_NAMESPACE
from ..._source.source import Source
from ..wrapper import template
from .device_code import Declaration, needed
from .preprocessing import OF_CUDA, OF_TORCH, macro_flags


def launcher_source(
    source: Source,
    device_code: Sequence[Declaration],
    includes: Sequence[str],
    kernel: CudaDeclaration,
    launch: Launch,
) -> Source:
    parameters = [f"::std::int64_t {name}" for name in launch.numbers]
    parameters += (y for x in kernel.parameters for y in _declared(x, launch.inputs))
    fields = {"kernel": kernel, "namespace": CUDA_NAMESPACE, "parameters": parameters}
    kept = needed(device_code, [kernel.name])
    return device_source(source, kept, includes, **fields, **launch._asdict())


def device_source(
    source: Source, code: Sequence[Declaration], includes: Sequence[str], **fields: Any
) -> Source:
    """It keeps the author's path and folders, so that errors name the author's files."""
    words = {word for x in code for word in x.uses}
    text = template("cuda_launcher.cpp.j2").render(
        {"kernel": None} | fields,
        includes=[*_includes(includes, words)],
        device_code="\n".join(dict.fromkeys(x.text for x in code)),
    )
    applied = {*macro_flags(source)}
    flags = (x for x in source.flags if x.rpartition(":")[2] not in applied and x not in applied)
    return source._replace(text=text, flags=(*flags,))


def _includes(headers: Sequence[str], words: Collection[str]) -> Iterator[tuple[str, bool]]:
    """The headers that device code may need, each with whether a CPU can use it too."""
    for header in headers:
        is_named = header.partition("/")[0] in words
        if OF_CUDA.fullmatch(header):
            if is_named or not header.startswith(("cub", "cudnn", "cusparse", "cufft", "thrust")):
                yield header, False
        elif is_named and not OF_TORCH.fullmatch(header):
            yield header, True


def _declared(parameter: CudaParameter, inputs: Collection[str]) -> list[str]:
    """The launcher's parameters for one of the kernel's."""
    name, form, element, is_const, length, default, fields = parameter
    if form == "struct":
        return [f"{x.element} {name}{x.suffix}" for x in fields]
    element = f"const {element}" if is_const or name in inputs else element
    kinds = {"pointer": f"{element}*", "accessor": f"::mobula_ops::View<{element}, {length}>"}
    return [f"{kinds.get(form, element)} {name}" + f" = {default}" * bool(default)]
