"""The built-in operators, one folder each. docs/library.md says how to copy one and change it."""

import os

__all__ = ["LIBRARY_DIR"]

LIBRARY_DIR = os.path.dirname(os.path.realpath(__file__))
