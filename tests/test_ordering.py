"""A kernel gives what its text gives on one thread, however many threads run it."""

import functools

import numpy as np
import pytest
from derivations import readings
from numpy.testing import assert_allclose, assert_array_equal
from ordered_cases import CASES, PARAMETERS, expected

import mobula
from mobula.testing import to_numpy

ON_GPU_TOO = True
NAMES = {name: f"case{k}" for k, name in enumerate(CASES)}


def load(cases):
    kernels = [
        f"MOBULA_KERNEL {NAMES[x]}_kernel({PARAMETERS}) {{ {CASES[x].text} }}" for x in cases
    ]
    return mobula.load_source("\n".join(["using T = double;", *kernels]))


@pytest.fixture(autouse=True)
def unoptimised():
    with mobula.config.TempConfig(USING_OPTIMIZATION=False):
        yield


def arrays(n, c=3):
    """Small whole numbers, whose sums are exact in any order, and which have many ties."""
    random = np.random.default_rng(n)
    x, y, z = random.integers(-3, 4, (3, n, c)).astype(float)
    return x, random.integers(0, n, n, "i4"), y, z


def check(kernels, name, n, array=np.array):
    given = arrays(n)
    x, index, y, z = map(array, given)
    getattr(kernels, NAMES[name])(n, 3, x, index, y, z)
    assert_array_equal([to_numpy(y), to_numpy(z)], expected(CASES[name], *given), err_msg=name)


@functools.cache
def built():
    """The kernels, and the compiler's answer for each."""
    with readings() as read:
        kernels = load(CASES)
        kernels.case0(4, 3, *arrays(4))
    return kernels, dict(zip(CASES, read, strict=True))


@pytest.mark.parametrize("name", CASES)
def test_any_number_of_threads_gives_the_same(name):
    for threads in (1, 2, 5, 32):
        with mobula.config.TempConfig(HOST_NUM_THREADS=threads):
            for n in (4, 203):
                check(built()[0], name, n)


@pytest.mark.parametrize("name", CASES)
def test_threads_wait_and_loops_run_in_order_only_where_they_must(name):
    case, reading = CASES[name], built()[1][name]
    assert reading.text.count("__syncthreads") == case.barriers, reading.text
    assert ("team.join" in reading.text) == case.has_joins, reading.text
    assert [case.in_order in x.reason for x in reading.in_order] == [True] * bool(case.in_order)


@pytest.mark.parametrize("waits", [False, True], ids=["many blocks", "one block"])
def test_a_gpus_code_gives_the_same(emulator, waits):
    """The emulator gives one block to every kernel of a source in which any has a barrier."""
    names = [name for name, x in CASES.items() if bool(x.barriers or x.has_joins) is waits]
    kernels = load(names)
    for name in names:
        for n in (4, 70):
            check(kernels, name, n, emulator.asarray)


@pytest.mark.needs("torch")
@pytest.mark.parametrize(
    "name",
    [
        *("effects beside a parfor", "what a loop with effects leaves", "Reduce"),
        *("sums and a product", "a sum that the next loop uses", "a local array"),
        *("the first argmax and the last argmin", "a recurrence between parallel loops"),
    ],
)
def test_derivatives_are_those_of_one_thread(name):
    import torch

    case, n = CASES[name], 9
    source = f"using T = double; MOBULA_KERNEL case_kernel({PARAMETERS}) {{ {case.text} }}"
    op = mobula.from_kernel(source, "x[n, c], index[n] -> y[n, c], z[n, c]", publish=False)
    random, index = np.random.default_rng(0), arrays(n)[1]
    x, tangent, *weights = random.normal(size=(4, n, 3))

    def slope(direction, step=1e-6):
        sides = (expected(case, x + k * direction, index, 0 * x, 0 * x) for k in (step, -step))
        return np.subtract(*sides) / (2 * step)

    gradient = [np.sum(slope(x) * weights) for x in np.eye(x.size).reshape(-1, n, 3)]
    for threads in (1, 2, 5, 32):
        with mobula.config.TempConfig(HOST_NUM_THREADS=threads):
            found = mobula.vjp(op, x, index)[1](tuple(weights))[0]
            assert_allclose(found.ravel(), gradient, atol=1e-6)
            primal, direction = torch.tensor(x), torch.tensor(tangent)
            found = torch.func.jvp(lambda x: op(x, torch.tensor(index)), (primal,), (direction,))
            assert_allclose(torch.stack(found[1]), slope(tangent), atol=1e-6)


def test_inspect_says_why_a_loop_runs_in_order(command, write):
    write(
        "Scan/Scan.cpp",
        """\
        MOBULA_KERNEL scan_kernel(int n, float* y) {
          parfor(n - 1, [&](int i) { y[i + 1] += y[i]; });
        }""",
    )
    reason = "because an iteration reads an element of 'y' that another writes."
    assert f"a loop runs in order at Scan/Scan.cpp:2, {reason}" in command("inspect", "Scan")


def test_only_a_loop_without_a_proof_rests_on_its_authors_word():
    for name in ("pairs", "a stride that is an argument"):
        assert built()[1][name].facts.has_unproved_accesses
    for name in ("different columns", "each thread keeps to its rows", "one iteration's write"):
        assert not built()[1][name].facts.has_unproved_accesses
