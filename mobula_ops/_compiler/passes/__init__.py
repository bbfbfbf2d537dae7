"""The passes. Each takes a program or a list of statements in the IR of ir.py."""
