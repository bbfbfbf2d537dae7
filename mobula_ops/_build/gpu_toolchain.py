"""Finds nvcc or hipcc and chooses its flags, without running it."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from .. import config
from .._errors import ArgumentValueError, NoCompilerError
from .._source.flags import expanded
from .toolchain import (
    DEBUG_FLAGS,
    Settings,
    Toolchain,
    find_compiler,
    flag_digests,
    program_identity,
    which,
)

# This flag lets kernels use std::max and std::numeric_limits. But nvcc then accepts any other
# constexpr host function too, and silently drops the parts of it that cannot run on a GPU.
# `unchecked_calls` finds such calls.
RELAXED_CONSTEXPR = "--expt-relaxed-constexpr"
_CONSTEXPR_CALL = re.compile(r'^.*calling a constexpr __host__ function\("([^"(]+).*$', re.M)
# The standard library's constexpr functions that are safe to call on a GPU.
_SAFE_CONSTEXPR = re.compile(
    r"max|min|minmax|clamp|lowest|infinity|epsilon|denorm_min|\w+_NaN|round_error"
    r"|size|data|begin|end|front|back|get|pair|make_pair|tuple|make_tuple|tie|forward|move"
    r"|initializer_list|is(nan|inf|finite)|signbit|operator ?(\[\]|=)"
)
_ARCHITECTURES = {"cuda": (r"sm_\d+[af]?", "sm_90"), "hip": (r"gfx[0-9a-f]+", "gfx90a")}
_HOST_FLAGS = ("-fPIC", "-fvisibility=hidden", "-fsigned-char", "-Wno-register")
_ENVIRONMENT = (
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "HIPCC_COMPILE_FLAGS_APPEND",
    "HIPCC_LINK_FLAGS_APPEND",
)
# Maps a phrase in the compiler's output to the advice that is added to the error.
_ADVICE = {
    "Unsupported gpu architecture": "This nvcc does not know this GPU. Name one that does in NVCC.",
    "unsupported GNU version": "This nvcc needs an older host compiler. Name one in CXX.",
    "unsupported clang version": "This nvcc needs another host compiler. Name one in CXX.",
    "exception specification is incompatible": (
        "This CUDA toolkit's headers clash with the system's newer glibc. Name a newer nvcc in "
        "NVCC, or build in a container of an older system."
    ),
    "calling a __host__ function": (
        "Mark a helper MOBULA_DEVICE, and put code that only a CPU can run under `#if !USING_CUDA`."
    ),
    "is undefined in device code": (
        "A GPU cannot point to a host function or constant. Mark the function MOBULA_DEVICE, or "
        "pass a copy of the constant, as in std::max(x, +kLimit)."
    ),
    "cannot find -lcudart_static": (
        "Install the CUDA runtime too, as `pip install cuda-toolkit[nvcc,cudart,cccl]` does."
    ),
}


def gpu_settings(host: Settings, architecture: str, backend: str | None = None) -> Settings:
    # MobulaOP programs say build("cuda") and choose the compiler with GPU_BACKEND.
    backend = "hip" if backend == "hip" else config.GPU_BACKEND
    compiler = (config.HIPCC, "") if backend == "hip" else (config.NVCC, config.CUDA_DIR)
    return host._replace(
        openmp=False, backend=backend, architecture=architecture, gpu_compiler=compiler
    )


def gpu_toolchain(settings: Settings) -> Toolchain:
    backend, architecture = settings.backend, settings.architecture
    pattern, example = _ARCHITECTURES[backend]
    if not (isinstance(architecture, str) and re.fullmatch(pattern, architecture)):
        raise ArgumentValueError(
            f"{architecture!r} is not an architecture for {backend}, as {example!r} is. "
            "mobula.config.GPU_BACKEND chooses between 'cuda' and 'hip'."
        )
    flags = ["-std=c++17", "-shared", "-O3" if settings.optimise else "-O0"]
    if settings.debug:
        flags += DEBUG_FLAGS
    if settings.for_lists:
        flags.append("-DMOBULA_WITH_LISTS")
    if backend == "hip":
        programs = [_find_hipcc(settings.gpu_compiler[0])]
        flags += [*_HOST_FLAGS, "-Wl,-z,nodelete", f"--offload-arch={architecture}", "-x", "hip"]
        flags.append("-Werror=return-type")
    else:
        programs = [find_nvcc(*settings.gpu_compiler), _host_compiler(settings.compiler)]
        flags += ["-x", "cu", f"-arch={architecture}", "-ccbin", programs[1]]
        if settings.debug:
            flags.append("-lineinfo")
        flags += [
            RELAXED_CONSTEXPR,
            # By default, a helper's call to host code only warns, and then misbehaves on the GPU.
            "--Werror=cross-execution-space-call",
            # A missing `return`, and a `return` without its value.
            "--diag-error=940,117",
            "--forward-unknown-to-host-compiler",
            f"-Xcompiler={','.join(_HOST_FLAGS)}",
            "-Xlinker=-z,nodelete,-z,defs,--exclude-libs,ALL",
        ]
        # NVIDIA's pip packages put their libraries in lib, but nvcc looks in lib64.
        libraries = Path(programs[0]).resolve().parents[1] / "lib"
        if (libraries / "libcudart_static.a").is_file():
            flags.append(f"-L{libraries}")
    added = [*expanded(" ".join(os.environ.get(name, "") for name in _ENVIRONMENT).split())]
    identity = (
        [*map(program_identity, programs)],
        [*map(os.environ.get, (*_ENVIRONMENT, "LIBRARY_PATH"))],
        (added, flag_digests(added)),
    )
    return Toolchain((programs[0],), tuple(flags), identity, backend)


def unchecked_calls(strict_output: str) -> list[str]:
    """The diagnostics about calls to constexpr host functions that are not known to be safe.

    `strict_output` is what nvcc prints when it runs without RELAXED_CONSTEXPR.
    """
    return [
        match[0].partition(". The experimental")[0]
        for match in _CONSTEXPR_CALL.finditer(strict_output)
        if not _SAFE_CONSTEXPR.fullmatch(match[1].rpartition("::")[2])
    ]


def advice_for(output: str) -> str:
    return "".join(f"\n{advice}" for symptom, advice in _ADVICE.items() if symptom in output)


def find_nvcc(setting: str, toolkit: str) -> str:
    for candidate in _nvcc_candidates(setting, toolkit):
        if path := which(candidate):
            return os.path.abspath(path)
    raise NoCompilerError(
        f"{setting!r} was not found{f' in {toolkit}' if toolkit else ''}, and GPU arrays need it. "
        "Install the CUDA toolkit 12.2 or later, for example with `pip install "
        '"cuda-toolkit[nvcc,cudart,cccl]"`, or say where it is in NVCC or CUDA_HOME.'
    )


def _nvcc_candidates(setting: str, toolkit: str) -> Iterator[str]:
    """The places to look for nvcc, in order.

    If the user has configured a place, no other is tried, so that a typo gives an error.
    """
    if setting != "nvcc" or toolkit:
        yield setting if setting != "nvcc" else os.path.join(toolkit, "bin", "nvcc")
        return
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        if folder := os.environ.get(variable):
            yield os.path.join(folder, "bin", "nvcc")
    yield "nvcc"
    for folder in sys.path:
        yield from map(str, sorted(Path(folder).glob("nvidia/*/bin/nvcc"), reverse=True))
    yield "/usr/local/cuda/bin/nvcc"


def _find_hipcc(setting: str) -> str:
    if path := which(setting) or (setting == "hipcc" and which("/opt/rocm/bin/hipcc")):
        return os.path.abspath(path)
    raise NoCompilerError(
        f"{setting!r} was not found. Install ROCm or `apt install hipcc`, or say where it is in "
        "mobula.config.HIPCC."
    )


def _host_compiler(setting: str) -> str:
    """The program for nvcc's -ccbin, which cannot take a command. `ccache g++ -O2` gives g++."""
    programs = [path for word in find_compiler(setting) if (path := which(word))]
    return programs[-1]
