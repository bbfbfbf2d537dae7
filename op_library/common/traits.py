"""The record in which an operator tells the library's generic tests how it differs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

# The inputs and the parameters of one call.
Sample = tuple[list[Any], dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Traits:
    """An operator's samples.py sets `TRAITS` to one of these, unless every default fits.

    The tests read from the reference whether the output is an integer, and so has no gradient.
    """

    # The name in `mobula.op`, if it is not the folder's name.
    name: str | None = None

    # If False, an input with an extra dimension must be refused.
    accepts_any_rank: bool = False
    # The positions of inputs that may have an extra dimension even so.
    inputs_of_any_rank: tuple[int, ...] = ()
    # If False, an integer array must be refused as the first input.
    accepts_integers: bool = False
    # For each parameter, values that must raise a ValueError when put into the first sample.
    bad_parameters: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    # The positions of the inputs, such as weights, that keep their size when a test empties the
    # first axis of the others.
    inputs_kept_when_empty: tuple[int, ...] = ()
    # The output in that test, if it is not an empty array.
    output_when_empty: Sequence[float] | None = None

    # Whether the output's shape depends on the inputs' values, which MXNet's graphs do not allow.
    has_data_dependent_shape: bool = False

    # Whether the reference has only the same distribution. Each sample then has a seed.
    is_random: bool = False
    # Whether the last bits of a gradient may vary with the number of threads.
    gradients_depend_on_threads: bool = False

    # The samples whose gradients cannot be compared with finite differences, as {title: reason}.
    skip_gradcheck: Mapping[str, str] = field(default_factory=dict)
    # Rewrites a sample into one that suits finite differences.
    prepare_gradcheck: Callable[[Sample], Sample] | None = None

    # The test with clang++ builds without optimisation, unless this is True.
    optimise_with_clang: bool = False
