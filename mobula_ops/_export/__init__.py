"""Turns operators into one shared library that needs no Python.

passes.py lists each operator's plans, and printing.py writes those as C++, for the classes in
templates/export/. library.py links that text with the kernels.
"""
