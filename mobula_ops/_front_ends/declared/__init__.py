"""The front end for an operator that is declared: a kernel with a signature, or a formula.

parser.py reads a signature such as "x[n, c], w[c] -> y[n, c]", and interface.py matches it to the
kernel's parameters. For each call, shapes.py works out the lengths, and forward.py and backward.py
run the kernels. The modules whose names start with `formula` serve `elementwise`.
"""
