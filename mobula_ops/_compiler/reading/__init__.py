"""Reads an instantiated kernel with libclang, and writes what it does in the IR of ir.py.

The reader is one object, in layers that each extend the one before: objects.py, expressions.py,
initialisers.py, statements.py, calls.py and library.py. Whatever it does not understand, it refuses
by file and line.
"""
