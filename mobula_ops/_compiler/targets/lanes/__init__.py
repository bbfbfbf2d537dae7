"""Puts a loop's iterations in a CPU's SIMD lanes, as a GPU puts them in the threads of a warp.

choosing.py marks the loops, with the help of legality.py and estimates.py. targets/bounds.py then
gives each a scalar version for the calls that lanes cannot serve. preparing.py and mapping.py
rewrite the marked ones, and printing.py spells them with the classes of mobula/lanes.h.

The IR has no vector types. A value is a vector if it is computed from one, and after mapping.py no
branch or loop depends on a vector.
"""
