#include "interleaved.isph"

static inline float linear_light(float value) {
  return select(value <= 0.04045f, value / 12.92f, pow((value + 0.055f) / 1.055f, 2.4f));
}

static inline float lab_curve(float t) {
  return select(t > 0.008856f, pow(t, 1.f / 3), 7.787f * t + 16.f / 116);
}

export void srgb_to_lab(uniform int h, uniform int w, const uniform float rgb[],
                        uniform float lab[]) {
  foreach (i = 0 ... h * w) {
    const float<3> pixel = load3(rgb, i);
    const float r = linear_light(pixel.r), g = linear_light(pixel.g), b = linear_light(pixel.b);
    const float x = lab_curve((0.4124f * r + 0.3576f * g + 0.1805f * b) / 0.9505f);
    const float y = lab_curve(0.2126f * r + 0.7152f * g + 0.0722f * b);
    const float z = lab_curve((0.0193f * r + 0.1192f * g + 0.9505f * b) / 1.089f);
    store3(lab, i, 116 * y - 16, 500 * (x - y), 200 * (y - z));
  }
}
