"""The built-in operators, one folder each. They use the public API alone, so copy from them."""

import os

__all__ = ["LIBRARY_DIR"]

LIBRARY_DIR = os.path.dirname(os.path.realpath(__file__))
