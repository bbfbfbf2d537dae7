"""A process's first call imports modules and builds things. Where that happens must not matter."""

import random
import signal

import pytest

import mobula

SOFTMAX = """
    import contextlib, mobula, torch
    from mobula_ops._kernels.kernel import _native
    _native.calls_left = 1  # The launcher, too, is loaded by the first call.
    x = torch.arange(4.0)
    def first(x):
        return mobula.op.Softmax(x)[0]
    def check():
        expected = torch.func.grad(lambda x: x.softmax(0)[0])(x)
        torch.testing.assert_close(torch.func.grad(first)(x), expected)
        leaf = x.clone().requires_grad_()
        torch.testing.assert_close(torch.autograd.grad(first(leaf), leaf)[0], expected)
        from mobula_ops.glue.torch.tensors import TENSORS
        assert TENSORS.owns_memory(torch.ones(2), False)
        assert bool(TENSORS.key_of([x])) == hasattr(torch.Tensor, "__dlpack_c_exchange_api__")
"""


@pytest.mark.needs("torch")
def test_the_first_call_may_be_inside_any_of_torchs_modes(python):
    code = """
    import os
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch._subclasses import FakeTensorMode
    def inside(mode, function=lambda: first(torch.ones(2))):
        with mode:
            function()
    size = mobula.load_source("MOBULA_FUNC int one(const float* x) { return 1; }").one
    for name, start in {
        "grad": lambda: torch.func.grad(first)(x),
        "vmap": lambda: torch.vmap(first)(x[None]),
        "a kernel in grad": lambda: torch.func.grad(lambda y: size(x) * y.sum())(x),
        "make_fx": lambda: make_fx(first)(x),
        "fake": lambda: inside(FakeTensorMode()),
        "a kernel in fake": lambda: inside(FakeTensorMode(), lambda: size(x)),
        "meta": lambda: inside(torch.device("meta")),
        "inference": lambda: inside(torch.inference_mode()),
        "compile": lambda: torch.compile(first, backend="eager")(x),
    }.items():
        if os.fork() == 0:
            start(), check(), print(name, end=",", flush=True), os._exit(0)
        assert os.wait()[1] == 0, name
    """
    assert python(SOFTMAX + code).count(",") == 9


@pytest.mark.needs("torch")
def test_ctrl_c_at_any_step_of_registering_with_torch_spoils_nothing(python):
    code = """
    import itertools, os, sys
    torch.func.grad(lambda x: x.sum())(x)
    mobula.load_source("MOBULA_FUNC int one() { return 1; }").one()
    def attempt(target):
        steps = itertools.count()
        def interrupt(frame, event, _):
            name, file = frame.f_code.co_name, frame.f_code.co_filename
            is_import = "glue/torch" in file and name == "<module>"
            is_step = name in ("<module>", "define", "impl", "register_fake")
            if (is_import or is_step and "torch/library.py" in file) and next(steps) == target:
                raise KeyboardInterrupt
        sys.settrace(interrupt)
        try:
            first(x)
            return 2
        except KeyboardInterrupt:
            check()
            return 0
    for target in itertools.count():
        if os.fork() == 0:
            os._exit(attempt(target))
        if status := os.waitstatus_to_exitcode(os.wait()[1]):
            break
    print(status, target > 10)
    """
    assert python(SOFTMAX + code) == "2 True"


def interrupts(call, count=1500):
    """Raises KeyboardInterrupt at random moments of the call, and yields after each."""
    choose = random.Random(0)
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    remaining = signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        for _ in range(count):
            try:
                signal.setitimer(signal.ITIMER_REAL, choose.uniform(1e-4, 4e-4))
                for _ in range(1000):  # A destructor may swallow the interrupt.
                    call()
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                yield
    finally:
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, *remaining)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("is_autocasting", [False, True])
def test_ctrl_c_leaves_torchs_modes_as_they_were(is_autocasting):
    import torch

    x = torch.ones(4)
    with torch.autocast("cpu", enabled=is_autocasting):
        mobula.op.Softmax(x)
        modes = {
            (torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"))
            for _ in interrupts(lambda: mobula.op.Softmax(x))
        }
    assert modes == {(True, is_autocasting)}


@pytest.mark.needs("mxnet")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_leaves_mxnet_recording():
    mx = mobula.glue.import_mxnet()
    x = mx.nd.ones(4)
    with mx.autograd.record():
        mobula.op.Softmax(x)
        states = {mx.autograd.is_recording() for _ in interrupts(lambda: mobula.op.Softmax(x), 500)}
    assert states == {True}


def test_a_child_that_is_forked_during_any_import_of_the_first_call_can_call_kernels(
    python, tmp_path
):
    code = """
        import os, signal, sys, threading, mobula
        def one(name):
            return getattr(mobula.load_source("MOBULA_FUNC int %s() { return 1; }" % name), name)()
        paused, resumed = threading.Semaphore(0), threading.Semaphore(0)
        def pause(event, details):
            if event == "exec" and threading.current_thread() is thread:
                if details[0].co_filename.endswith(("compiler.py", "jinja2/nodes.py", "shutil.py")):
                    paused.release(), resumed.acquire()
        thread = threading.Thread(target=one, args=("parent",))
        sys.addaudithook(pause)
        thread.start()
        while thread.is_alive():
            if paused.acquire(timeout=0.1):
                if os.fork() == 0:
                    signal.alarm(60)
                    os._exit(one("child"))
                print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
                resumed.release()
    """
    results = python(code, env={"MOBULA_CACHE_DIR": tmp_path / "cache"}).split()
    assert len(results) >= 3
    assert {*results} == {"1"}


def test_a_forked_child_does_not_keep_the_lock_of_a_build_that_is_killed(python, tmp_path):
    code = """
        import fcntl, os, pathlib, signal, sys, threading, time
        from mobula_ops._build.cache import Cache
        holding = threading.Event()
        def build():
            with Cache(pathlib.Path.cwd()).lock("ab"):
                holding.set(), time.sleep(100)
        threading.Thread(target=build).start()
        holding.wait()
        if os.fork() == 0:
            signal.alarm(30)
            fcntl.flock(os.open("locks/ab", os.O_RDWR), fcntl.LOCK_EX)
            print("free", flush=True), os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    assert python(code, status=-signal.SIGKILL) == "free"


@pytest.mark.needs("torch")
def test_threads_may_define_one_operator_at_once(python):
    code = """
        import sys, threading, warnings, mobula, torch
        from concurrent.futures import ThreadPoolExecutor
        warnings.simplefilter("error", mobula.MobulaWarning)
        sys.setswitchinterval(1e-5)
        together = threading.Barrier(4)
        def define(k):
            together.wait(30)
            text = "template <class T> MOBULA_DEVICE T f%d(T x) { return x; }"
            return mobula.elementwise(text % k)
        with ThreadPoolExecutor(4) as pool:
            print(sum(len([*pool.map(define, [k] * 4)]) for k in range(50)))
    """
    assert python(code) == "200"
