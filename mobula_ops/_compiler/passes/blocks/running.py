"""The pass that replaces a CUDA kernel's launch with loops."""

from __future__ import annotations

from dataclasses import replace

from ...ir import Memory, Program, instructions, replaced, targets
from ..simplifying import simplified
from .independent import as_one_loop
from .launch import read_launch
from .lockstep import in_lockstep
from .meetings import BARRIERS, EXCHANGES
from .splitting import as_loops


def run_blocks(program: Program, is_forward: bool) -> Program:
    """A derivative leaves it to the forward kernel to check who reaches each barrier."""
    if not instructions(program.body, "launch"):
        return program
    launch = read_launch(program.body)
    has_shared_memory = any(x.is_of_block for x in targets(launch.body, Memory, "declare"))
    if has_shared_memory or instructions(launch.body, *BARRIERS, *EXCHANGES):
        launch = launch._replace(body=in_lockstep(launch, checks_barriers=is_forward))
        body = simplified(as_loops(launch, may_skip_zeros=is_forward))
        return replace(program, body=body, is_whole=False)
    exits = dict.fromkeys(instructions(launch.body, "exit"), ())
    launch = launch._replace(body=simplified(replaced(launch.body, exits)))
    return replace(program, body=simplified(as_one_loop(launch)))
