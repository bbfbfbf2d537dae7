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
        "if (*work < 0) while (atomic_add(0, member) < 0) {}",
        "\n#define FETCH(p, v) atomic_add(v, p)\n if (*work < 0) while (FETCH(member, 0) < 0) {}",
        "if (*work < 0) while (!__atomic_load_n(member, __ATOMIC_ACQUIRE)) {}",
    ],
)
def test_threads_that_might_wait_for_each_other_are_always_real(extra):
    run = prober(extra)
    assert {run(4)[0] for _ in range(200)} == {4}
