"""Turns operators into one shared library that needs no Python.

kernel_operators.py and formula_operators.py describe an operator in the terms of passes.py.
printing.py writes its plans as C++, for the classes in templates/export/, and library.py links that
text with the kernels. for_torch.py and package.py write what torch and Python must know of it.
"""
