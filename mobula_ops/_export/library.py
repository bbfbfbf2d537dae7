"""Links the printed passes with their kernels, and gives the files of an export."""

from __future__ import annotations

import itertools
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from .. import config
from .._build import progress
from .._build.compiler import side_by_side
from .._build.processes import run
from .._build.toolchain import find_compiler
from .._build.wrapper import TemplateValue, template
from .._dtypes import DTYPES
from .._errors import CompileError
from .._kernels.kernel import Kernel
from .._kernels.native import keeps_no_state
from .._prebuilt.bundle import BundledLibrary, entry_name
from .._source.facts import read_facts
from .._source.source import MAIN_NAME
from ..templates import INCLUDE_DIR
from .for_torch import Function, schema_of
from .passes import Pass
from .printing import Linked, body_of, constant_of

# That of the header's types and functions.
FORMAT_VERSION = 1
_FLAGS = ("-std=c++17", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread")
# A host keeps pointers into the library, and so do OpenMP's threads.
_LINKING = ("-Wl,-z,nodelete", "-Wl,-z,defs", "-ldl")

# Compiles a specialisation of a kernel for a target, as for a bundle.
Build = Callable[[Kernel, tuple[TemplateValue, ...], str], tuple[BundledLibrary, bytes]]


class _Build(NamedTuple):
    target: str
    file: str


class _Kernel(NamedTuple):
    """The fields of an exported::Kernel."""

    builds: tuple[_Build, ...]
    index: int  # type: ignore[assignment]
    is_exclusive: bool
    file_name: str


class Library:
    def __init__(self, name: str, targets: Sequence[str], build: Build) -> None:
        """The best target comes first."""
        self._name, self._targets, self._build = name, targets, build
        self._passes: list[Pass] = []
        self._bodies: list[list[str]] = []
        self._kernels: list[_Kernel] = []
        self._linked: dict[object, Linked] = {}
        self._files: dict[str, bytes] = {}

    def add(self, exported: Pass) -> None:
        self._bodies.append(body_of(exported, self._link))
        self._passes.append(exported)

    def files(self) -> dict[str, bytes]:
        """By their names in the export's folder."""
        header = self._rendered("header.h.j2").encode()
        return {
            f"lib{self._name}.so": self._compiled(header),
            f"{self._name}.h": header,
            "__init__.py": self._rendered("package.py.j2").encode(),
        }

    def _link(self, kernel: Kernel, values: tuple[TemplateValue, ...]) -> Linked:
        signature = kernel._signature
        if (key := (kernel._units, signature.name, values)) not in self._linked:
            built = side_by_side(lambda target: self._build(kernel, values, target), self._targets)
            self._files |= {record.file: data for record, data in built}
            first = built[0][0]
            index = first.entries.index(entry_name(signature.name, values))
            facts = read_facts(first.facts[index])
            self._linked[key] = Linked(f"kernel{len(self._kernels)}", facts)
            builds = tuple(_Build(record.target, record.file) for record, _ in built)
            is_free = signature.is_kernel and keeps_no_state(facts)
            file_name = os.path.basename(kernel._units.source.file.label)
            self._kernels.append(_Kernel(builds, index, not is_free, file_name))
        return self._linked[key]

    def _functions(self) -> list[Function]:
        """A backward pass follows its forward pass."""
        pairs = itertools.zip_longest(self._passes, self._passes[1:])
        return [
            Function(x, y if y and y.is_backward else None) for x, y in pairs if not x.is_backward
        ]

    def _rendered(self, name: str) -> str:
        return template(f"export/{name}").render(
            name=self._name,
            format=FORMAT_VERSION,
            dtypes=[*DTYPES.values()],
            constant_of=constant_of,
            compiled_name=MAIN_NAME,
            files=[*self._files],
            libraries=[*dict.fromkeys(x.builds for x in self._kernels)],
            kernels=self._kernels,
            passes=self._passes,
            bodies=self._bodies,
            schema_of=schema_of,
            functions=self._functions(),
        )

    def _compiled(self, header: bytes) -> bytes:
        source, name = self._rendered("library.cpp.j2").encode(), f"lib{self._name}.so"
        files = {**self._files, "mobula_header.h": header, "mobula_export.cpp": source}
        command = [*find_compiler(config.CXX), *_FLAGS, "-I", str(INCLUDE_DIR.parent / "export")]
        command += ["mobula_export.cpp", "-o", name, f"-Wl,-soname,{name}", *_LINKING]
        with tempfile.TemporaryDirectory() as folder, progress.shown(name):
            for file, data in files.items():
                Path(folder, file).write_bytes(data)
            status, output = run(command, Path(folder))
            if status != 0:
                raise CompileError(f"{name} cannot be linked:\n{output}")
            return Path(folder, name).read_bytes()
