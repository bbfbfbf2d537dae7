"""Lets several of a GPU's threads share each iteration of a parallel loop, which is a *row*.

They divide those of its inner loops that go along consecutive elements, its *columns*, so that a
warp's accesses coalesce. choosing.py finds the loops, and mapping.py rewrites them. How many
threads a row gets is left to mobula/gradient/rows.h, which knows its length. spreading.py adds a
version for a few long rows, and packing.py one that moves 16 bytes at a time.
"""
