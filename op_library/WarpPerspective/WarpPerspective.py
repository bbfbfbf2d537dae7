import mobula_ops as mobula
from mobula_ops.op_library.common.warping import Warping


@mobula.op.register
class WarpPerspective(Warping):
    """Samples x (N, C, H, W) where matrix (N, 3, 3) takes each output pixel (x, y, 1).

    `size` is (height, width). `border` is "constant" (zero), "replicate", "reflect" or "wrap".
    """

    rows = 3
