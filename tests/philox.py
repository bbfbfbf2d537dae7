"""Philox4x32-10 in NumPy, from its paper, and the uniform numbers that the manual defines."""

import numpy as np

_LOW = np.uint64(2**32 - 1)
_SHIFT = np.uint64(32)


def philox(counter, key):
    a, b, c, d = np.broadcast_arrays(*(np.asarray(word, np.uint64) for word in counter))
    first_key, second_key = map(np.uint64, key)
    for _ in range(10):
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, c = (second >> _SHIFT) ^ b ^ first_key, (first >> _SHIFT) ^ d ^ second_key
        b, d = second & _LOW, first & _LOW
        first_key = (first_key + np.uint64(0x9E3779B9)) & _LOW
        second_key = (second_key + np.uint64(0xBB67AE85)) & _LOW
    return a, b, c, d


def words(seed, count, draw=0):
    """The four words behind one draw of each of the first streams."""
    return philox((draw, 0, np.arange(count), 0), (seed % 2**32, seed >> 32))


def uniform(seed, count, draw=0):
    a, b, _, _ = words(seed, count, draw)
    return ((a << _SHIFT | b) >> np.uint64(11)) / 2.0**53
