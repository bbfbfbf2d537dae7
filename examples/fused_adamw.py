"""A torch.optim.Optimizer whose step is one call of the kernel in AdamW/, on lists of tensors."""

from collections import defaultdict
from pathlib import Path

import torch

import mobula

adamw = mobula.op.load("AdamW", Path(__file__).parent).op.adamw


class FusedAdamW(torch.optim.Optimizer):
    """It takes AdamW's usual arguments, and works with schedulers and `state_dict`."""

    def __init__(self, params, lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=1e-2):
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults)

    @torch.no_grad()
    def step(self, closure=None):
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            settings = {name: group[name] for name in ("lr", "eps", "weight_decay")}
            settings["beta1"], settings["beta2"] = group["betas"]
            for step, items in self._items_by_step(group["params"]).items():
                adamw(*zip(*items, strict=True), step=step, **settings)
        return loss

    def _items_by_step(self, params):
        """A parameter that has sometimes had no gradient is some steps behind the others."""
        items = defaultdict(list)
        for p in params:
            if (gradient := p.grad) is None:
                continue
            state = self.state[p]
            if not state:
                state.update(step=0, m=_moment(p), v=_moment(p))
            state["step"] += 1
            items[state["step"]].append((p, gradient, state["m"], state["v"]))
        return items

    def load_state_dict(self, state_dict):
        """torch would round the moments of a 16-bit parameter to 16 bits."""
        super().load_state_dict(state_dict)
        stored = (k for group in state_dict["param_groups"] for k in group["params"])
        params = (p for group in self.param_groups for p in group["params"])
        for k, p in zip(stored, params, strict=True):
            for name in ("m", "v") if k in state_dict["state"] else ():
                self.state[p][name] = _moment(p).copy_(state_dict["state"][k][name])


def _moment(p):
    return torch.zeros_like(p, dtype=torch.promote_types(p.dtype, torch.float32))
