"""A small compiler that derives a kernel's gradient, as C++ source.

reading/ turns the kernel into the IR of ir.py, each module in passes/ rewrites that IR, and
printing.py turns it back into C++. generate.py runs them in order.
"""
