"""MobulaOP's other name for `mobula.op`."""

import sys

from . import op

sys.modules[__name__] = op
