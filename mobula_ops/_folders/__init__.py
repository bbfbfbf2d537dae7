"""The parent of the packages that `op.load` makes. Pickles name it, so it cannot move."""

from .._loading import packages  # noqa: F401  Its finder serves the names below this one.
