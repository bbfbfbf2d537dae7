"""The front end for an operator that is declared: a kernel with a signature, or a formula.

parser.py reads a signature such as "x[n, c], w[c] -> y[n, c]", and interface.py matches it to the
kernel's parameters. forward.py, backward.py and derived.py make the plan of each pass, and
kernel_record.py gathers the rules. The modules whose names start with `formula` do the same for
`elementwise`.
"""
