"""torch may drop any private name. That may cost speed, or one feature, but never a result."""

import ast

import pytest
from conftest import ROOT

pytestmark = pytest.mark.needs("torch")

# The toolkit's module sees a torch without the names in argv. torch itself keeps them.
WITHOUT = """
    import operator, sys
    import torch
    import mobula

    def attrgetter(path, real=operator.attrgetter):
        return real("missing" if any(name in path for name in sys.argv[1:]) else path)

    operator.attrgetter, real = attrgetter, operator.attrgetter
    from mobula_ops.glue.torch import internals
    operator.attrgetter = real

    kernel = mobula.load_source('''
    template <typename T>
    MOBULA_KERNEL square_kernel(int n, const T* x, T* y) {
      parfor(n, [&](int i) { y[i] = x[i] * x[i]; });
    }''').square

    @mobula.op.register
    class Square:
        def infer_shape(self, in_shape):
            return in_shape, [in_shape[0]]
        def forward(self, x):
            kernel(mobula.size(x), x, self.y)
        def backward(self, dy):
            return 2 * self.x * dy

    def gradient(function):
        x = torch.tensor([1.0, 3.0], requires_grad=True)
        return torch.autograd.grad(function(x).sum(), x)[0]

    def slope(x):
        return torch.autograd.grad(Square(x).sum(), x, create_graph=True)[0]

    def under_autocast(x):
        with torch.autocast("cpu"):
            return Square(x.bfloat16())

    features = {
        "eager": lambda: gradient(Square),
        "repeated": lambda: [gradient(Square) for _ in range(250)][-1],
        "autocast": lambda: gradient(under_autocast),
        "in place": lambda: gradient(lambda x: Square(x).relu_()),
        "second": lambda: gradient(slope) * torch.tensor([1, 3]),
        "torch.func": lambda: torch.func.grad(lambda x: Square(x).sum())(torch.tensor([1.0, 3.0])),
        "compile": lambda: gradient(torch.compile(Square, backend="aot_eager", fullgraph=True)),
    }
    for feature, run in features.items():
        try:
            assert run().tolist() == [2, 6], feature
        except Exception as error:
            assert "needs torch." in str(error), error
            print(feature)
"""
REPLACEABLE = (
    "_is_zerotensor _empty_strided_cpu _cuda_getCurrentRawStream _linear_pointwise _use_count "
    "_storage_Use_Count _C._set_grad_enabled _get_current_graph_task_keep_graph TensorBase "
    "_top_saved_tensors_default_hooks _is_any_autocast_enabled unwrap_if_dead is_tracing is_fake "
    "_len_torch_dispatch_stack detect_fake_mode _are_functorch_transforms_active "
    "_get_dispatch_mode _add_batch_dim"
)


def test_everything_works_without_the_names_that_have_a_public_fallback(python):
    assert python(WITHOUT, *REPLACEABLE.split()) == ""


def test_any_other_name_costs_only_its_own_features(python):
    hidden = "_raw_saved_tensors", "_DisableFuncTorch", "_AutoDispatchBelowAutograd"
    assert python(WITHOUT, *hidden).splitlines() == ["in place", "second", "torch.func", "compile"]


def test_no_other_module_uses_a_private_name_of_torch():
    found = [
        f"{path.name}: {ast.unparse(node)}"
        for path in (ROOT / "glue/torch").glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.endswith(("__", "_replace"))
        and ast.unparse(node.value) != "self"
        and path.name != "internals.py"
    ]
    assert found == []


def test_a_process_whose_overloads_have_the_same_types_ends_cleanly(python):
    script = """
        import torch
        from mobula_ops.glue.torch.defining import Definition, define
        for name, types in (("a", "Tensor x"), ("b", "Tensor x"), ("c", "Tensor x, Tensor y")):
            define("mobula", f"f.{name}", Definition(f"({types}) -> Tensor", {}, print))
        print(len(torch._C._jit_get_schemas_for_operator("mobula::f")))
    """
    assert python(script) == "3"
