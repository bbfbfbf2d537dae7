"""The front end for a kernel with a signature, such as "x[n, c], w[c] -> y[n, c]".

parser.py reads the signature, and interface.py matches it to the kernel's parameters. For each
call, shapes.py works out the lengths, and forward.py and backward.py run the kernels.
"""
