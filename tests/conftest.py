import contextlib
import functools
import importlib.metadata
import importlib.util
import inspect
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from emulation import emulating
from frameworks import FRAMEWORKS, GPU_FRAMEWORKS, HOSTED_FRAMEWORKS
from hypothesis import settings

import mobula
from mobula_ops._build.gpu_toolchain import find_nvcc
from mobula_ops._kernels.kernel import _native
from mobula_ops._operators.frameworks import adapter_for

ROOT = Path(__file__).resolve().parents[1]
MODULES = (
    *("torch", "torchvision", "mxnet", "jax", "autograd", "megengine"),
    *("IPython", "cloudpickle", "cv2", "joblib", "mypy", "onnxscript", "onnxruntime"),
)

# The compiler verifies its IR after each pass, in child processes too.
os.environ["MOBULA_VERIFY_IR"] = "1"
# Most tests have small arrays, and would otherwise never run a kernel on several threads.
mobula.config.MIN_PARALLEL_WORK = int(os.environ.setdefault("MOBULA_MIN_PARALLEL_WORK", "0"))
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--require",
        default="",
        help="comma-separated modules and programs whose absence fails the run instead of skipping",
    )
    parser.addoption(
        "--report-at-once",
        action="store_true",
        help="print each failure as it happens, in case the run is killed before its summary",
    )


class ReportAtOnce:
    def pytest_runtest_logreport(self, report):
        if report.failed:
            print(f"\n{report.nodeid}\n{report.longreprtext}", file=sys.__stdout__, flush=True)


@functools.cache
def is_available(name):
    if name.endswith(" on a GPU"):
        framework = name.split()[0]
        if not (mobula.utils.list_gpus() and importlib.util.find_spec(framework)):
            return False
        module = importlib.import_module(framework)
        if framework == "jax":
            return module.default_backend() == "gpu"
        return module.context.num_gpus() > 0 if framework == "mxnet" else module.cuda.is_available()
    if name == "nvcc":
        with contextlib.suppress(mobula.CompileError):
            return bool(find_nvcc(mobula.config.NVCC, ""))
    if name in MODULES:
        return importlib.util.find_spec(name) is not None
    return shutil.which(name) is not None


def has_torch_before(*release):
    version = is_available("torch") and importlib.metadata.version("torch")
    return bool(version) and tuple(map(int, version.split(".")[:2])) < release


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*names): skip without these modules or programs")
    config.addinivalue_line("markers", "slow: repeats what CI tests, and runs only with --all")
    config.addinivalue_line("markers", "gpu: runs on a real GPU")
    config.addinivalue_line("markers", "sanitised: compute-sanitizer runs it on a GPU")
    config.addinivalue_line("markers", "torch: `scripts/run.py torch` runs it on several releases")
    if config.getoption("--report-at-once") and not hasattr(config, "workerinput"):
        config.pluginmanager.register(ReportAtOnce())
    required = filter(None, config.getoption("--require").split(","))
    if missing := [name for name in required if not is_available(name)]:
        raise pytest.UsageError(f"This run must test {', '.join(missing)}, which is not installed.")
    if has_torch_before(2, 11):  # Its own `nonzero` needs this too, even with fullgraph=True.
        os.environ["TORCHDYNAMO_CAPTURE_DYNAMIC_OUTPUT_SHAPE_OPS"] = "1"
    if is_available("mxnet"):
        mobula.glue.import_mxnet()


def pytest_itemcollected(item):
    needs = [name for marker in item.iter_markers("needs") for name in marker.args]
    if "torch" in (*needs, *vars(item.module)) or "torch" in inspect.getsource(item.function):
        item.add_marker("torch")


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        for name in marker.args:
            if not is_available(name):
                pytest.skip(f"needs {name}")


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache. Workers and child processes share this one."""
    if "MOBULA_CACHE_DIR" not in os.environ:
        base = tmp_path_factory.getbasetemp()
        base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
        os.environ["MOBULA_CACHE_DIR"] = mobula.config.CACHE_DIR = str(base / "kernels")


@pytest.fixture(scope="session", autouse=True)
def eager_launcher(shared_cache):
    """Every call that the launcher can make goes through it, the first one too."""
    _native.calls_left, _native.patience = 1, sys.maxsize
    assert _native.count_call(), "The tests need Python's headers."


@pytest.fixture(params=["launcher", "python"])
def both_paths(request):
    with mobula.config.TempConfig(USING_LAUNCHER=request.param == "launcher"):
        yield


@pytest.fixture(autouse=True)
def no_hidden_faults(caplog):
    """A build survives a fault of our compiler by using the author's text. A test must not."""
    yield
    for record in caplog.get_records("call"):
        assert "a fault in the toolkit" not in record.message


@pytest.fixture(autouse=True)
def own_names():
    """Each test starts with only the names that were published at import."""
    from mobula_ops._loading.published import KERNELS, OPERATORS

    registries = {KERNELS: set(KERNELS._origins), OPERATORS: set(OPERATORS._origins)}
    yield
    for registry, before in registries.items():
        for name in set(registry._origins) - before:
            registry.withdraw(name, registry.get(name))


def pytest_generate_tests(metafunc):
    if "framework" in metafunc.fixturenames:
        chosen = FRAMEWORKS + GPU_FRAMEWORKS * getattr(metafunc.module, "ON_GPU_TOO", False)
        chosen += HOSTED_FRAMEWORKS * getattr(metafunc.module, "HOSTED_TOO", False)
        values = [pytest.param(f, id=f.name, marks=f.marks) for f in chosen]
        metafunc.parametrize("framework", values, indirect=True)


@pytest.fixture
def framework(request):
    if request.param.name == "emulator":
        request.getfixturevalue("emulator")
    stack = contextlib.ExitStack()
    if "jax" in request.param.name:
        stack.enter_context(adapter_for(request.param.array_type).checking())
    # Only debug mode waits for a real GPU, so that a failure is raised by its own call.
    is_on_gpu = request.node.get_closest_marker("gpu") is not None
    expects_failure = is_on_gpu and "KernelError" in inspect.getsource(request.function)
    with stack, mobula.config.TempConfig(DEBUG=expects_failure):
        yield request.param


@pytest.fixture
def emulator():
    """A stand-in for CuPy, whose kernels take the GPU's path and then run on the CPU."""
    if mobula.utils.list_gpus():
        pytest.skip("the emulator cannot share a process with a real GPU")
    with emulating() as cupy:
        yield cupy


@pytest.fixture
def launch_log(emulator, tmp_path, monkeypatch):
    """Gives a function that reads the lines that the emulator has logged."""
    monkeypatch.setenv("EMULATOR_LOG", str(tmp_path / "log"))
    (tmp_path / "log").touch()
    return lambda: (tmp_path / "log").read_text().splitlines()


class Python:
    """Runs scripts in new processes, in the test's own folder."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []

    def start(self, code, *args, env=None, **options):
        script = self.folder / f"script_{len(self.started)}.py"
        script.write_text(textwrap.dedent(code), encoding="utf-8")
        # A machine without a network may have its packages on PYTHONPATH.
        inherited = filter(None, [os.environ.get("PYTHONPATH")])
        paths = os.pathsep.join([str(ROOT), str(ROOT / "tests"), *inherited])
        variables = {**os.environ, "PYTHONPATH": paths, **(env or {})}
        process = subprocess.Popen(
            [sys.executable, str(script), *map(str, args)],
            env={name: str(value) for name, value in variables.items() if value is not None},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **{"cwd": self.folder, **options},
        )
        self.started.append(process)
        return process

    def finish(self, process, status=0):
        out, self.stderr = process.communicate(timeout=180)
        assert process.returncode == status, out + self.stderr
        return out.strip()

    def __call__(self, code, *args, status=0, **options):
        return self.finish(self.start(code, *args, **options), status)


@pytest.fixture
def python(tmp_path):
    runner = Python(tmp_path)
    yield runner
    for process in runner.started:
        if process.poll() is None:
            process.kill()
            process.communicate()


@pytest.fixture
def command(python):
    """Runs `mobula` with these words."""
    return functools.partial(
        python, "import runpy; runpy.run_module('mobula_ops', run_name='__main__')"
    )


@pytest.fixture
def write(tmp_path):
    """Writes a file under the test's own folder, and returns its path."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        )
        return path

    return write
