"""Paints a picture with translucent discs, by gradient descent through a renderer.

The renderer is one forward kernel, and its gradient is derived. The script writes a strip showing
the discs as they move, with the model on the right: `python examples/paint.py [OUTPUT.png]`.
"""

import sys

import numpy as np
import torch
from PIL import Image, ImageDraw

import mobula

render = mobula.from_kernel(
    """
    // Each disc is x, y, radius, red, green, blue and opacity. Later discs cover earlier ones.
    template <typename T>
    MOBULA_KERNEL render_kernel(int64_t pixels, int64_t size, View<const T, 2> discs,
                                View<T, 3> picture, float softness) {
      parfor(pixels, [&](int64_t k) {
        const T x = (k % size + T(0.5)) / size, y = (k / size + T(0.5)) / size;
        T red = 1, green = 1, blue = 1;
        for (int64_t d = 0; d < discs.shape(0); ++d) {
          const T dx = x - discs(d, 0), dy = y - discs(d, 1);
          const T depth = (discs(d, 2) - math::sqrt(dx * dx + dy * dy)) / softness;
          if (depth < -8) continue;
          const T cover = math::sigmoid(depth) * math::sigmoid(discs(d, 6));
          red += cover * (discs(d, 3) - red);
          green += cover * (discs(d, 4) - green);
          blue += cover * (discs(d, 5) - blue);
        }
        T* const pixel = &picture(k / size, k % size, 0);
        pixel[0] = red, pixel[1] = green, pixel[2] = blue;
      });
    }""",
    "discs[n, 7] -> picture[size, size, 3] where pixels = size * size",
)

SIZE, STEPS = 96, 300
canvas = Image.new("RGB", (SIZE, SIZE), "#9fd3f0")
pen = ImageDraw.Draw(canvas)
pen.ellipse((60, 8, 86, 34), "#ffd23f")
pen.ellipse((-40, 62, 140, 150), "#3f9b4b")
pen.rectangle((26, 44, 33, 76), "#6b4226")
pen.ellipse((10, 18, 49, 54), "#1f6b35")
model = torch.tensor(np.asarray(canvas) / 255, dtype=torch.float32)

torch.manual_seed(0)
discs = (torch.rand(60, 7) * torch.tensor([1, 1, 0.2, 1, 1, 1, 1])).requires_grad_()
optimiser = torch.optim.Adam([discs])
frames = []
for step in range(STEPS + 1):
    picture = render(discs, size=SIZE, softness=0.03 * (1 - step / STEPS) + 0.004)
    error = (picture - model).square().mean()
    if step in (0, 10, 60, STEPS):
        frames.append(picture.detach())
        print(f"step {step:3}: mean squared error {error.item():.4f}")
    optimiser.param_groups[0]["lr"] = 0.03 * (1 - step / STEPS)
    optimiser.zero_grad()
    error.backward()
    optimiser.step()

strip = (255 * torch.cat([*frames, model], dim=1).clamp(0, 1)).byte().numpy()
output = sys.argv[1] if len(sys.argv) > 1 else "painting.png"
Image.fromarray(strip).resize((10 * SIZE, 2 * SIZE), Image.Resampling.LANCZOS).save(output)
print(f"Wrote {output}.")
