"""Sets up .venvs/, and runs the demo, the tests or the benchmarks. Needs Python and g++."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import gpu

ROOT = Path(__file__).resolve().parents[1]
PARALLEL = ("-n", "auto", "--maxprocesses=8", "--dist=worksteal")
NOT_SLOW = ("-m", "not slow")


@dataclass(frozen=True)
class Environment:
    name: str
    # The arguments of each `pip install`.
    installs: tuple[tuple[str, ...], ...]
    frameworks: tuple[str, ...]
    # What to take from conda-forge, Python included. If it is empty, this Python is used.
    conda_packages: tuple[str, ...] = ()

    @property
    def folder(self) -> Path:
        return ROOT / ".venvs" / self.name

    def prepare(self) -> None:
        stamp = self.folder / "installed"
        recipe = f"{self}\n{ROOT}\n{(ROOT / 'setup.cfg').read_text()}"
        if stamp.is_file() and stamp.read_text() == recipe:
            return
        print(f"Setting up {self.folder}, which may take a few minutes.", flush=True)
        if self.conda_packages:
            shutil.rmtree(self.folder, ignore_errors=True)
            place = ("--prefix", self.folder, "--override-channels", "--channel", "conda-forge")
            if subprocess.call(["micromamba", "create", "-qy", *place, *self.conda_packages]):
                sys.exit(f"micromamba could not install {' '.join(self.conda_packages)}.")
        elif not (self.folder / "bin/pip").exists():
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
        ("flatbuffers", "onnxruntime"),
        # Its metadata forbids NumPy 2, where mobula.glue.import_mxnet() makes it work.
        ("--no-deps", "mxnet==1.9.1"),
    ),
    (
        *("torch", "torchvision", "mxnet", "jax", "autograd"),
        *("IPython", "cv2", "joblib", "mypy", "onnxscript", "onnxruntime"),
    ),
)
# pip gives an older Python older packages, so only a new one sees what a new user gets.
_NEWEST = (("--upgrade", "-e", ".[test,jax]", "numpy", "jax", "cloudpickle"), ("libclang-ng",))
PYTHON_3_15 = Environment("python3.15", _NEWEST, ("jax",), ("python=3.15", "pip"))
# This is the newest Python for which conda-forge has torch. PyPI's takes several gigabytes.
PYTHON_3_14 = Environment(
    "python3.14", _NEWEST, ("jax", "torch"), ("python=3.14", "pip", "pytorch=*=cpu_generic*")
)
NO_MICROMAMBA = (
    "The tests on the newest Pythons need micromamba, which installs those from conda-forge. "
    "Put it on PATH, and run: python scripts/run.py newest"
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
# These depend most on the version of Python, and run on both of the newest.
ON_NEW_PYTHONS = ("foreign", "jax", "launcher", "new_pythons", "operators", "pickle", "processes")
WITH_NEW_PACKAGES = ("checks_in_graphs", "derived", "derived_uses", "jax_native", "kernel_calls")


def files(*subjects: str) -> list[str]:
    return [f"tests/test_{subject}.py" for subject in subjects]


def lint() -> None:
    folders = ("templates", "op_library", "examples", "tests")
    cpp = [str(p) for f in folders for kind in ("*.h", "*.cpp") for p in (ROOT / f).rglob(kind)]
    # Two are generated. The last has comments and encodings that are odd on purpose.
    exempt = ("/prebuilt/", "/export-1/", "/Encodings1/")
    cpp = [path for path in cpp if not any(name in path for name in exempt)]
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


def run_tests(environment: Environment, required: Sequence[str], *options: str) -> None:
    needs = ",".join([*environment.frameworks, *required])
    environment.run("pytest", "-q", *PARALLEL, f"--require={needs}", *options)


def test(required: list[str], runs_all: bool) -> None:
    prepare_for_tests()
    chosen = () if runs_all else NOT_SLOW
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor() as pool:
        # One binary serves every environment.
        os.environ["MOBULA_CACHE_DIR"] = cache
        NUMPY_1.prepare()
        # The larger one installs meanwhile.
        newer = pool.submit(lambda: (NUMPY_2.prepare(), lint()))
        run_tests(NUMPY_1, required, *chosen, *([] if runs_all else files(*TESTED_TWICE)))
        newer.result()
        run_tests(NUMPY_2, required, *chosen)
        if shutil.which("micromamba"):
            on_newest()
        else:
            print(NO_MICROMAMBA)


def on_newest() -> None:
    if not shutil.which("micromamba"):
        sys.exit(NO_MICROMAMBA)
    prepare_for_tests()
    os.environ.setdefault("MOBULA_CACHE_DIR", str(ROOT / ".venvs/newest-cache"))
    readme = "tests/test_docs.py::test_a_pages_code_runs_and_prints_what_it_shows[README.md]"
    for environment, tests in (
        (PYTHON_3_15, files(*WITH_NEW_PACKAGES)),
        (PYTHON_3_14, [readme, *files("kept_outputs")]),
    ):
        environment.prepare()
        # These bindings must derive each gradient themselves. The binaries can still be shared.
        for derived in Path(os.environ["MOBULA_CACHE_DIR"]).glob("*/*.cpp"):
            derived.unlink()
        run_tests(environment, (), *NOT_SLOW, *tests, *files(*ON_NEW_PYTHONS))


def on_megengine() -> None:
    if sys.version_info[:2] != (3, 10):
        sys.exit("MegEngine needs Python 3.10. Run: python3.10 scripts/run.py megengine")
    MEGENGINE.prepare()
    tests = files("megengine", "operators", "library", "random_graphs", "writes")
    chosen = "megengine or every_check"
    MEGENGINE.run("pytest", "-q", "-n", "auto", "--require=megengine", "-k", chosen, *tests)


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
    tasks = ["demo", "test", "newest", "torch", "benchmark", "gpu", "gpu-model", "megengine"]
    parser.add_argument("task", choices=tasks)
    parser.add_argument(
        "--require", action="append", default=[], help="a program whose tests must not be skipped"
    )
    parser.add_argument("--all", action="store_true", help="also run the slow tests, and all twice")
    arguments, others = parser.parse_known_args()
    if others and arguments.task not in ("benchmark", "gpu", "gpu-model", "torch"):
        parser.error(f"{arguments.task} takes no further arguments, such as {others[0]}")
    if arguments.task == "test":
        test(arguments.require, arguments.all)
    elif arguments.task == "newest":
        on_newest()
    elif arguments.task == "torch":
        on_torch(others)
    elif arguments.task == "gpu":
        gpu.main(others)
    elif arguments.task == "gpu-model":
        NUMPY_2.prepare()
        NUMPY_2.run("python", "tests/gpu_model.py", *others)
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
