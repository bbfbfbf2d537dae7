"""Gets the C++ that the compiler prints, without compiling or running it."""

import contextlib
import tempfile
import uuid
from pathlib import Path
from unittest import mock

from mobula_ops._build import formulas, forward
from mobula_ops._build.toolchain import current_settings
from mobula_ops._compiler.analysis import keeping
from mobula_ops._compiler.building import Builder
from mobula_ops._compiler.ir import constant
from mobula_ops._compiler.request import Derivative
from mobula_ops._dtypes import DTYPES
from mobula_ops._front_ends.declared.generated import Variant


def settings_for(lanes):
    """Only an optimised build has lanes."""
    return current_settings()._replace(optimise=lanes)


def derived(
    op,
    tangents=(),
    is_reverse=True,
    wanted=None,
    dtype="float32",
    lanes=False,
    has_residuals=False,
    **integers,
):
    """Each type parameter is `dtype`. By default, this is the gradient of every input."""
    kernel = op._mobula_declared.forward
    given = kernel.interface.ranks | integers
    templates = kernel.interface.kernel.templates
    values = tuple(given.get(x.name) if x.value_type else DTYPES[dtype] for x in templates)
    variant = Variant(kernel, values, op._record.hidden_outputs, settings_for(lanes))
    return variant.generated(Derivative(tangents, is_reverse, wanted, has_residuals))


def printed(kernel, *values, lanes=False):
    """The forward kernel with these template arguments, or why it is opaque."""
    signature, values = kernel._signature, [DTYPES.get(x, x) for x in values]
    settings = settings_for(lanes)
    request = kernel._units[settings.backend].request([signature], values, settings)
    with tempfile.TemporaryDirectory() as folder:
        return forward.read_forward(request, Path(folder))[0]


@contextlib.contextmanager
def readings():
    """Builds each kernel anew, and lists the compiler's answer for each kernel that is built."""
    found, read = [], forward.read_forward

    def listed(request, folder):
        found.extend(answers := read(request, folder))
        return answers

    with (
        mock.patch("mobula_ops._build.request.own_files", return_value=uuid.uuid4().hex),
        mock.patch.object(forward, "read_forward", listed),
    ):
        yield found


@contextlib.contextmanager
def printed_formulas():
    """Builds each formula anew, and lists the text that the compiler prints for each build."""
    texts, read = [], formulas.read_element

    def listed(*arguments, **options):
        texts.append((answer := read(*arguments, **options)).text)
        return answer

    with readings(), mock.patch.object(formulas, "read_element", listed):
        yield texts


@contextlib.contextmanager
def short_segments():
    """Gives checkpoints even to loops of a few iterations. The cache must not know the kernel."""
    compute = Builder.compute

    def computed(self, operation, *operands, **options):
        if operation == "shortest_segment":
            return constant(1, DTYPES["int64"])
        return compute(self, operation, *operands, **options)

    with (
        mock.patch.object(Builder, "compute", computed),
        mock.patch.object(keeping, "_SHORT_LOOP", 0),
    ):
        yield


def derived_text(op, **options):
    return derived(op, **options).text
