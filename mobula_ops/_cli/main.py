"""Reads the command line. The exit status is 0 for success, 1 for a failure and 2 for misuse."""

from __future__ import annotations

import argparse
import importlib
import logging
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from .._dtypes import DTYPES, DType
from .._errors import MobulaError
from .._prebuilt.targets import cpu_targets
from .._version import __version__


def main(words: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(words)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("mobula_ops").setLevel(
        logging.DEBUG if arguments.verbose else logging.WARNING
    )
    try:
        return importlib.import_module(f".{arguments.task}", __package__).run(arguments) or 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (MobulaError, OSError) as error:
        print(f"mobula {arguments.task}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("mobula", description="Tools for mobula_ops operators.")
    parser.add_argument("--version", action="version", version=f"mobula_ops {__version__}")
    parser.add_argument("-v", "--verbose", action="store_true", help="log each compiler command")
    tasks = parser.add_subparsers(dest="task", required=True)

    def task(name: str, purpose: str) -> argparse.ArgumentParser:
        return tasks.add_parser(name, help=purpose, description=purpose)

    new = task("new", "write an operator folder with a kernel, its signature and a test")
    new.add_argument("name", help="such as MyOp, or path/to/MyOp")
    task("flags", "print the flags that an editor needs, as a compile_flags.txt")
    task("doctor", "check the compilers, OpenMP, CUDA, the frameworks and the cache")
    inspect = task("inspect", "list a folder's kernels and operators, and which loops have lanes")
    build = task("build", "compile a folder's kernels into FOLDER/prebuilt, to ship with it")
    export = task("export", "compile operators into a library that needs no Python")
    for command in (inspect, build):
        command.add_argument("folder", type=_folder, help="an operator folder")
    export.add_argument(
        "folders",
        nargs="+",
        type=_folder_or_name,
        metavar="FOLDER",
        help="or a built-in operator's name",
    )
    export.add_argument(
        "-o",
        dest="output",
        type=_output,
        required=True,
        metavar="DIR",
        help="the folder to write",
    )
    for command in (inspect, build, export):
        default = "float32" if command is inspect else "float32,float64"
        command.add_argument("--dtypes", type=_dtypes, default=default, help=f"default: {default}")
    instead = inspect.add_mutually_exclusive_group()
    instead.add_argument(
        "--forward", action="store_true", help="print each kernel as the toolkit reads it instead"
    )
    instead.add_argument(
        "--backward", action="store_true", help="print the C++ of each derived gradient instead"
    )
    instead.add_argument(
        "--cuda",
        nargs="?",
        const="",
        type=_gpu,
        metavar="ARCH",
        help="show registers, spills and shared memory instead; default: this GPU, or else sm_90",
    )
    inspect.add_argument(
        "--lanes",
        action="store_true",
        help="with --forward or --backward: show loops in SIMD lanes",
    )
    everything = ",".join(cpu_targets())
    for command in (build, export):
        command.add_argument("--cpu", type=_cpus, default=everything, help=f"default: {everything}")
        command.add_argument("--run", metavar="SCRIPT", help="also build what this script calls")
        command.add_argument(
            "--partial", action="store_true", help="leave out what cannot be built, and do not fail"
        )
        command.add_argument(
            "--cuda", type=_gpus, default=[], help="such as sm_80,sm_90; default: none"
        )
    cache = task("cache", "describe or empty the cache of compiled kernels")
    cache.add_argument("action", choices=["info", "clear"])
    return parser


def _listed(text: str, pattern: str, expected: str) -> list[str]:
    names = [*dict.fromkeys(name.strip() for name in text.split(","))]
    for name in names:
        if not re.fullmatch(pattern, name):
            raise argparse.ArgumentTypeError(f"{name!r} is not {expected}")
    return names


def _folder(text: str) -> str:
    if os.path.isfile(text):
        raise argparse.ArgumentTypeError(f"{text} is a file. Name the folder that holds it")
    return os.path.abspath(text)


def _folder_or_name(text: str) -> str:
    return _folder(text) if os.path.exists(text) else text


def _output(text: str) -> Path:
    path = Path(os.path.abspath(text))
    if not re.fullmatch(r"[A-Za-z]\w*", path.name, re.ASCII):
        raise argparse.ArgumentTypeError(f"{path.name!r} cannot start the name of a C function")
    return path


def _dtypes(text: str) -> list[DType]:
    return [DTYPES[name] for name in _listed(text, "|".join(DTYPES), f"one of {', '.join(DTYPES)}")]


def _cpus(text: str) -> list[str]:
    return _listed(text, "|".join(cpu_targets()), f"one of {', '.join(cpu_targets())}")


def _gpu(text: str) -> str:
    if text and len(_gpus(text)) > 1:
        raise argparse.ArgumentTypeError("name one architecture")
    return text.strip(", ")


def _gpus(text: str) -> list[str]:
    return _listed(text, r"sm_\d+[af]?", "a CUDA architecture, as sm_90 is")
