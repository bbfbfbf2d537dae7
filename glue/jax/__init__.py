"""JAX on the CPU. `adapter.py` serves its arrays, and `callbacks.py` its compiled functions."""
