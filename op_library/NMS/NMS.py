from __future__ import annotations

from typing import Any

import mobula_ops as mobula

from .suppressing import Suppressing


@mobula.op.register
class NMS(Suppressing):
    """Non-maximum suppression: the int64 indices of the boxes to keep, by falling score.

    A box is (x1, y1, x2, y2). A kept box suppresses the later ones whose IoU with it is above the
    threshold. Among equal scores, the lower index comes first.
    """

    mutates = ()

    def forward(self, boxes: Any, scores: Any) -> Any:
        return self.suppress(boxes, scores)
