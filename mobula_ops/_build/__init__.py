"""Turns signatures into a loaded library: renders a wrapper, compiles it and caches the result."""
