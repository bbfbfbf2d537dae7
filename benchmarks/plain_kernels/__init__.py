"""Kernels written plainly, each with a twin in ISPC and one in Numba.

All three take the same arguments: the lengths, then the inputs, then the outputs.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
