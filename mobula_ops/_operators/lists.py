"""A call that has lists in the place of the arrays that its operator writes.

It means one call for each item, in order. If no item can affect another, they run natively instead.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from .. import config
from .._build.toolchain import current_settings
from .._errors import ArgumentTypeError, ArgumentValueError, MobulaError, about, summary
from .._kernels.binding import ABSENT
from .._kernels.items import ItemRunner, ItemsRunner
from .._kernels.native import NeedsPython
from .._kernels.remembered import Memo, remembered
from .._kernels.threads import thread_count
from .._memory.protocol import CPU, Array
from .arguments import PLAIN_NUMBERS
from .call import Call
from .frameworks import FrameworkAdapter
from .record import Arrays, Parameters, Record
from .seeds import SEED, with_seed, without_seed

_LISTS = (list, tuple)


def are_given(record: Record, inputs: Sequence[Any]) -> bool:
    return record.is_in_place and any(isinstance(x, _LISTS) for x in inputs)


def items_of(record: Record, inputs: Sequence[Any]) -> list[Arrays]:
    """The inputs of each call."""
    lengths = {record.input(k).name: len(x) for k, x in enumerate(inputs) if isinstance(x, _LISTS)}
    for k in record.written(inputs):
        if not isinstance(inputs[k], _LISTS):
            raise ArgumentTypeError(
                f"{record.name}(): '{next(iter(lengths))}' is a list, so '{record.input(k).name}', "
                f"which is written, must be one too, and not {summary(inputs[k])}."
            )
    if len({*lengths.values()}) > 1:
        counts = ", ".join(f"'{name}' has {count}" for name, count in lengths.items())
        raise ArgumentValueError(f"{record.name}(): the lists differ in length: {counts}.")
    for k, x in enumerate(inputs):
        if isinstance(x, _LISTS) and not record.input(k).is_optional:
            for j in (j for j, item in enumerate(x) if item is None):
                name = record.input(k).name
                raise ArgumentTypeError(f"{record.name}(): item {j} of '{name}' is None.")
    columns = (x if isinstance(x, _LISTS) else itertools.repeat(x) for x in inputs)
    return [*zip(*columns, strict=False)]


def with_seeds(
    record: Record, adapter: FrameworkAdapter, items: Sequence[Arrays], parameters: Parameters
) -> tuple[Sequence[Arrays], Parameters]:
    """`seed=` is a list too, or is shared. Without it, each item draws its own."""
    if not record.takes_seed:
        return items, parameters
    given, others = parameters.kwargs.get(SEED.name), without_seed(record, parameters)
    seeds = given if isinstance(given, _LISTS) else [given] * len(items)
    if len(seeds) != len(items):
        raise ArgumentValueError(f"{record.name}(): {len(items)} items have {len(seeds)} seeds.")
    pairs = zip(items, seeds, strict=True)
    return [with_seed(record, adapter, x, others, seed)[0] for x, seed in pairs], others


def in_order(
    record: Record, items: Sequence[Arrays], run: Callable[[Arrays], Arrays]
) -> list[list[Array]]:
    """Gives a list for each output."""
    results = []
    for k, item in enumerate(items):
        with _about_item(k):
            results.append(run(item))
    if not items:
        return [[] for _ in range((record.output_count or 0) - record.hidden_outputs)]
    return [*map(list, zip(*results, strict=True))]


def apply(
    record: Record, adapter: FrameworkAdapter, items: Sequence[Arrays], parameters: Parameters
) -> list[list[Array]]:
    with contextlib.suppress(NeedsPython):
        _run_natively(record, adapter, items, parameters)
        return [[item[k] for item in items] for _, k in sorted(record.aliases.items())]
    for k, item in enumerate(items):
        with _about_item(k):
            adapter.check_in_place(record, item, parameters)
    return in_order(record, items, lambda item: adapter.apply(record, item, parameters))


def _about_item(k: int) -> contextlib.AbstractContextManager[None]:
    return about(f"In item {k} of the lists,")


def _run_natively(
    record: Record, adapter: FrameworkAdapter, items: Sequence[Arrays], parameters: Parameters
) -> None:
    """If this raises NeedsPython, nothing has been written."""
    if config.DEBUG or not (record.plan_forward and items):
        raise NeedsPython
    columns = [*zip(*items, strict=True)]
    present = [k for k, column in enumerate(columns) if any(x is not None for x in column)]
    rows = [*zip(*(columns[k] for k in present), strict=True)]
    if not (keys := adapter.keys_if_plain(rows)):
        raise NeedsPython
    arrays, is_written = [*itertools.chain(*rows)], [record.input(k).is_written for k in present]
    with _left_to_python():
        call = Call(record, adapter, parameters)
        runner = _runner(call, items, keys, (*present,))
        words = runner.words_for(call.values.numbers)
        addresses = np.array(adapter.addresses(arrays, is_written * len(items)), np.int64)
    if not runner.are_apart(addresses, is_written):
        raise NeedsPython
    try:
        runner.run(words, addresses)
    finally:
        adapter.mark_all_written([*itertools.compress(arrays, is_written * len(items))])


@contextlib.contextmanager
def _left_to_python() -> Iterator[None]:
    """The checks of each item will say what is wrong."""
    try:
        yield
    except MobulaError:
        raise NeedsPython from None


def _runner(
    call: Any, items: Sequence[Arrays], keys: Sequence[Hashable], present: tuple[int, ...]
) -> ItemsRunner:
    record, adapter, numbers = call.record, call.adapter, call.values.numbers
    if not all(x is ABSENT or type(x) in PLAIN_NUMBERS for x in numbers):
        raise NeedsPython
    if type(call.state) is not SimpleNamespace:
        # It is a subclass, whose checks may depend on the numbers.
        for item in items:
            call.prepare(item)
    device = adapter.describe(items[0][present[0]]).device
    stream, threads = device != CPU and adapter.stream(device), thread_count([adapter])
    # A runner has these built in.
    settings = current_settings(), threads, adapter.wants_fixed_order(), config.MIN_PARALLEL_WORK
    context = record, adapter, present, call.values.fixed, (*map(type, numbers),), settings, stream
    whole = remembered(Memo, context, (*keys,))
    if whole.value is None:
        memos = [remembered(Memo, context, key) for key in keys]
        for memo, item in zip(memos, items, strict=True):
            if memo.value is None:
                call.prepare(item)
                memo.value = ItemRunner(record.plan_forward(call), numbers)
        if any(x.value.device != device for x in memos):
            raise NeedsPython
        whole.value = ItemsRunner([x.value for x in memos], threads)
    return whole.value  # type: ignore[no-any-return]
