"""Which compiler builds a kernel, and with which flags. Nothing here runs it."""

from __future__ import annotations

import functools
import hashlib
import os
import platform
import shlex
from typing import NamedTuple

from .. import config
from .._errors import NoCompilerError
from .._source.source import refuse_unsafe_math

OPENMP_FLAG = "-fopenmp"

_FLAGS = (
    "-std=c++17",
    "-shared",
    "-fPIC",
    "-pipe",
    # Old sources say `register`, which C++17 dropped.
    "-Wno-register",
    # Otherwise statics inside templates are shared between separately built libraries.
    "-fvisibility=hidden",
    # Python takes `char` for int8, which on Arm it is not by default.
    "-fsigned-char",
    # With inline math, these two are all that vectorising needs, and they change no result.
    "-fno-math-errno",
    "-fno-trapping-math",
    # Unloading a library while OpenMP's threads are alive crashes the process at exit.
    "-Wl,-z,nodelete",
    # A missing definition is then an error of the build, not a crash in the middle of a call.
    "-Wl,-z,defs",
)
# By default g++ gives up on a loop that needs more than ten overlap checks, which five arrays do.
_GCC_FLAGS = ("--param=vect-max-version-for-alias-checks=200",)

DEBUG_FLAGS = ("-g", "-DMOBULA_DEBUG_BUILD=1")
# These let mobula/debug/hooks.h see the C library's copies too.
_WATCH_FLAGS = (
    *(f"-fno-builtin-{name}" for name in ("memcpy", "memmove", "memset")),
    "-Wl,--wrap=memcpy,--wrap=memmove,--wrap=memset",
    "-U_FORTIFY_SOURCE",
)
# The sanitiser's calls without its library. g++'s driver does not look at what -Wp passes on.
_GCC_HOOKS = ("-Wp,-fsanitize=thread", "-Wno-tsan")
_CLANG_HOOKS = ("-Xclang", "-fsanitize=thread", "-mllvm", "-tsan-instrument-read-before-write")

_ENVIRONMENT = ("LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX")
_CPU_FIELDS = (
    "vendor_id",
    "cpu family",
    "model",
    "flags",
    "CPU implementer",
    "CPU part",
    "Features",
)


class Settings(NamedTuple):
    """The part of mobula.config that changes a binary."""

    compiler: str
    debug: bool
    optimise: bool
    openmp: bool
    # "cpu", "cuda" or "hip".
    backend: str = "cpu"
    # The GPU's, or a CPU's other than this one.
    architecture: str = ""
    gpu_compiler: tuple[str, str] = ("", "")


def current_settings() -> Settings:
    return Settings(config.CXX, config.DEBUG, config.USING_OPTIMIZATION, config.USING_OPENMP)


class Toolchain(NamedTuple):
    command: tuple[str, ...]
    flags: tuple[str, ...]
    # What else decides the binary: the compiler's own files, its environment and the CPU.
    identity: tuple[object, ...]
    backend: str = "cpu"


def host_toolchain(settings: Settings) -> Toolchain:
    command = find_compiler(settings.compiler)
    refuse_unsafe_math(command)
    flags = [*_FLAGS, "-O0" if not settings.optimise else "-O1" if settings.debug else "-O3"]
    if platform.machine() in ("x86_64", "aarch64"):
        flags.append(f"-march={settings.architecture or 'native'}")
    flags += [*DEBUG_FLAGS, *_WATCH_FLAGS] * settings.debug + [OPENMP_FLAG] * settings.openmp
    programs = [path for word in command if (path := which(word))]
    identity = (
        [program_identity(path) for path in programs],
        [os.environ.get(name) for name in _ENVIRONMENT],
        (_GCC_FLAGS, _GCC_HOOKS, _CLANG_HOOKS),
        cpu_identity(),
    )
    return Toolchain(command, tuple(flags), identity)


def family_flags(toolchain: Toolchain, version: str) -> tuple[str, ...]:
    """What g++ and clang++ spell differently, given what the compiler says to --version."""
    is_watched = _WATCH_FLAGS[0] in toolchain.flags
    if "Free Software Foundation" in version:
        return _GCC_FLAGS + _GCC_HOOKS * is_watched
    return _CLANG_HOOKS * is_watched


@functools.cache
def cpu_identity() -> tuple[str, ...]:
    """What -march=native depends on, so that machines can share one cache."""
    fields = [platform.machine()]
    try:
        with open("/proc/cpuinfo") as file:
            for line in file:
                if not line.strip():
                    break
                if line.partition(":")[0].strip() in _CPU_FIELDS:
                    fields.append(line.strip())
    except OSError:
        fields.append(platform.node())
    return tuple(fields)


def find_compiler(setting: str) -> tuple[str, ...]:
    """`setting` is a program, whose path may hold spaces, or a command such as `ccache g++`."""
    try:
        words = [setting] if which(setting) else shlex.split(setting)
    except ValueError:
        words = []
    # The default stands for whichever C++ compiler there is.
    candidates = ["g++", "clang++", "c++"] if setting == "g++" else words[:1]
    for candidate in candidates:
        if path := which(candidate):
            return (os.path.abspath(path), *words[1:])
    raise NoCompilerError(
        f"The C++ compiler {setting!r} was not found. Install g++ (`apt install g++`, "
        "`dnf install gcc-c++` or `conda install cxx-compiler`) or clang++, or name another in "
        "the CXX environment variable or in mobula.config.CXX."
    )


def which(name: str) -> str | None:
    """As shutil's, whose import would add a tenth to a warm start."""
    folders = [""] if os.sep in name else os.get_exec_path()
    paths = (os.path.join(folder, name) for folder in folders)
    return next((p for p in paths if os.path.isfile(p) and os.access(p, os.X_OK)), None)


def program_identity(path: str) -> tuple[object, ...]:
    """Tells versions apart without starting the program, which a warm start must not do."""
    status = os.stat(path)
    try:
        with open(path, "rb") as file:
            start = hashlib.sha256(file.read(1 << 16)).hexdigest()
    except PermissionError:
        start = ""
    return os.path.realpath(path), status.st_size, status.st_mtime_ns, start
