"""The pass that replaces a CUDA kernel's launch with loops."""

from __future__ import annotations

from dataclasses import replace

from ...._dtypes import BOOL
from ...building import Builder
from ...ir import Memory, Program, Statement, constant, instructions, replaced, targets
from ..simplifying import simplified
from .independent import as_one_loop
from .launch import Launch, read_launch
from .meetings import OF_BLOCK, OF_WARP
from .rounds import count_rounds
from .splitting import as_loops
from .warps import has_whole_warps, in_warps


def run_blocks(program: Program, is_forward: bool) -> Program:
    if not instructions(program.body, "launch"):
        return program
    program = replace(program, saturates=True)
    launch = read_launch(program.body)
    if _cooperates(launch):
        program, loops = replace(program, is_whole=False), _in_blocks(launch, is_forward)
    else:
        loops = _in_one_loop(launch)
    loops = count_rounds(loops, {*launch.sizes.values()})
    return replace(program, body=simplified([*launch.start, *loops]))


def as_one_thread(program: Program) -> Program:
    """For a GPU, which runs the threads itself. The host has checked the launch."""
    launch = read_launch(program.body)
    body = [*launch.start, *launch.body]
    needless = [*instructions(launch.start, "fail"), *instructions(body, "exit")]
    return replace(program, body=simplified(replaced(body, dict.fromkeys(needless, ()))))


def as_all_threads(program: Program) -> Program:
    """One loop that makes every access of every thread. It can run only if they share nothing."""
    launch = read_launch(program.body)
    return replace(program, body=simplified([*launch.start, *_in_one_loop(launch)]))


def _cooperates(launch: Launch) -> bool:
    has_shared_memory = any(x.is_of_block for x in targets(launch.body, Memory, "declare"))
    return has_shared_memory or bool(instructions(launch.body, *OF_BLOCK, *OF_WARP))


# These two give the statements that follow the launch's start.


def _in_blocks(launch: Launch, is_forward: bool) -> list[Statement]:
    """If the kernel uses warps and only the call knows its block's size, it gets two versions."""
    code, uses_warps = Builder(), instructions(launch.body, *OF_WARP)
    code.place = launch.place
    is_in_warps = has_whole_warps(code, launch) if uses_warps else constant(False, BOOL)
    if is_in_warps.constant != 0:
        with code.only_if(is_in_warps):
            warps = in_warps(code, launch)
            code.statements += as_loops(warps, is_forward)
    if is_in_warps.constant != 1:
        with code.only_if(code.compute("rarely", code.compute("!", is_in_warps))):
            code.statements += as_loops(launch, is_forward)
    return simplified(code.statements)


def _in_one_loop(launch: Launch) -> list[Statement]:
    exits = dict.fromkeys(instructions(launch.body, "exit"), ())
    plain = launch._replace(body=simplified(replaced(launch.body, exits)))
    return simplified(as_one_loop(plain, may_absorb=not _cooperates(launch)))
