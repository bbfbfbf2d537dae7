"""The pass that replaces a CUDA kernel's launch with loops."""

from __future__ import annotations

from dataclasses import replace

from ...ir import Memory, Program, Statement, instructions, replaced, targets
from ..simplifying import simplified
from .independent import as_one_loop
from .launch import Launch, read_launch
from .lockstep import in_lockstep
from .meetings import BARRIERS, EXCHANGES
from .splitting import as_loops


def run_blocks(program: Program, is_forward: bool) -> Program:
    """A derivative leaves it to the forward kernel to check who reaches each barrier."""
    if not instructions(program.body, "launch"):
        return program
    program = replace(program, saturates=True)
    launch = read_launch(program.body)
    if _cooperates(launch):
        launch = launch._replace(body=in_lockstep(launch, checks_barriers=is_forward))
        body = simplified(as_loops(launch, may_skip_zeros=is_forward))
        return replace(program, body=body, is_whole=False)
    return replace(program, body=_in_one_loop(launch))


def as_one_thread(program: Program) -> Program:
    """For a GPU, which runs the threads itself. The host has checked the launch."""
    launch = read_launch(program.body)
    body = [*launch.start, *launch.body]
    needless = [*instructions(launch.start, "fail"), *instructions(body, "exit")]
    return replace(program, body=simplified(replaced(body, dict.fromkeys(needless, ()))))


def as_all_threads(program: Program) -> Program:
    """One loop that makes every access of every thread. It can run only if they share nothing."""
    return replace(program, body=_in_one_loop(read_launch(program.body)))


def _cooperates(launch: Launch) -> bool:
    has_shared_memory = any(x.is_of_block for x in targets(launch.body, Memory, "declare"))
    return has_shared_memory or bool(instructions(launch.body, *BARRIERS, *EXCHANGES))


def _in_one_loop(launch: Launch) -> list[Statement]:
    exits = dict.fromkeys(instructions(launch.body, "exit"), ())
    plain = launch._replace(body=simplified(replaced(launch.body, exits)))
    return simplified(as_one_loop(plain, may_absorb=not _cooperates(launch)))
