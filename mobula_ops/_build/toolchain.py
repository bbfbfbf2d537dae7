"""Finds the C++ compiler and chooses its flags, without running it."""

from __future__ import annotations

import functools
import hashlib
import os
import platform
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from .. import config
from .._compiler.request import Device
from .._errors import NoCompilerError
from .._source.flags import expanded, named_files
from .._source.source import digest_of_file, refuse_unsafe_math

OPENMP_FLAG = "-fopenmp"

_FLAGS = (
    "-std=c++17",
    "-shared",
    "-fPIC",
    "-pipe",
    # Old sources say `register`, which C++17 dropped.
    "-Wno-register",
    # Otherwise a function that ends without its `return` gives garbage, or crashes.
    "-Werror=return-type",
    # Otherwise statics inside templates are shared between separately built libraries.
    "-fvisibility=hidden",
    # The Python side treats `char` as int8, but on Arm it is unsigned by default.
    "-fsigned-char",
    # These two flags let loops with inline math vectorise. Unlike -ffast-math, they change no
    # result.
    "-fno-math-errno",
    "-fno-trapping-math",
    # Unloading a library while OpenMP's threads are alive crashes the process at exit.
    "-Wl,-z,nodelete",
    # A missing definition is then an error of the build, not a crash in the middle of a call.
    "-Wl,-z,defs",
)
# By default g++ does not vectorise a loop that needs more than ten run-time overlap checks, and a
# loop over five arrays can need more.
# If it peeled a loop until its pointers were aligned, a vectorised sum would depend on addresses.
# A printed kernel may compute an integer ahead of the branch that needs it. Where that overflows
# and is not used, g++ must not conclude that the loop has ended.
# A short loop that straddles two cache lines may take twice as long.
# One late pass takes a tenth of a large derivative's build, and finds nothing there.
_GCC_FLAGS = (
    "-fno-aggressive-loop-optimizations",
    "--param=vect-max-version-for-alias-checks=200",
    "--param=vect-max-peeling-for-alignment=0",
    "-falign-loops=64",
    "-fno-gcse-after-reload",
)

DEBUG_FLAGS = ("-g", "-DMOBULA_DEBUG_BUILD=1")
# These flags send calls of memcpy, memmove and memset through the checks in mobula/debug/hooks.h.
_WATCH_FLAGS = (
    *(f"-fno-builtin-{name}" for name in ("memcpy", "memmove", "memset")),
    "-Wl,--wrap=memcpy,--wrap=memmove,--wrap=memset",
    "-U_FORTIFY_SOURCE",
)
# These flags insert the thread sanitiser's calls without linking its runtime library. The option
# bypasses the compiler's driver, through -Wp or -Xclang, because the driver would add the library.
_GCC_HOOKS = ("-Wp,-fsanitize=thread", "-Wno-tsan")
_CLANG_HOOKS = ("-Xclang", "-fsanitize=thread", "-mllvm", "-tsan-instrument-read-before-write")

_ENVIRONMENT = (
    "LIBRARY_PATH",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "CCC_OVERRIDE_OPTIONS",
    "LD_RUN_PATH",
)
_LIBRARY_FOLDERS = (
    *("/usr/local/lib", "/usr/local/lib64"),
    *(f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/lib64", "/usr/lib"),
)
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
    # Whether a kernel is built from the text that our compiler prints for it.
    rewrites: bool
    # "cpu", "cuda" or "hip".
    backend: str = "cpu"
    # The GPU's architecture, or a value for -march. Empty means this machine's CPU.
    architecture: str = ""
    # (config.NVCC, config.CUDA_DIR) or (config.HIPCC, "").
    gpu_compiler: tuple[str, str] = ("", "")
    # Whether a GPU's kernel also has a function that serves many items of a list.
    for_lists: bool = False

    @property
    def device(self) -> Device:
        """What our compiler prints its text for."""
        if self.backend != "cpu":
            return Device.GPU
        return Device.CPU if self.optimise and not self.debug else Device.ANY

    def for_host(self) -> Settings:
        """The settings for this machine's CPU, if these are a GPU's."""
        if self.backend == "cpu":
            return self
        return Settings(self.compiler, self.debug, self.optimise, True, self.rewrites)


def current_settings() -> Settings:
    return Settings(
        config.CXX,
        config.DEBUG,
        config.USING_OPTIMIZATION,
        config.USING_OPENMP,
        config.REWRITE_KERNELS,
    )


class Toolchain(NamedTuple):
    command: tuple[str, ...]
    flags: tuple[str, ...]
    # Everything else that affects the binary: the compiler's files, its environment and the CPU.
    identity: tuple[object, ...]
    backend: str = "cpu"


def host_toolchain(settings: Settings) -> Toolchain:
    command = find_compiler(settings.compiler)
    refuse_unsafe_math(command)
    flags = [*_FLAGS, "-O0" if not settings.optimise else "-O1" if settings.debug else "-O3"]
    if platform.machine() in ("x86_64", "aarch64"):
        flags.append(f"-march={settings.architecture or 'native'}")
    if settings.debug:
        flags += [*DEBUG_FLAGS, *_WATCH_FLAGS]
    if settings.openmp:
        flags.append(OPENMP_FLAG)
    programs = [path for word in command if (path := which(word))]
    identity = (
        [program_identity(path) for path in programs],
        [os.environ.get(name) for name in _ENVIRONMENT],
        (_GCC_FLAGS, _GCC_HOOKS, _CLANG_HOOKS),
        cpu_identity(),
        flag_digests([word for word in command if not which(word)]),
    )
    return Toolchain(command, tuple(flags), identity)


def flag_digests(flags: Sequence[str]) -> list[str]:
    """The digests of the files that these flags add to a build, such as static libraries."""
    folders = (*os.environ.get("LIBRARY_PATH", "").split(os.pathsep), *_LIBRARY_FOLDERS)
    return [*map(digest_of_file, named_files(flags, folders))]


def is_gcc(version: str) -> bool:
    """`version` is what the compiler prints for --version."""
    return "Free Software Foundation" in version


def family_flags(toolchain: Toolchain, version: str) -> tuple[str, ...]:
    """The flags that differ between g++ and clang++. `version` is the output of --version."""
    is_watched = _WATCH_FLAGS[0] in toolchain.flags
    if is_gcc(version):
        return _GCC_FLAGS + (_GCC_HOOKS if is_watched else ())
    return _CLANG_HOOKS if is_watched else ()


@functools.cache
def cpu_identity() -> tuple[str, ...]:
    """The CPU properties that -march=native depends on.

    They are part of the cache key, so that machines with different CPUs can share a cache.
    """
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
    """Returns the compiler's command, with the program as an absolute path.

    `setting` is either a program, whose path may hold spaces, or a command such as `ccache g++`.
    """
    try:
        words = [setting] if which(setting) else shlex.split(setting)
    except ValueError:
        words = []
    # "g++" is the default setting, so it falls back to any C++ compiler that is installed.
    candidates = ["g++", "clang++", "c++"] if setting == "g++" else words[:1]
    for candidate in candidates:
        if path := which(candidate):
            return (os.path.abspath(path), *expanded(words[1:]))
    raise NoCompilerError(
        f"The C++ compiler {setting!r} was not found. Install g++ (`apt install g++`, "
        "`dnf install gcc-c++` or `conda install cxx-compiler`) or clang++, or name another in "
        "the CXX environment variable or in mobula.config.CXX."
    )


def which(name: str) -> str | None:
    """Like shutil.which. Importing shutil would add a tenth to the time of a warm start."""
    folders = [""] if os.sep in name else os.get_exec_path()
    paths = (os.path.join(folder, name) for folder in folders)
    return next((p for p in paths if os.path.isfile(p) and os.access(p, os.X_OK)), None)


def program_identity(path: str) -> tuple[object, ...]:
    """Identifies a program's version from its file, because a warm start must not run it."""
    status = os.stat(path)
    try:
        with open(path, "rb") as file:
            start = hashlib.sha256(file.read(1 << 16)).hexdigest()
    except PermissionError:
        start = ""
    return os.path.realpath(path), status.st_size, status.st_mtime_ns, start
