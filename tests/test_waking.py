"""A small call stays on its caller's thread, unless the kernel could tell the difference."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mobula

THREADS = 4
PARAMETERS = "(int n, int c, const float* x, float* y, int* count)"
ROWS = "parfor(n, [&](int i) { for (int k = 0; k < c; ++k) y[i] += x[k]; });"
FOLLOW_THE_WORK = {
    "rows": ROWS,
    "groups": "parfor_group(n, [&](int i, Group g) {"
    "  const float sum = g.sum(c, [&](int k) { return x[k]; }); g.once([&] { y[i] = sum; }); });",
    "barrier": f"{ROWS} __syncthreads(); parfor(n, [&](int i) {{ y[i] *= 1; }});",
    "partial_sum": f"{ROWS} int own = 0; parfor(n, [&](int) {{ ++own; }}); atomic_add(own, count);",
}
# With each of these, what `count` ends as.
KEEP_THEIR_THREADS = {
    "asks": (f"{ROWS} if (get_thread_num() == 0) *count = get_num_threads();", THREADS),
    "meets": (f"{ROWS} parfor(n, [&](int) {{ __syncthreads(); }});", 0),
    "follows_data": (ROWS.replace("k < c", "k < c * int(x[0])"), 0),
    "opaque": (f"std::vector<int> unused(1); {ROWS}", 0),
}
BODIES = FOLLOW_THE_WORK | {name: body for name, (body, _) in KEEP_THEIR_THREADS.items()}
kernels = mobula.load_source(
    "#include <vector>\n"
    + "\n".join(f"MOBULA_KERNEL {k}_kernel{PARAMETERS} {{ {x} }}" for k, x in BODIES.items())
)
SQUARES = """template <typename T> MOBULA_KERNEL squares_kernel(int64_t n, const T* x, const T* w,
  T* y) { parfor(n, [&](int64_t i) { y[i] = w[0] * x[i] * x[i]; }); }"""
squares = mobula.from_kernel(SQUARES, "x[n], w[1] -> y[n]", publish=False)


@pytest.fixture(autouse=True)
def usual_threshold():
    with mobula.config.TempConfig(HOST_NUM_THREADS=THREADS, MIN_PARALLEL_WORK=100_000):
        yield


def threads_of(call):
    """How many of the system's threads a call uses. A new thread has no OpenMP workers yet."""

    def count():
        before = set(os.listdir("/proc/self/task"))
        call()
        return 1 + len(set(os.listdir("/proc/self/task")) - before)

    call()  # A build may start threads of its own.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(count).result()


def run(name, n, c):
    """Gives the number of threads, and the kernel's count."""
    x, y, count = np.ones(c, np.float32), np.zeros(n, np.float32), np.zeros(2, np.int32)

    def call():
        y[:], count[:] = 0, 0
        getattr(kernels, name)(n, c, x, y, count)
        np.testing.assert_array_equal(y, c)

    return threads_of(call), count[0]


@pytest.mark.parametrize("name", FOLLOW_THE_WORK)
def test_a_small_call_wakes_no_thread_and_a_large_one_wakes_all(name):
    for n, c, threads in [(16, 8, 1), (100_000, 8, THREADS), (2, 200_000, 2), (16, 8, 1)]:
        assert run(name, n, c) == (threads, n if name == "partial_sum" else 0)


@pytest.mark.parametrize("name", KEEP_THEIR_THREADS)
def test_a_kernel_that_could_tell_or_that_has_no_estimate_gets_its_threads(name):
    assert run(name, THREADS, 3) == (THREADS, KEEP_THEIR_THREADS[name][1])


@pytest.mark.parametrize("setting", [{"MIN_PARALLEL_WORK": 0}, {"DEBUG": True}])
def test_a_small_call_gets_its_threads_when_races_are_looked_for(setting):
    kernel = mobula.load_source(f"MOBULA_KERNEL rows_kernel{PARAMETERS} {{ {ROWS} }}").rows
    arrays = np.ones(8, np.float32), np.zeros(16, np.float32), np.zeros(1, np.int32)

    def calls():
        for _ in range(1 if "DEBUG" in setting else 300):  # The launcher takes over after 200.
            kernel(16, 8, *arrays)

    assert threads_of(calls) == 1
    with mobula.config.TempConfig(**setting):
        assert threads_of(calls) == THREADS
    assert threads_of(calls) == 1


def test_work_beyond_64_bits_does_not_pass_for_little():
    kernel = mobula.load_source("""
    MOBULA_KERNEL idle_kernel(int n, int64_t c, bool runs, float* y) {
      parfor(n, [&](int i) {
        if (runs) for (int64_t j = 0; j < c; ++j) for (int64_t k = 0; k < c; ++k) y[i] += 1;
      });
    }""").idle
    assert threads_of(lambda: kernel(4, 2**32, False, np.zeros(4, np.float32))) == THREADS


@pytest.mark.parametrize(("n", "threads"), [(100, 1), (200_000, THREADS)])
def test_gradients_formulas_and_the_library_follow_the_work(n, threads):
    x, w = np.full(n, 3.0), np.array([2.0])
    backward = mobula.vjp(squares, x, w)[1]
    assert threads_of(lambda: backward(np.ones(n))) == threads
    dx, dw = backward(np.ones(n))
    assert (set(dx), set(dw)) == ({12}, {9 * n})

    scaled = mobula.elementwise("template <typename T> T scaled(T x, T w) { return x * w; }")
    assert threads_of(lambda: mobula.vjp(scaled, x, w)[1](np.ones(n))) == threads
    assert threads_of(lambda: mobula.op.Softmax(x.reshape(-1, 10))) == threads


@pytest.mark.needs("torch")
@pytest.mark.parametrize(("items", "threads"), [(64, 1), (20_000, THREADS)])
def test_vmap_counts_the_work_of_the_whole_batch(items, threads):
    import torch

    x, w, mapped = torch.ones(items, 8), torch.tensor([2.0]), torch.vmap(squares, (0, None))
    results = []
    assert threads_of(lambda: results.append(mapped(x, w))) == threads
    assert results[-1].unique().tolist() == [2]


@pytest.mark.needs("torch")
@pytest.mark.parametrize("threads", [1, 2, 5])
def test_all_threads_flush_subnormals_exactly_while_the_caller_does(threads):
    import torch

    halve = mobula.load_source("""
    MOBULA_KERNEL halve_kernel(int n, float* x) { parfor(n, [&](int i) { x[i] /= 2; }); }""").halve
    for flushes in (False, True, False):
        x = np.full(100_000, np.finfo(np.float32).tiny)
        torch.set_flush_denormal(flushes)
        try:
            with mobula.config.TempConfig(HOST_NUM_THREADS=threads):
                halve(x.size, x)
        finally:
            torch.set_flush_denormal(False)
        assert set(x.view(np.int32)) == {0 if flushes else 2**22}
