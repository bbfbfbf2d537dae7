"""Reads the signatures of kernels from C++ source text, without running a compiler."""
