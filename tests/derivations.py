"""Gets the C++ that the compiler prints, without compiling or running it."""

from mobula_ops._build.forward import forward_source
from mobula_ops._build.toolchain import current_settings
from mobula_ops._compiler.request import Derivative
from mobula_ops._dtypes import DTYPES
from mobula_ops._front_ends.declared.generated import Variant


def derived(op, tangents=(), is_reverse=True, wanted=None, dtype="float32", **integers):
    """Each type parameter is `dtype`. By default, this is the gradient of every input."""
    forward = op._mobula_declared.forward
    given = forward.interface.ranks | integers
    templates = forward.interface.kernel.templates
    values = tuple(given.get(x.name) if x.value_type else DTYPES[dtype] for x in templates)
    variant = Variant(forward, values, op._record.hidden_outputs, current_settings())
    return variant.generated(Derivative(tangents, is_reverse, wanted))


def printed(kernel, *values):
    """The forward kernel with these template arguments, or why it is opaque."""
    signature, values = kernel._signature, [DTYPES.get(x, x) for x in values]
    request = kernel._units["cpu"].request([signature], values)
    return forward_source(request, request.toolchain, signature)


def derived_text(op, **options):
    return derived(op, **options).text
