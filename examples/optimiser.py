"""Trains a small network with a fused AdamW step, beside a copy that torch's own AdamW trains."""

import copy
from pathlib import Path

import torch

import mobula

adamw = mobula.op.load("AdamW", Path(__file__).parent).op.adamw


class FusedAdamW(torch.optim.Optimizer):
    def __init__(self, parameters, **settings):
        super().__init__(parameters, settings)

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            settings = {name: group[name] for name in self.defaults}
            for p in group["params"]:
                state = self.state[p]
                if not state:
                    state.update(step=0, m=torch.zeros_like(p), v=torch.zeros_like(p))
                state["step"] += 1
                adamw(p, p.grad, state["m"], state["v"], step=state["step"], **settings)


def train(model, optimiser):
    for _ in range(200):
        optimiser.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x), x.sin())
        loss.backward()
        optimiser.step()
    return loss.item()


torch.manual_seed(0)
x = torch.linspace(-3, 3, 64, dtype=torch.float64)[:, None]
ours = torch.nn.Sequential(torch.nn.Linear(1, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)).double()
theirs = copy.deepcopy(ours)
our_loss = train(ours, FusedAdamW(ours.parameters(), lr=0.02))
their_loss = train(theirs, torch.optim.AdamW(theirs.parameters(), lr=0.02))
torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
print(f"After 200 steps, the loss is {our_loss:.6f}. With torch's AdamW it is {their_loss:.6f}.")
