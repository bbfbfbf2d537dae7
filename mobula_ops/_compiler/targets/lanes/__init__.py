"""Puts a loop's iterations in a CPU's SIMD lanes, as a GPU puts them in the threads of a warp.

1. choosing.py marks the loops (marks.py). It picks among candidates.py's, which legality.py allows
   and estimates.py prices. runs.py and folds.py reshape a loop so that it can be one.
2. targets/bounds.py gives each marked loop a scalar version, for the calls that lanes cannot serve.
3. preparing.py shapes what is marked, with unrolling.py, hoisting.py, rows.py and prefetching.py.
4. mapping.py rewrites it for vectors: masking.py its branches and loops, arithmetic.py its numbers,
   and accesses.py and neighbours.py its memory. interleaving.py then makes it work on as many
   vectors at once as layout.py asks for.
5. printing.py spells the result with the classes of mobula/lanes.h.

The IR has no vector types. A value is a vector if it is computed from one (vectors.py), and after
mapping.py no branch or loop depends on a vector.
"""
