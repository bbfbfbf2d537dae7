"""The C++ that the toolkit owns: wrapper templates, and the headers in include/."""

from pathlib import Path

__all__ = ["INCLUDE_DIR"]

INCLUDE_DIR = Path(__file__).resolve().parent / "include"
