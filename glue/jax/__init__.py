"""Operators on JAX. Each module uses only those after it in this list.

adapter.py      JAX's arrays, and the start of a call
derivatives.py  what JAX is told about an operator's derivatives, with the help of linear.py
passes.py       forward and backward, each as a function from arrays to arrays
primitive.py    runs such a function at once, or through ffi.py or callbacks.py
"""
