"""Sets up .venvs/, and runs the demo, the tests or the benchmarks. Needs Python and g++."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import venv
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import gpu

ROOT = Path(__file__).resolve().parents[1]
PARALLEL = ("-n", "auto", "--maxprocesses=8", "--dist=worksteal")


@dataclass(frozen=True)
class Environment:
    name: str
    # The arguments of each `pip install`.
    installs: tuple[tuple[str, ...], ...]
    frameworks: tuple[str, ...]

    @property
    def folder(self) -> Path:
        return ROOT / ".venvs" / self.name

    def prepare(self) -> None:
        stamp = self.folder / "installed"
        recipe = f"{self.installs}\n{ROOT}\n{(ROOT / 'setup.cfg').read_text()}"
        if stamp.is_file() and stamp.read_text() == recipe:
            return
        print(f"Setting up {self.folder}. With PyTorch, that takes a few minutes.", flush=True)
        if not (self.folder / "bin/pip").exists():
            venv.create(self.folder, symlinks=True, with_pip=True)
        for arguments in self.installs:
            self.run("python", "-m", "pip", "install", "-qq", "--no-compile", *arguments)
        stamp.write_text(recipe)

    def run(self, program: str, *arguments: str) -> None:
        status = subprocess.call([self.folder / "bin" / program, *arguments], cwd=ROOT)
        if status != 0:
            sys.exit(f"{program} {' '.join(arguments)[:200]} failed in {self.name}.")


# MXNet imports unaided only on NumPy 1.23, which is why there are two.
NUMPY_1 = Environment("numpy1", (("-e", ".[mxnet,test]", "torch==2.13.0"),), ("torch", "mxnet"))
_TORCH = ("torch==2.14.1", "torchvision==0.29.1")
NUMPY_2 = Environment(
    "numpy2",
    (
        ("-e", ".[test,lint,jax]", "numpy>=2", *_TORCH, "autograd", "ipython", "requests"),
        ("cloudpickle", "joblib", "onnx", "onnxscript", "opencv-python-headless"),
        # Its metadata forbids NumPy 2, where mobula.glue.import_mxnet() makes it work.
        ("--no-deps", "mxnet==1.9.1"),
    ),
    (
        *("torch", "torchvision", "mxnet", "jax", "autograd"),
        *("IPython", "cv2", "joblib", "mypy", "onnxscript"),
    ),
)
MEGENGINE = Environment(
    "megengine", (("-e", ".[test]", "megengine==1.13.0", "numpy==1.23.5"),), ("megengine",)
)
# The oldest release of torch that is supported, one in between, and whichever is the newest.
TORCH_RELEASES = {"2.8": "torch==2.8.*", "2.11": "torch==2.11.*", "newest": "torch"}
# These depend most on the version of NumPy or torch, and run in both of the usual environments.
TESTED_TWICE = (
    "foreign",
    "kernel_calls",
    "launcher",
    "mxnet",
    "mxnet_graphs",
    "operators",
    "torch",
)


def lint() -> None:
    folders = ("templates", "op_library", "examples", "tests")
    cpp = [str(p) for f in folders for kind in ("*.h", "*.cpp") for p in (ROOT / f).rglob(kind)]
    # The first are generated, and the second have comments and encodings that are odd on purpose.
    cpp = [path for path in cpp if "/prebuilt/" not in path and "/Encodings1/" not in path]
    NUMPY_2.run("ruff", "check", ".")
    NUMPY_2.run("ruff", "format", "--check", ".")
    NUMPY_2.run("mypy", "-p", "mobula_ops", "-p", "mobula")
    NUMPY_2.run("lint-imports", "--no-cache")
    NUMPY_2.run("clang-format", "--dry-run", "--Werror", *cpp)


def prepare_for_tests() -> None:
    # Many tests start a process, and each would compile torch's sources again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Spinning threads would take the cores from the other test processes.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def test(required: list[str], runs_all: bool) -> None:
    prepare_for_tests()

    def run_tests(environment: Environment, *options: str) -> None:
        needs = ",".join([*environment.frameworks, *required])
        chosen = () if runs_all else ("-m", "not slow")
        environment.run("pytest", "-q", *PARALLEL, f"--require={needs}", *chosen, *options)

    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor() as pool:
        # One binary serves both environments.
        os.environ["MOBULA_CACHE_DIR"] = cache
        NUMPY_1.prepare()
        # The larger one installs meanwhile.
        newer = pool.submit(lambda: (NUMPY_2.prepare(), lint()))
        run_tests(
            NUMPY_1, *([] if runs_all else [f"tests/test_{name}.py" for name in TESTED_TWICE])
        )
        newer.result()
        run_tests(NUMPY_2)


def on_megengine() -> None:
    if sys.version_info[:2] != (3, 10):
        sys.exit("MegEngine needs Python 3.10. Run: python3.10 scripts/run.py megengine")
    MEGENGINE.prepare()
    names = ("megengine", "operators", "library", "random_graphs", "writes")
    files = [f"tests/test_{name}.py" for name in names]
    chosen = "megengine or every_check"
    MEGENGINE.run("pytest", "-q", "-n", "auto", "--require=megengine", "-k", chosen, *files)


def torch_environment(release: str) -> Environment:
    requirement = TORCH_RELEASES.get(release, f"torch=={release}.*")
    return Environment(f"torch-{release}", (("-e", ".[test]", requirement),), ("torch",))


def on_torch(releases: list[str]) -> None:
    """Runs every test that needs torch on each of these releases, and goes on after a failure."""
    prepare_for_tests()
    failed = []
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("MOBULA_CACHE_DIR", cache)
        for release in releases or TORCH_RELEASES:
            environment = torch_environment(release)
            try:
                environment.prepare()
                environment.run("python", "-c", "import torch; print('torch', torch.__version__)")
                environment.run("pytest", "-q", *PARALLEL, "--require=torch", "-m", "torch")
            except SystemExit:
                failed.append(release)
    if failed:
        sys.exit(f"The tests failed on torch {', '.join(failed)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["demo", "test", "torch", "benchmark", "gpu", "megengine"])
    parser.add_argument(
        "--require", action="append", default=[], help="a program whose tests must not be skipped"
    )
    parser.add_argument("--all", action="store_true", help="also run the slow tests, and all twice")
    arguments, others = parser.parse_known_args()
    if others and arguments.task not in ("benchmark", "gpu", "torch"):
        parser.error(f"only benchmark, gpu and torch take further arguments, such as {others[0]}")
    if arguments.task == "test":
        test(arguments.require, arguments.all)
    elif arguments.task == "torch":
        on_torch(others)
    elif arguments.task == "gpu":
        gpu.main(others)
    elif arguments.task == "megengine":
        on_megengine()
    elif arguments.task == "demo":
        NUMPY_1.prepare()
        NUMPY_1.run("python", "examples/demo.py")
    else:
        NUMPY_2.prepare()
        NUMPY_2.run("python", "-m", "pip", "install", "-qq", "-e", ".[benchmark]")
        NUMPY_2.run("python", "benchmarks/run.py", *others)


if __name__ == "__main__":
    main()
