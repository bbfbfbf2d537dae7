"""Lets a block's graph hold the parameters of both modes, since one graph serves both."""

from __future__ import annotations

from mobula_ops._operators.record import Parameters

# This parameter holds those that replace the others outside training. Exported graphs store it.
IN_EVAL = "mobula_eval_parameters"


def for_mode(parameters: Parameters, is_training: bool) -> Parameters:
    kwargs = dict(parameters.kwargs)
    in_eval = kwargs.pop(IN_EVAL, {})
    return Parameters(parameters.args, kwargs if is_training else kwargs | in_eval)
