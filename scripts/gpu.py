"""Runs the tests, compute-sanitizer and the benchmarks on a GPU, within a limit of time.

It uses this Python and needs no network, since a GPU machine has its own builds of the frameworks.
Each stage writes to a file of its own as it goes, and a stage that fails does not stop the next.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
# The name by which pip knows each module. No stage works without the first kind.
NEEDED = {
    **{name: name for name in ("cffi", "pycparser", "jinja2", "numpy", "torch", "torchvision")},
    **{"pytest": "pytest", "hypothesis": "hypothesis", "scipy": "scipy"},
    **{"mpmath": "mpmath", "ml_dtypes": "ml_dtypes", "PIL": "pillow", "clang": "libclang"},
}
WANTED = {
    **{"xdist": "pytest-xdist", "pytest_timeout": "pytest-timeout"},
    **{name: name for name in ("cupy", "jax")},
}
# How long a stage that has run out of time gets to print its summary.
GRACE_SECONDS = 10


class Stage(NamedTuple):
    name: str
    # Its part of the time. What an earlier stage has not used is divided among the later ones.
    share: float
    command: Sequence[str]
    variables: Mapping[str, str] = {}


def stages() -> list[Stage]:
    pytest = [sys.executable, "-m", "pytest", "-v", "--tb=short", "-p", "no:cacheprovider"]
    pytest += ["--require=nvcc,torch on a GPU", "--report-at-once"]
    if importlib.util.find_spec("pytest_timeout"):  # Only a thread can end a wait for the GPU.
        pytest += ["--timeout=90", "--timeout-method=thread"]
    # Nearly all the time goes to nvcc, so there is a worker for each core. They share one cache.
    parallel = ["-n", "auto", "--maxprocesses=16"] if importlib.util.find_spec("xdist") else []
    hardware = [*pytest, "tests/test_gpu_hardware.py"]

    def sanitised(tool: str) -> Stage:
        options = ["--tool", tool, "--error-exitcode", "1", "--launch-timeout", "0"]
        options += ["--kernel-name", "kns=mobula"]
        command = ["compute-sanitizer", *options, *hardware, "-m", "gpu and sanitised"]
        # torch's allocator would hide a stray access within one of its large blocks.
        return Stage(tool, 1, command, {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})

    return [
        Stage("smoke", 1, [*hardware, "-m", "gpu", "-k", "smoke"]),
        Stage("hardware", 3, [*hardware, *parallel, "-m", "gpu"]),
        sanitised("memcheck"),
        sanitised("racecheck"),
        Stage("benchmarks", 2, [sys.executable, "benchmarks/gpu.py", "--profile"]),
        Stage("suite", 2, [*pytest, *parallel, "-m", "gpu", f"--ignore={hardware[-1]}"]),
    ]


def lacking(modules: Mapping[str, str]) -> list[str]:
    return [name for module, name in modules.items() if not importlib.util.find_spec(module)]


def run(stage: Stage, seconds: float, log: Path) -> str:
    """Returns the outcome in a few words."""
    toolkit = os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    programs = os.pathsep.join([os.environ.get("PATH", ""), toolkit])
    if not shutil.which(stage.command[0], path=programs):
        return f"not run, since {stage.command[0]} is missing"
    paths = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
    variables = {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # Several processes share the GPU.
        "OMP_WAIT_POLICY": "passive",
        "MOBULA_CACHE_DIR": str(ROOT / ".venvs/gpu-cache"),
        **os.environ,
        **stage.variables,
        "PYTHONPATH": os.pathsep.join(paths),
        "PATH": programs,
        "PYTHONUNBUFFERED": "1",
    }
    with log.open("w") as file:
        streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
        process = subprocess.Popen(
            stage.command, cwd=ROOT, env=variables, start_new_session=True, **streams
        )
    try:
        return "failed" if process.wait(max(seconds - GRACE_SECONDS, 1)) else "passed"
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        return "ran out of time"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def run_all(pending: Sequence[Stage], seconds: float, results: Path) -> bool:
    """Returns whether every stage has passed."""
    results.mkdir(parents=True, exist_ok=True)
    end, lines = time.monotonic() + seconds, []
    for k, stage in enumerate(pending):
        start, log = time.monotonic(), results / f"{stage.name}.txt"
        outcome = run(stage, (end - start) * stage.share / sum(x.share for x in pending[k:]), log)
        lines.append((outcome, f"{stage.name}: {outcome} ({time.monotonic() - start:.0f} s)\n"))
        (results / "summary.txt").write_text("".join(line for _, line in lines))
        ending = log.read_text(errors="replace").splitlines()[-15:] if log.exists() else []
        print(lines[-1][1], *(f"  {line[:200]}\n" for line in ending), sep="", flush=True)
    return all(outcome == "passed" for outcome, _ in lines)


def main(words: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("scripts/run.py gpu", description=__doc__)
    parser.add_argument("stages", nargs="*", help="run only these; default: all")
    parser.add_argument("--results", type=Path, default=Path("gpu-results"), metavar="FOLDER")
    parser.add_argument("--minutes", type=float, default=9.5, help="for all stages; default: 9.5")
    arguments, known = parser.parse_args(words), {stage.name: stage for stage in stages()}
    if unknown := [name for name in arguments.stages if name not in known]:
        parser.error(f"there is no stage {unknown[0]}, only {', '.join(known)}")
    if names := lacking(WANTED):
        print(f"Going on without {', '.join(names)}, and without what needs that.", flush=True)
    if names := lacking(NEEDED):
        sys.exit(
            f"This Python lacks some packages. Run: pip install {' '.join(names)}\n"
            "Without a network, bring their wheels, which `pip download` fetches elsewhere."
        )
    chosen = [known[name] for name in arguments.stages or known]
    sys.exit(0 if run_all(chosen, 60 * arguments.minutes, arguments.results) else 1)
