"""An operator's function in the exported package, for package.py.j2 and hosts.py.j2."""

from __future__ import annotations

from typing import Any

from .._front_ends.declared.interface import python_name
from .for_torch import name_in_torch
from .passes import Operator


class Function:
    def __init__(self, operator: Operator) -> None:
        self._operator, self._record, self._pass = operator, operator.record, operator.forward
        self.name, self.python_name = operator.name, python_name(operator.name)
        self.purpose, self.results = self._pass.purpose, operator.results_in_python
        self._inputs = self._record.input_names
        # A formula's numbers are given in the place of its inputs.
        self._parameters = () if self._record.takes_numbers else self._pass.parameters

    @property
    def signature(self) -> str:
        given = self._pass.arguments[: len(self._inputs)]
        last = max((k for k, x in enumerate(given) if not x.is_optional), default=-1)
        inputs = [name + "=None" * (k > last) for k, name in enumerate(self._inputs)]
        keywords = [python_name(x.name) + "=None" * x.is_optional for x in self._parameters]
        keywords += ["seed=None"] * self._record.takes_seed
        return ", ".join([*inputs, *["*"] * bool(keywords), *keywords])

    @property
    def arguments(self) -> str:
        """Those of the package's `mobula_call`, after the first."""
        numbers = ", ".join(python_name(x.name) for x in self._parameters)
        return f"[{', '.join(self._inputs)}], [{numbers}]{', seed' * self._record.takes_seed}"

    @property
    def fields(self) -> dict[str, Any]:
        """Those of its `_Operator` that are plain values."""
        operator, backward = self._operator, self._operator.backward
        return {
            "name": self.name,
            "name_in_torch": name_in_torch(self.name),
            "inputs": [x.name for x in self._pass.arguments],
            "parameters": [*map(tuple, self._pass.parameters)],
            "outputs": [*operator.outputs],
            "visible": len(operator.outputs) - self._record.hidden_outputs,
            "takes_seed": self._record.takes_seed,
            "is_formula": self._record.takes_numbers,
            "floats": [*operator.floats],
            "prefix": operator.gradient_prefix,
            "backward_arguments": [x.name for x in backward.arguments] if backward else [],
            "backward_results": [y.name for y in backward.results] if backward else [],
        }
