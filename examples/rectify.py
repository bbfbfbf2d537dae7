"""Straightens a photographed page and crops its figure: `python examples/rectify.py out.png`."""

import sys

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import mobula

WIDTH, HEIGHT = 300, 400
FIGURE = (40, 110, 260, 330)
# Where the page's corners lie in the photograph, clockwise from the top left.
CORNERS = [(130, 40), (370, 85), (330, 370), (35, 300)]


def homography(sources, targets):
    """The matrix, as a batch of one, that takes four points to four others."""
    rows = []
    for (x, y), (u, v) in zip(sources, targets, strict=True):
        rows += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    return np.append(np.linalg.solve(rows, np.ravel(targets)), 1).reshape(1, 3, 3)


PAGE = [(0, 0), (WIDTH - 1, 0), (WIDTH - 1, HEIGHT - 1), (0, HEIGHT - 1)]


def photograph():
    """Made by Pillow, so that our operators undo a warp that is not their own."""
    page = Image.new("RGB", (WIDTH, HEIGHT), "ivory")
    pen = ImageDraw.Draw(page)
    pen.text((40, 35), "mobula_ops", "black", ImageFont.load_default(40))
    pen.rectangle(FIGURE, "lightsteelblue")
    pen.ellipse((70, 140, 230, 300), "tomato", "black", 3)
    pen.line([(70, 220), (230, 220), (150, 220), (150, 140), (150, 300)], "black", 3)
    pen.text((40, 345), "A circle, if all is well.", "black", ImageFont.load_default(20))
    matrix = homography(CORNERS, PAGE).ravel()[:8]
    style = {"resample": Image.Resampling.BICUBIC, "fillcolor": "slategray"}
    return page.transform((400, 400), Image.Transform.PERSPECTIVE, matrix, **style)


before = np.asarray(photograph(), np.float32).transpose(2, 0, 1)[None]

page = mobula.op.WarpPerspective(before, homography(PAGE, CORNERS), size=(HEIGHT, WIDTH))
crop = mobula.op.ROIAlign(page, np.array([[0, *FIGURE]]), 200, 1.0, 2, aligned=True)
zoomed = mobula.op.Resize(crop, HEIGHT)

gap = np.zeros((1, 3, HEIGHT, 8))
panels = np.concatenate([before, gap, page, gap, zoomed], axis=3)[0].transpose(1, 2, 0)
path = sys.argv[1] if len(sys.argv) > 1 else "rectified.png"
Image.fromarray(panels.round().astype(np.uint8)).save(path)
print("Saved", path)
