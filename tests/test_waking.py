"""A brief call stays on its caller's thread, and nothing else about it changes."""

import numpy as np
import pytest

import mobula

# Declared by their symbols, since a source that names pthread always gets real threads.
BODY = """
extern "C" int pause_for(unsigned) __asm__("usleep");
extern "C" unsigned long self() __asm__("pthread_self");
template <int Copy>
MOBULA_KERNEL probe_kernel(int n, const int* work, uint64_t* real, int* member, float* sum) {
  float own = 0;
  parfor(n, [&](int i) {
    if (*work) pause_for(*work);
    real[i] = self(), member[i] = 100 * get_num_threads() + get_thread_num(), own += 0.1f * i;
  });
  sum[get_thread_num()] = own;
  EXTRA
}"""


def prober(extra="", copy=0):
    kernel = mobula.load_source(BODY.replace("EXTRA", extra)).probe

    def run(n, work=0):
        real, member, sums = np.zeros(n, np.uint64), np.zeros(n, np.int32), np.zeros(4, np.float32)
        with mobula.config.TempConfig(HOST_NUM_THREADS=4):
            kernel(n, np.int32([work]), real, member, sums, Copy=copy)
        return len(set(real)), (member.tolist(), sums.tolist())

    return run


def settle(run, n):
    """Until a call has stayed on one thread. A busy machine may put that off."""
    return next((found for _ in range(5000) if (found := run(n))[0] == 1), None)


def test_a_brief_call_comes_to_wake_nobody_and_keeps_its_team_and_results():
    run = prober()
    threads, first = run(16)
    assert threads == 4
    assert settle(run, 16) == (1, first)


def test_two_heavy_iterations_use_two_threads():
    run = prober(copy=1)
    assert {run(2, work=500)[0] for _ in range(20)} == {2}


def test_a_call_that_turns_out_heavy_wakes_the_others_then_and_next_time():
    run = prober(copy=2)
    _, expected = settle(run, 4)
    threads, found = run(4, work=500)
    assert (threads >= 3, found) == (True, expected)
    assert run(4, work=500) == (4, expected)


@pytest.mark.parametrize(
    "extra",
    [
        "if (*work < 0) __syncthreads();",
        "if (*work < 0) Reduce(n, sum, sum, add_func<float>, 0);",
        '_Pragma("omp barrier")',
        "static thread_local int calls; ++calls;",
    ],
)
def test_a_kernel_with_a_barrier_or_that_knows_its_thread_always_gets_real_threads(extra):
    run = prober(extra)
    assert {run(4)[0] for _ in range(200)} == {4}


def test_no_way_of_waiting_for_another_member_hangs_after_brief_calls(python):
    waits = [
        "while (atomic_add(0, arrived) < size) {}",
        "for (; atomic_add(0, arrived) < size;) {}",
        "do {} while (peek(arrived) < size);",
        "again: if (({ atomic_add(0, arrived); }) < size) goto again;",
        'while (*arrived < size) __asm__("" ::: "memory");',
        "while (*static_cast<volatile int*>(arrived) < size) pause_for(100);",
        "if (get_thread_num() == 1) while (peek(arrived) < size) {}",
    ]
    code = """
        import sys, mobula, numpy as np
        mobula.config.HOST_NUM_THREADS = 3
        kernel = "MOBULA_KERNEL meet%d_kernel(int size, int* arrived)"
        kernel += " { atomic_add(1, arrived); %s }"
        kernels = mobula.load_source(
            'extern "C" int pause_for(unsigned) __asm__("usleep");'
            "int peek(int* p) { return __atomic_load_n(p, __ATOMIC_ACQUIRE); }"
            + "".join(kernel % pair for pair in enumerate(sys.argv[1:]))
        )
        for k in range(len(sys.argv) - 1):
            meet, arrived = getattr(kernels, f"meet{k}"), np.zeros(1, np.int32)
            for start in ([3] * 500 + [0]) * 2:  # From 3, nobody has to wait.
                arrived[0] = start
                meet(3, arrived)
            print(arrived[0])
    """
    assert python(code, *waits).split() == ["3"] * len(waits)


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
