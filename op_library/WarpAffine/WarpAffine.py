import mobula_ops as mobula
from mobula_ops.op_library.common.warping import Warping


@mobula.op.register
class WarpAffine(Warping):
    """Warps x (N, C, H, W) by an affine transform.

    `matrix` is (N, 2, 3), and maps each output pixel (x, y, 1) to the coordinates to sample at.
    `size` is the output's (height, width). `border` is "constant" (zero), "replicate", "reflect" or
    "wrap".
    """

    rows = 2
