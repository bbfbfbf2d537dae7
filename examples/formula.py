"""Learns the slope of an activation that is written as one formula."""

import torch

import mobula

swish = mobula.elementwise("""
template <typename T>
MOBULA_DEVICE T swish(T x, T beta) { return x * math::sigmoid(beta * x); }
""")

torch.manual_seed(0)
x, truth = torch.randn(256, 3), torch.tensor([0.5, 1.5, 3.0])
target = x * torch.sigmoid(truth * x)

beta = torch.ones(3, requires_grad=True)  # One for each column: it broadcasts.
optimiser = torch.optim.LBFGS([beta], max_iter=100, line_search_fn="strong_wolfe")


def loss() -> torch.Tensor:
    optimiser.zero_grad()
    error = (swish(x, beta) - target).square().sum()
    error.backward()
    return error


optimiser.step(loss)
print("beta:", [round(value, 2) for value in beta.tolist()])
print("curvature at 0:", torch.func.hessian(swish)(torch.tensor(0.0), 2.0).item())
