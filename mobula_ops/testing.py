"""Assertions for the tests of kernels and operators."""

from ._checking.checks import check
from ._mobulaop.assertions import (
    assert_almost_equal,
    assert_file_exists,
    gradcheck,
    to_numpy,
    to_tuple,
)

__all__ = [
    "assert_almost_equal",
    "assert_file_exists",
    "check",
    "gradcheck",
    "to_numpy",
    "to_tuple",
]
