"""The Python helpers, headers and kernels that several built-in operators share.

They are not public API, and may change in any release. To start an operator of your own from a
built-in one, copy this folder with it, as docs/library.md shows.
"""
