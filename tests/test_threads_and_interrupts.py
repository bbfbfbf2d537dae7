"""Work that crosses threads: interrupts, threads that outlive the main one, and failures."""

import pytest

SQUARE = """template <typename T> MOBULA_KERNEL square_kernel(int64_t n, const T* x, T* y) {
  parfor(n, [&](int64_t i) { T h = x[i]; h = h * h; y[i] = h; });
}"""


@pytest.mark.parametrize("stage", ["reading.expressions:closure", "pipeline:remove_jumps"])
def test_ctrl_c_ends_a_derivation_and_the_next_one_is_whole(stage, python, tmp_path):
    """The signal is sent from inside a stage, and that stage must then never be completed."""
    script = f"""
        import os, pkgutil, signal, sys, threading, time
        import mobula, numpy as np

        module, _, path = sys.argv[1].partition(":")
        holder, _, name = path.rpartition(".")
        owner = pkgutil.resolve_name(f"mobula_ops._compiler.{{module}}:{{holder}}")
        original = getattr(owner, name)

        def endless(*arguments):
            os.kill(os.getpid(), signal.SIGINT)
            for _ in range(3000):
                time.sleep(0.01)
                if name == "closure":
                    arguments[0].ir.visit(arguments[1])
            print("the derivation went on")

        op, x = mobula.from_kernel({SQUARE!r}, "x[n] -> y[n]"), np.array([3.0])
        signal.signal(signal.SIGINT, signal.default_int_handler)
        setattr(owner, name, endless)
        try:
            mobula.vjp(op, x)
        except KeyboardInterrupt:
            print(threading.active_count())
        setattr(owner, name, original)
        print(*mobula.vjp(op, x)[1](1))
    """
    assert python(script, stage, env={"MOBULA_CACHE_DIR": tmp_path / "cache"}) == "1\n[6.]"


@pytest.mark.parametrize("start", ["", "import concurrent.futures.thread"])
def test_a_thread_that_outlives_the_main_one_can_build_and_derive(start, python, tmp_path):
    script = f"""
        import threading, mobula, numpy as np
        {start}

        def train():
            threading.main_thread().join()
            kernel = mobula.load_source({SQUARE!r}).square
            kernel.build("cpu", ["float"], ["double"])
            print(*mobula.vjp(mobula.from_kernel(kernel, "x[n] -> y[n]"), np.array([3.0]))[1](1))

        threading.Thread(target=train).start()
    """
    assert python(script, env={"MOBULA_CACHE_DIR": tmp_path / "cache"}) == "[6.]"


@pytest.mark.needs("torch")
def test_under_vmap_a_failure_on_another_thread_keeps_its_text(python):
    source = """MOBULA_KERNEL spin_kernel(int64_t n, const float* x, float* y) {
      parfor(n, [&](int64_t i) {
        CHECK(x[i] >= 0) << "negative input " << x[i];
        for (int64_t k = 0; k < x[i]; ++k) y[i] = math::sin(y[i] + 1);
      });
    }"""
    script = f"""
        import mobula, torch
        torch.set_num_threads(2)
        spin = torch.vmap(mobula.from_kernel({source!r}, "x[n] -> y[n]"))
        batch = torch.zeros(8, 1)
        batch[0], batch[7] = 5e6, -3
        for _ in range(5):
            try:
                spin(batch)
            except mobula.KernelError as error:
                print(str(error).startswith("spin()") and str(error).endswith("negative input -3"))
    """
    assert python(script).split() == ["True"] * 5
