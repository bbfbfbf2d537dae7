"""Expands a CUDA file as nvcc would for the device, with no header but the author's own."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ..._errors import SourceError
from ..._source.source import MAIN_NAME, Source
from ..expansion import marked_parts
from ..folder import WRAPPER, filled
from ..processes import run
from ..toolchain import Toolchain

_MACROS = {
    **{"__CUDACC__": 1, "__NVCC__": 1, "__CUDA_ARCH__": 800, "CUDA_VERSION": 12040},
    **{"CUDART_VERSION": 12040, "__CUDACC_VER_MAJOR__": 12, "__CUDACC_VER_MINOR__": 4},
    **{"TORCH_VERSION_MAJOR": 2, "TORCH_VERSION_MINOR": 4},
    # This stands before a kernel's name, so it must be gone when the names are sought.
    **{f"C10_LAUNCH_BOUNDS_{k}(...)": "__launch_bounds__(__VA_ARGS__)" for k in (1, 2)},
    "C10_LAUNCH_BOUNDS_0": "",
}
# mobula/cuda/ stands in for these, even if the real ones are among the author's folders.
OF_TORCH = re.compile(r"(ATen|c10|torch|THC?|pybind11)/.*|Python\.h")
OF_CUDA = re.compile(
    r"(cub|thrust|cuda|cooperative_groups)/.*"
    r"|(cu(da|blas|dnn|rand|sparse|fft)\w*|cooperative_groups|mma|device_\w+|\w+_constants)\.h"
    r"|(vector|driver)_(types|functions)\.h"
)
_INCLUDE = re.compile(rb'#\s*include\s*["<]([\w./+-]{1,200})([">])')
_BEFORE, _AFTER = "mobula_stand_ins", "mobula_missing"


class Line(NamedTuple):
    # The compiler's name for the file.
    file: str
    number: int
    text: str


class Expanded(NamedTuple):
    lines: list[Line]
    # The headers that have been left out, and the author's own.
    left_out: list[str]
    own_headers: list[str]


def macro_flags(source: Source) -> list[str]:
    """Those of the source's flags, for any back end, that bear on its macros."""
    found = []
    for backend in ("cpu", "cuda"):
        words = iter(source.for_backend(backend).flags)
        for word in (x for x in words if x.startswith(("-D", "-U")) or x == "-include"):
            found += [word, next(words, "")] if word in ("-D", "-U", "-include") else [word]
    return found


def expand(source: Source, toolchain: Toolchain, folder: Path) -> Expanded:
    includes = [(x.decode(), end) for text in source.texts() for x, end in _INCLUDE.findall(text)]
    names, quoted = {x for x, _ in includes}, {x for x, end in includes if end == b'"'}
    for name in (x for x in names if x[0] != "/" and ".." not in PurePosixPath(x).parts):
        is_own = source.find_header(f'"{name}"', source.file) and "/" not in name
        stub = folder / (_BEFORE if _is_known(name) and not is_own else _AFTER) / name
        if not stub.parent.is_file():
            stub.parent.mkdir(parents=True, exist_ok=True)
            stub.touch()
    macros = [f"-D{name}={value}" for name, value in _MACROS.items()]
    with filled(folder, source, f'#include "{MAIN_NAME}"\n', toolchain) as search:
        # The first two flags lead to the toolkit's own headers, which a launcher includes anyway.
        folders = ["-I", _BEFORE, *search[2:], "-idirafter", _AFTER]
        options = ["-std=c++17", "-nostdinc", "-w", *folders, *macros, *macro_flags(source)]
        status, output = run(
            [*toolchain.command, *options, "-E", "-o", "expanded.ii", WRAPPER], folder
        )
    if status != 0:
        raise SourceError(f"{source.file.label} cannot be preprocessed:\n{source.relabel(output)}")
    found = Expanded([], [], [])
    for name, number, _, text in marked_parts((folder / "expanded.ii").read_bytes()):
        start, _, rest = name.partition("/")
        if start in (_BEFORE, _AFTER):
            found.left_out.append(rest)
        elif name != WRAPPER and not name.startswith("<"):
            found.own_headers.extend([name] * (name != MAIN_NAME))
            lines = enumerate(text.decode(errors="surrogateescape").split("\n")[1:], number)
            found.lines.extend(Line(name, k, line) for k, line in lines if line.strip())
    for name in (x for x in found.left_out if x in quoted):
        if not (_is_known(name) or _is_of_system(name, toolchain, folder)):
            raise SourceError(
                f'{source.file.label}: the header "{name}" cannot be found. Give its folder in '
                "`include_dirs`. If only host code needs it, remove the #include."
            )
    return found


def _is_known(header: str) -> bool:
    return bool(OF_TORCH.fullmatch(header) or OF_CUDA.fullmatch(header))


def _is_of_system(header: str, toolchain: Toolchain, folder: Path) -> bool:
    """A header of the author's may define macros that change a kernel, so none may be missing."""
    (folder / "probe.cpp").write_text(f"#if !__has_include(<{header}>)\n#error\n#endif\n")
    return run([*toolchain.command, "-fsyntax-only", "probe.cpp"], folder)[0] == 0
