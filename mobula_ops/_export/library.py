"""Links the printed passes with their kernels, and gives the files of an export."""

from __future__ import annotations

import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .. import config
from .._build import progress
from .._build.compiler import side_by_side
from .._build.processes import run
from .._build.toolchain import find_compiler
from .._build.wrapper import template
from .._dtypes import DTYPES
from .._errors import ArgumentValueError, CompileError
from .._kernels.native import keeps_no_state
from .._prebuilt.bundle import BundledLibrary, digest_of, entry_name
from .._source.facts import read_facts
from .._source.source import MAIN_NAME
from ..templates import INCLUDE_DIR
from .for_torch import graph_schema, own_schemas
from .package import Function
from .passes import Branch, Operator
from .printing import Linked, Needed, body_of, kernels_of
from .spelling import constant_of

# That of the header, of the package, and of the nodes that _operators/exported.py writes.
FORMAT_VERSION = 1
_FLAGS = ("-std=c++17", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread")
# A host keeps pointers into the library, and so do OpenMP's threads.
_LINKING = ("-Wl,-z,nodelete", "-Wl,-z,defs", "-ldl")
# The names that the library and its package take for themselves.
_RESERVED = ("register_torch", "xla_handler", "FORMAT", "LIBRARY", "mobula_call")

# Compiles a specialisation for a target, as for a bundle.
Compile = Callable[[Needed, str], tuple[BundledLibrary, bytes]]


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
    def __init__(self, name: str, targets: Mapping[str, Sequence[str]], compile: Compile) -> None:
        """`targets` has those of each back end, with the best first."""
        self._name, self._targets, self._compile = name, targets, compile
        self.operators: list[Operator] = []
        self._built: dict[object, list[tuple[BundledLibrary, bytes]] | CompileError] = {}
        self._kernels: list[_Kernel] = []
        self._linked: dict[object, Linked] = {}
        self._files: dict[str, bytes] = {}

    def compile(self, branches: Sequence[Branch]) -> list[CompileError | None]:
        """Compiles their kernels side by side, and gives each branch's first error."""
        needs = [*map(kernels_of, branches)]
        new = {_key(x): x for x in itertools.chain(*needs) if _key(x) not in self._built}
        jobs = [(x, target) for x in new.values() for target in self._targets[x.backend]]
        results = iter(side_by_side(lambda job: self._attempt(*job), jobs))
        for key, needed in new.items():
            own = [*itertools.islice(results, len(self._targets[needed.backend]))]
            built = [x for x in own if not isinstance(x, CompileError)]
            self._built[key] = _first_error(own) or built
        return [_first_error(self._built[_key(x)] for x in own) for own in needs]

    def add(self, operator: Operator) -> None:
        """Its branches have been compiled."""
        names = [*_RESERVED, *(name for x in (*self.operators, operator) for name in _names_of(x))]
        for name in (name for name in _names_of(operator) if names.count(name) > 1):
            raise ArgumentValueError(f"the export has another use for the name {name}.")
        forward = operator.forward
        own = (x.name for part in (forward.arguments, forward.parameters) for x in part)
        for name in (operator.name, *operator.outputs, *own):
            if not (name.isascii() and name.isidentifier()):
                raise ArgumentValueError(f"{name!r} is not a name that C allows.")
        self.operators.append(operator)

    def files(self) -> dict[str, bytes]:
        """By their names in the export's folder."""
        passes = [x for operator in self.operators for x in operator.passes]
        bodies = {x.name: body_of(x, self._link) for x in passes}
        values = {
            "name": self._name,
            "format": FORMAT_VERSION,
            "dtypes": [*DTYPES.values()],
            "has_gpu_code": "cuda" in self._targets,
            "min_parallel_work": int(config.MIN_PARALLEL_WORK),
            "compiled_name": MAIN_NAME,
            "files": [*self._files],
            "libraries": [*dict.fromkeys(x.builds for x in self._kernels)],
            "kernels": self._kernels,
            "operators": self.operators,
            "identities": {x.name: _identity(x) for x in self.operators},
            "functions": [*map(Function, self.operators)],
            "passes": passes,
            "bodies": bodies,
            **{x.__name__: x for x in (constant_of, own_schemas, graph_schema)},
        }
        header, source, hosts, package = (
            template(f"export/{name}.j2").render(values).encode()
            for name in ("header.h", "library.cpp", "hosts.py", "package.py")
        )
        library = self._linked_with({"mobula_header.h": header, "mobula_export.cpp": source})
        in_python = {"_hosts.py": hosts, "__init__.py": package}
        return {f"lib{self._name}.so": library, f"{self._name}.h": header, **in_python}

    def _attempt(self, needed: Needed, target: str) -> tuple[BundledLibrary, bytes] | CompileError:
        try:
            return self._compile(needed, target)
        except CompileError as error:
            return error

    def _link(self, needed: Needed) -> Linked:
        if (key := _key(needed)) not in self._linked:
            signature, built = needed.kernel._signature, self._built[key]
            if isinstance(built, CompileError):
                raise built
            self._files |= {record.file: data for record, data in built}
            first = built[0][0]
            index = first.entries.index(entry_name(signature.name, needed.values))
            facts = read_facts(first.facts[index])
            self._linked[key] = Linked(len(self._kernels), facts)
            builds = tuple(_Build(record.target, record.file) for record, _ in built)
            file_name = os.path.basename(needed.kernel._units.source.file.label)
            is_exclusive = not keeps_no_state(signature, facts)
            self._kernels.append(_Kernel(builds, index, is_exclusive, file_name))
        return self._linked[key]

    def _linked_with(self, sources: Mapping[str, bytes]) -> bytes:
        name = f"lib{self._name}.so"
        folders = (f"-I{x}" for x in (INCLUDE_DIR, INCLUDE_DIR.parent / "export"))
        command = [*find_compiler(config.CXX), *_FLAGS, *folders]
        command += ["mobula_export.cpp", "-o", name, f"-Wl,-soname,{name}", *_LINKING]
        with tempfile.TemporaryDirectory() as folder, progress.shown(name):
            for file, data in {**self._files, **sources}.items():
                Path(folder, file).write_bytes(data)
            status, output = run(command, Path(folder))
            if status != 0:
                raise CompileError(f"{name} cannot be linked:\n{output}")
            return Path(folder, name).read_bytes()


def _key(needed: Needed) -> object:
    return needed.kernel._units, needed.kernel._signature.name, needed.values, needed.backend


def _first_error(results: Iterable[object]) -> CompileError | None:
    return next((x for x in results if isinstance(x, CompileError)), None)


def _names_of(operator: Operator) -> list[str]:
    names = {x.name for x in operator.passes}
    return [*names | {x.partition("(")[0] for own in operator.passes for x in own_schemas(own)}]


def _identity(operator: Operator) -> str:
    """Two libraries give the same only if either can serve the other's graphs."""
    parts: list[object] = [graph_schema(operator.record)]
    for exported in operator.passes:
        kernels = (x.kernel._units for branch in exported.branches for x in kernels_of(branch))
        parts += [exported.purpose, exported.list_of_cases]
        parts += [x.identity for x in kernels]
    return f"{operator.name}_{digest_of(repr(parts).encode())}"
