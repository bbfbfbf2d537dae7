"""MXNet 1.9.1. `adapter.py` serves its arrays, and `symbols.py` its graphs."""
