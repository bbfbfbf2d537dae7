"""PyTorch. `adapter.py` sends each operator call to `eager.py` or to `tracing.py`."""
