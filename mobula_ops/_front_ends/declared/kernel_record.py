"""The record of a kernel with a signature."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from typing import Any

from ..._compiler.request import prefix_for
from ..._kernels.binding import ABSENT
from ..._kernels.cuda import CudaKernel, with_fields
from ..._kernels.introspection import Text
from ..._operators import exported
from ..._operators.record import Context, Input, Record
from ..classes.base import OperatorBase
from ..classes.inherited import Declared
from ..classes.seeded import with_seed_input
from ..classes.signatures import with_keyword
from ..declarations import Declarations
from . import higher, planning
from .definition import KernelDefinition, read_definition
from .derived import Derived
from .interface import Interface, python_name
from .parameters import start

_P = inspect.Parameter


class DeclaredKernel(Declared):
    bases = (OperatorBase,)

    def __init__(self, definition: KernelDefinition) -> None:
        self.definition, self.name = definition, definition.name
        self.forward, self.backward = read_definition(definition)
        interface = self.forward.interface
        self.derived = None if self.backward or interface.aliases else Derived(self.forward)
        self.doc = f"{' '.join(definition.signature.split())}\n\n{definition.kernel.__doc__}"
        written = (interface.inputs[k].name for k in interface.aliases.values())
        self.declarations = {
            "mutates": tuple(map(python_name, written)),
            "num_outputs": len(interface.outputs),
            **({"random": True} if interface.seeds else {}),
            **dict(definition.declarations),
        }
        self.gradient_prefix = prefix_for(0, interface.arrays, interface.names)
        inputs, parameters = _python_inputs(interface), _python_parameters(interface)
        if isinstance(definition.kernel, CudaKernel):
            parameters = _with_structs(parameters, definition.kernel)
        self.methods = {
            "forward": inspect.Signature(inputs),
            "__init__": inspect.Signature(parameters),
        }
        self.signature = inspect.Signature([*inputs, *parameters])
        if interface.seeds and "seed" not in self.signature.parameters:
            self.signature = with_keyword(self.signature, "seed")

    def _flatten(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        kernel = self.definition.kernel
        return with_fields(kernel._declaration, given) if isinstance(kernel, CudaKernel) else given

    def __reduce__(self) -> Any:
        """cloudpickle stores this with a class that derives from the operator."""
        return DeclaredKernel, (self.definition,)

    def build(self, declarations: Declarations) -> Record:
        forward, interface = self.forward, self.forward.interface
        record = Record(
            name=declarations.name,
            inputs=tuple(
                Input(python_name(x.name), is_optional=x.name in interface.optional)
                for x in interface.shapes.inputs
            ),
            parameter_names=tuple(interface.parameters),
            output_count=len(interface.outputs),
            aliases=interface.aliases,
            start=functools.partial(start, interface, flatten=self._flatten),
            infer=forward.infer,
            infer_shapes=forward.infer_shapes,
            infer_dtypes=forward.infer_dtypes,
            forward=forward.forward,
            plan_forward=forward.plan_forward,
            propose_shapes=forward.propose_shapes,
            propose_dtypes=forward.propose_dtypes,
            for_export=self._for_export,
            reads_gradients=not interface.aliases,
            may_write_inputs=False,
            may_be_random=False,
            is_repeatable=True,
        )
        # A subclass cannot change which inputs the kernel writes.
        values = {**declarations.values, "mutates": self.declarations["mutates"]}
        record = declarations._replace(values=values).applied_to(record)
        if record.count_rows:
            record = dataclasses.replace(record, count_rows=forward.count_rows)
        return self._with_derivatives(with_seed_input(record) if interface.seeds else record)

    def _for_export(self, call: Context) -> exported.ExportedCall:
        interface, name = self.forward.interface, call.record.name
        given = dict(
            (*call.values.fixed, *zip(interface.numbers, call.values.numbers, strict=True))
        )
        for type_name in (x for x in given if x in interface.keywords):
            if interface.keywords[type_name].type is None:
                raise exported.refusal(name, f"this call chooses the type {type_name}")
        inputs, outputs = ([x.name for x in side] for side in (interface.inputs, interface.outputs))
        parameters = {k: x for k, x in given.items() if x is not ABSENT}
        return exported.ExportedCall(name, inputs, outputs, self.gradient_prefix, parameters)

    def _with_derivatives(self, record: Record) -> Record:
        if self.derived:
            inputs = tuple(x._replace(is_saved=True) for x in record.inputs)
            return dataclasses.replace(record, inputs=inputs, **higher.rules_for(self.derived))
        if not (backward := self.backward):
            return record
        names = [array.name for array in self.forward.interface.inputs]
        return dataclasses.replace(
            record,
            inputs=tuple(
                x._replace(is_saved=k in backward.reads, has_gradient=k in backward.differentiates)
                for x, k in zip(record.inputs, names, strict=True)
            ),
            backward=planning.backward,
            plan_backward=backward.plan_backward,
            saves_outputs=backward.reads_outputs(record.hidden_outputs),
        )


def _python_inputs(interface: Interface) -> list[_P]:
    passed = interface.shapes.inputs
    # Python allows no default before an argument that has none.
    last = max((k for k, x in enumerate(passed) if x.name not in interface.optional), default=-1)
    return [
        _P(python_name(x.name), _P.POSITIONAL_OR_KEYWORD, default=None if k > last else _P.empty)
        for k, x in enumerate(passed)
    ]


def _python_parameters(interface: Interface) -> list[_P]:
    parameters = []
    for name, keyword in interface.parameters.items():
        default = keyword.default or (None if keyword.type else "<deduced>")
        parameters.append(_P(name, _P.KEYWORD_ONLY, default=Text(default) if default else _P.empty))
    return parameters


def _with_structs(parameters: list[_P], kernel: CudaKernel) -> list[_P]:
    """Shows each struct in place of its numbers."""
    structs = {x.name + y.suffix: x.name for x in kernel._declaration.parameters for y in x.fields}
    shown = (x.replace(name=structs.get(x.name, x.name)) for x in parameters)
    return [*{x.name: x for x in shown}.values()]
