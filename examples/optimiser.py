"""Trains a small network with a fused AdamW step, beside a copy that torch's own AdamW trains."""

import copy

import torch
from fused_adamw import FusedAdamW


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
