"""Plainly written kernels against ISPC and Numba, which shows how well they fill the SIMD lanes."""

from __future__ import annotations

import functools
import importlib
import statistics
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import torch
from checking import agree, check_gradient
from plain_kernels import ispc_twins
from plain_kernels.cases import CASES, Arguments, Case
from timing import Row, median_seconds

import mobula

Call = Callable[[], object]

# Calls in a row for each number of threads, so that waking a thread counts for little.
REPEATS = 5


def ours(case: Case, arguments: Arguments, comment: str = "") -> Call:
    kernel = getattr(mobula.load_source(case.source() + comment), case.name)
    return functools.partial(kernel, *arguments.flat())


def check(case: Case, arguments: Arguments, our_call: Call, peers: Mapping[str, Call]) -> None:
    """The calls all write to the same outputs, so each one's results are copied."""

    def results(call: Call) -> list[torch.Tensor]:
        for output in arguments.outputs:
            output.fill(0)
        call()
        return [torch.tensor(output) for output in arguments.outputs]

    our_results = results(our_call)
    for peer, call in peers.items():
        agree(f"{case.name} against {peer}", our_results, results(call), case.kinks)


class Times(NamedTuple):
    ours: float
    peer: str
    theirs: float


def against_ispc(case: Case, timed: Call | None = None) -> Times:
    """`timed` takes the place of our kernel."""
    arguments = case.arguments()
    call, twins = ours(case, arguments), ispc_twins.calls(case.name, arguments)
    with mobula.config.TempConfig(HOST_NUM_THREADS=1):
        check(case, arguments, call, twins)
        trials = median_seconds(twins, rounds=9)
        target = min(trials, key=trials.__getitem__)
        times = median_seconds({"ours": timed or call, "ISPC": twins[target]})
    return Times(times["ours"], f"ISPC, {target}", times["ISPC"])


def backward_against_ispc(case: Case) -> Times:
    op = mobula.from_kernel(case.source(), case.signature, publish=False)

    def first_output(*inputs: torch.Tensor) -> torch.Tensor:
        outputs = op(*inputs)
        return outputs[0] if isinstance(outputs, tuple) else outputs

    inputs = [*map(torch.tensor, case.arguments().inputs)]
    check_gradient(case.name, first_output, inputs)
    wanted = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    y = first_output(*inputs)
    dy = torch.randn_like(y)
    return against_ispc(case, lambda: torch.autograd.grad(y, wanted, dy, retain_graph=True))


def against_one_thread(case: Case) -> Times:
    arguments = case.arguments()
    call = ours(case, arguments)

    def repeated(threads: int) -> None:
        with mobula.config.TempConfig(HOST_NUM_THREADS=threads):
            for _ in range(REPEATS):
                call()

    two, one = functools.partial(repeated, 2), functools.partial(repeated, 1)
    check(case, arguments, two, {"one thread": one})
    times = median_seconds({2: two, 1: one}, rounds=7)
    return Times(times[2] / REPEATS, "one thread", times[1] / REPEATS)


def against_numba(case: Case) -> Times:
    importlib.import_module("numba").set_num_threads(2)
    twins = importlib.import_module("plain_kernels.numba_twins")
    arguments = case.arguments()
    call = ours(case, arguments)
    twin = functools.partial(getattr(twins, case.name), *arguments.flat())
    with mobula.config.TempConfig(HOST_NUM_THREADS=2):
        check(case, arguments, call, {"Numba": twin})
        times = median_seconds({"ours": call, "Numba": twin}, rounds=11, pause=0.02)
    return Times(times["ours"], "Numba", times["Numba"])


class Comparison(NamedTuple):
    title: str
    peer: str
    timed: Callable[[Case], Times]
    # For each kernel, and for the geometric mean of them all.
    target: float | None
    mean_target: float

    def rows(self, is_chosen: Callable[[str], bool]) -> Iterator[Row]:
        wants_mean = is_chosen(mean_title := f"Plain kernels {self.title}, geometric mean")
        rows = []
        for name, case in CASES.items():
            title = f"Plain kernel `{name}` {self.title}"
            if is_chosen(title) or wants_mean:
                rows.append(Row(title, *self.timed(case), self.target))
        yield from (row for row in rows if is_chosen(row.name))
        if wants_mean:
            seconds = statistics.geometric_mean(row.seconds for row in rows)
            peer_seconds = statistics.geometric_mean(row.peer_seconds for row in rows)
            yield Row(mean_title, seconds, self.peer, peer_seconds, self.mean_target)


COMPARISONS = (
    Comparison("against ISPC", "ISPC", against_ispc, 0.5, 0.85),
    Comparison("backward against ISPC's forward", "ISPC", backward_against_ispc, None, 0.25),
    Comparison("on two threads", "one thread", against_one_thread, None, 1.8),
    Comparison("against Numba", "Numba", against_numba, None, 4),
)


def first_result_seconds(case: Case) -> float:
    arguments = case.arguments()

    def load_and_call() -> None:
        # The comment makes the text new to the cache.
        ours(case, arguments, f"// {uuid.uuid4()}\n")()

    return median_seconds({"ours": load_and_call}, rounds=3)["ours"]


def slowest_first_result(title: str) -> Row:
    with tempfile.TemporaryDirectory() as cache, mobula.config.TempConfig(CACHE_DIR=cache):
        for _ in range(2):  # A cache that is in regular use has precompiled headers.
            first_result_seconds(CASES["csr_product"])
        times = {name: first_result_seconds(case) for name, case in CASES.items()}
    slowest = max(times, key=times.__getitem__)
    return Row(f"{title} (`{slowest}`)", times[slowest], "the limit", 1, 1)


def measure(is_chosen: Callable[[str], bool]) -> Iterator[Row]:
    for comparison in COMPARISONS:
        yield from comparison.rows(is_chosen)
    if is_chosen(title := "Plain kernels from text to first result, the slowest"):
        yield slowest_first_result(title)
