"""A NumPy reference for FocalLoss, written straight from its definition."""

from __future__ import annotations

from typing import Any

import numpy as np


def reference(logits: Any, targets: Any, alpha: float = 0.25, gamma: float = 2) -> Any:
    log_p, log_q = -np.logaddexp(0, -logits), -np.logaddexp(0, logits)
    positive = alpha * targets * np.exp(log_q) ** gamma * log_p
    return -positive - (1 - alpha) * (1 - targets) * np.exp(log_p) ** gamma * log_q
