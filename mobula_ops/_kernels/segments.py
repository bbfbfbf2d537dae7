"""The functions of mobula/gradient/segments.h for a GPU, by which a plan sizes its tapes."""

from __future__ import annotations


def shortest_segment(width: int, state: int) -> int:
    return 1 << (max(state, 16) // max(width, 1) | 4).bit_length() - 1


def segment_length(iteration: int, shortest: int) -> int:
    return max(1 << ((iteration | 1).bit_length() + 1) // 2, shortest)


def segment_number(iteration: int, shortest: int) -> int:
    length = segment_length(iteration, shortest)
    return iteration // length + length - shortest
