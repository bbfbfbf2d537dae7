"""Counts what kernels would do to a GPU's memory, by running them in the emulator.

The emulator has one multiprocessor, so 256 rows here are like 34,000 on an H100. For each pass this
prints its launches, the busy threads of the narrowest, the sectors of 32 bytes that its warps
touch, the fewest that could hold the same bytes, its global atomics and their part of the sectors,
and its scratch memory as a multiple of the inputs and outputs. With nvcc, it also prints the
registers and the spilled bytes for sm_90.
"""

import contextlib
import ctypes
import functools
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from emulation import EMULATOR, emulating

import mobula
from mobula_ops._build import forward, resources
from mobula_ops._build.gpu_toolchain import gpu_toolchain
from mobula_ops._errors import NoCompilerError

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
HEADINGS = (
    *("Pass", "Launches", "Threads", "Sectors", "Least", "Ratio", "Atomics"),
    *("Their sectors", "Scratch", "Registers", "Spilled"),
)


class Launch(ctypes.Structure):
    """As in emulator/counting.cpp."""

    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in (
            "blocks",
            "threads",
            "busy_blocks",
            "busy_threads",
            "requests",
            "sectors",
            "least_sectors",
            "atomics",
            "atomic_sectors",
        )
    )


class Pass(NamedTuple):
    results: list[Any]
    launches: list[Launch]
    # The bytes of all the arrays that its kernels take, apart from its inputs and its results.
    scratch: int
    # The requests for the libraries that were built for it.
    built: list[Any]

    def total(self, count):
        return sum(getattr(x, count) for x in self.launches)


@functools.cache
def counter():
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/counting.so"
        flags = "-std=c++17", "-O2", "-shared", "-fPIC"
        subprocess.run(["g++", *flags, EMULATOR / "counting.cpp", "-o", path], check=True)
        library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    library.add_array.argtypes = [ctypes.c_size_t] * 2
    library.launch_number.argtypes = [ctypes.c_size_t]
    library.launch_number.restype = ctypes.POINTER(Launch)
    return library


def counted(cupy, function, known):
    """`function` gives a list of arrays, and `known` are those that it is given."""
    library, address, arrays = counter(), cupy.ndarray.data, {}

    def noted(array):
        arrays.setdefault(array.ctypes.data, array)
        library.add_array(array.ctypes.data, array.nbytes)
        return address.fget(array)

    library.forget_all()
    with (
        mock.patch.object(cupy.ndarray, "data", property(noted)),
        mock.patch.object(forward, "_compiled", wraps=forward._compiled) as compiled,
    ):
        results = [*function()]
    found = itertools.takewhile(bool, map(library.launch_number, itertools.count()))
    for x in (x for x in (*known, *results) if x is not None):
        arrays.pop(x.ctypes.data, None)
    launches = [Launch.from_buffer_copy(x.contents) for x in found]
    built = [call.args[0] for call in compiled.call_args_list]
    return Pass(results, launches, sum(x.nbytes for x in arrays.values()), built)


def passes(op, arrays, parameters=()):
    """Counts the forward and the backward pass. The first output is its own gradient."""
    with emulating("counting_nvcc") as cupy:
        given, kept = [*map(cupy.asarray, arrays)], []

        def run():
            y, pullback = mobula.vjp(op, *given, **dict(parameters))
            kept.append(pullback)
            return y if isinstance(y, tuple) else [y]

        first = counted(cupy, run, given)
        y, *others = first.results
        dy = (y, *[None] * len(others)) if others else y
        return first, counted(cupy, lambda: kept[0](dy), [*given, *first.results])


def drawn(*shapes):
    random = np.random.default_rng(0)
    return [random.uniform(0, 1, shape).astype("f4") for shape in shapes]


def with_rows(name, vectors, columns, rows=256):
    kernel = getattr(mobula.load_file(BENCHMARKS / "plain_rows.cpp"), name)
    inputs = ", ".join(["x[n, c]", "w[c]", "b[c]"][: 1 + vectors])
    op = mobula.from_kernel(kernel, f"{inputs} -> y[n, c]", publish=False)
    return op, drawn((rows, columns), *[columns] * vectors)


def from_benchmarks(module):
    with mock.patch("sys.path", [str(BENCHMARKS), *sys.path]):
        return __import__(module, fromlist=["_"])


def library_layer_norm(columns, rows=256):
    return mobula.op.LayerNorm, drawn((rows, columns), columns, columns)


def softmax_with_groups(columns):
    text = from_benchmarks("sources").SOFTMAX_IN_FOUR_CALLS
    return mobula.from_kernel(text, "x[*n, c] -> y[*n, c]", publish=False), drawn((256, columns))


def deformable_attention():
    sources = from_benchmarks("sources")
    text, signature = sources.DEFORMABLE_ATTENTION, sources.ATTENTION_SIGNATURE
    arrays = drawn((8, 64, 64, 32), (32, 8, 16, 2), (32, 8, 16))
    return mobula.from_kernel(text, signature, publish=False), arrays


def integers(limit, *shape, dtype="i8"):
    return np.random.default_rng(0).integers(1, limit, shape).astype(dtype)


def sequences():
    u, delta, decay, *others = drawn(*[(2, 160, 64)] * 2, (160, 16), *[(2, 64, 16)] * 2, 160)
    return [u, delta, -decay, *others]


def gaussians():
    centres, conics, opacities, colours = drawn((60, 2), (60, 3), 60, (60, 3))
    lists = np.arange(5) * 50, integers(60, 200)
    return [
        32 * centres,
        conics / 100 + np.float32([0.02, 0, 0.02]),
        opacities / 4,
        colours,
        *lists,
    ]


# The inputs and the parameters of each kernel in benchmarks/ported_kernels/, at a small size.
PORTED = {
    "rope": (drawn((2, 64, 32, 2), (64, 32, 2)), {}),
    "group_points": ([*drawn((2, 8, 256)), integers(256, 2, 32, 32, dtype="i4")], {}),
    "chamfer": (drawn((2, 512, 3), (2, 64, 3)), {}),
    "selective_scan": (sequences(), {}),
    "ctc": ([-drawn((50, 16, 32))[0], integers(32, 16, 20)], {}),
    "heat": ([x / 5 for x in drawn((64, 64), (64, 64))], {"steps": 10}),
    "splat": (gaussians(), {"H": 32, "W": 32}),
    "upfirdn": (drawn((1, 4, 32, 32), (4, 4)), {"up": 2, "down": 1, "pad": 2}),
    "attention": (drawn(*[(5, 64, 32)] * 3), {}),
}


def ported(name):
    text = (BENCHMARKS / "ported_kernels" / f"{name}.cpp").read_text()
    signature = text.partition("\n")[0].removeprefix("// ")
    return mobula.from_kernel(text, signature, publish=False), *PORTED[name]


def broadcast_formula():
    text = "template <typename T> MOBULA_DEVICE T scaled_by_row(T a, T b) { return a * b; }"
    return mobula.elementwise(text), drawn((256, 1024), 1024)


CASES = {
    f"{name}, {columns} columns": functools.partial(case, columns)
    for name, case in {
        "LayerNorm": functools.partial(with_rows, "layer_norm", 2),
        "RMSNorm": functools.partial(with_rows, "rms_norm", 1),
        "Softmax": functools.partial(with_rows, "softmax", 0),
        "The library's LayerNorm": library_layer_norm,
        "Softmax with groups": softmax_with_groups,
    }.items()
    for columns in (1024, 4096)
}
CASES |= {"A broadcast formula": broadcast_formula, "Deformable attention": deformable_attention}
CASES |= {f"Ported {name}": functools.partial(ported, name) for name in PORTED}


def needs_of(built):
    """The most registers and spilled bytes of any kernel, if nvcc is there to say."""
    found = []
    with contextlib.suppress(NoCompilerError):
        for request in (x for x in built if x.settings.backend != "cpu"):
            settings = request.settings._replace(gpu_compiler=(mobula.config.NVCC, ""))
            real = request._replace(settings=settings, toolchain=gpu_toolchain(settings))
            functions = resources.resources_of(real)
            # That is the version which these calls launch, of a kernel that has two.
            found += [x for x in functions if "mobula_separate" in x.symbol] or functions
    return [max((getattr(x, y) for x in found), default="") for y in ("registers", "spilled_bytes")]


def row_for(name, one, own_bytes):
    sectors, least = one.total("sectors"), one.total("least_sectors")
    cells = [name, len(one.launches), min(x.busy_threads for x in one.launches), sectors, least]
    cells += [
        f"{sectors / least:.2f}",
        one.total("atomics"),
        one.total("atomic_sectors"),
        f"{one.scratch / own_bytes:.2f}",
    ]
    return "| " + " | ".join(map(str, [*cells, *needs_of(one.built)])) + " |"


def main(words):
    print("| " + " | ".join(HEADINGS) + " |\n" + "|---" * len(HEADINGS) + "|")
    # Only a kernel that is built shows its request, from which nvcc builds it again.
    with tempfile.TemporaryDirectory() as cache, mobula.config.TempConfig(CACHE_DIR=cache):
        for name in (x for x in CASES if any(word in x for word in words or [""])):
            op, arrays, *parameters = CASES[name]()
            first, second = passes(op, arrays, *parameters)
            own_bytes = sum(x.nbytes for x in (*arrays, *first.results))
            print(row_for(name, first, own_bytes))
            print(row_for("Its backward", second, own_bytes), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
