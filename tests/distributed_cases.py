"""DTensor, FSDP2, tensor parallelism and collectives, in two gloo processes."""

import copy
import datetime
import itertools
import os
import tempfile

import pytest
import torch
import torch.distributed as dist
from conftest import has_torch_before
from native_operators import CASES, derived, formula, samples
from torch.distributed._functional_collectives import all_reduce
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.testing import assert_close

import mobula


def placements(mesh):
    # Three rows and three columns do not divide evenly.
    x, w = torch.tensor(samples()[0][:3]), torch.tensor(samples()[1])
    ways = itertools.product((Replicate(), Shard(0), Shard(1)), (Replicate(), Shard(0)))
    for (name, case), (of_x, of_w) in itertools.product(CASES.items(), ways):
        plain = [x.clone().requires_grad_(), w.clone().requires_grad_()]
        spread = [distribute_tensor(a, mesh, [p]) for a, p in zip(plain, (of_x, of_w), strict=True)]
        y, expected = case.op(*spread), case.reference(torch, *plain)
        kept = Replicate()
        if name == "a formula":
            kept = Shard(1) if (of_x, of_w) == (Replicate(), Shard(0)) else of_x
        elif name == "a class with rows" and of_x == Shard(0):
            kept = of_x
        assert y.placements == (kept,), (name, of_x, of_w)
        found = [y, *torch.autograd.grad(y.square().sum(), spread)]
        wanted = [expected, *torch.autograd.grad(expected.square().sum(), plain)]
        assert_close([a.full_tensor() for a in found], wanted)
    with pytest.raises(TypeError, match="'w' is a plain tensor"):
        derived(spread[0], w)
    compiled = torch.compile(formula, backend="aot_eager", fullgraph=True)
    assert_close(compiled(*spread).full_tensor(), torch.sin(x * w))


def writes(mesh):
    text = "MOBULA_KERNEL f_kernel(int n, float* p) { parfor(n, [&](int i) { p[i] += 1; }); }"
    p = distribute_tensor(torch.zeros(3), mesh, [Shard(0)])
    assert mobula.from_kernel(text, "p[n] -> p", batched_inputs=("p",))(p) is p
    with pytest.raises(mobula.OperatorError, match="'p' cannot be redistributed"):
        mobula.from_kernel(text, "p[n] -> p")(p)
    assert p.full_tensor().tolist() == [1, 1, 1]


def seeds(mesh):
    torch.manual_seed(mesh.get_rank())
    x = distribute_tensor(torch.ones(64), mesh, [Shard(0)]).requires_grad_()
    y = mobula.op.Dropout(x)
    y.sum().backward()
    assert_close(all_reduce(y.detach().to_local(), "max", mesh), y.to_local())
    assert_close(x.grad.full_tensor(), y.full_tensor())


def collectives(mesh):
    x, w = map(torch.tensor, samples())
    for case in CASES.values():
        pending = all_reduce(x, "sum", mesh)
        assert_close(case.op(pending, w), case.reference(torch, 2 * x, w))


def models(mesh):
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(3, 4),
        formula.as_module(w=0.5),
        torch.nn.Linear(4, 3),
        derived.as_module(w=torch.nn.Parameter(torch.rand(3))),
    )
    plan = {"0": ColwiseParallel(use_local_output=False), "2": RowwiseParallel()}
    others = [parallelize_module(copy.deepcopy(model), mesh, plan)]
    if not has_torch_before(2, 11):  # With gloo, the FSDP2 of 2.8 doubles any gradient.
        others.append(fully_shard(copy.deepcopy(model), mesh=mesh))
    for each in (model, *others):
        each(torch.tensor(samples()[0])).square().sum().backward()
    for other in others:
        gradients = [getattr(p.grad, "full_tensor", p.grad.clone)() for p in other.parameters()]
        assert_close(gradients, [p.grad for p in model.parameters()])


def work(rank, folder):
    store, limit = dist.FileStore(os.path.join(folder, "store"), 2), datetime.timedelta(minutes=2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=limit)
    mesh = init_device_mesh("cpu", (2,))
    for check in (placements, writes, seeds, collectives, models):
        check(mesh)
    dist.destroy_process_group()


def main():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(work, (folder,), nprocs=2, start_method="fork")
    print("done")
