// Time is the outer loop and the state is the previous row of y, so memory is read in order.
export void recurrence(uniform int batch, uniform int steps, uniform int channels,
                       const uniform float gates[], const uniform float x[], uniform float y[]) {
  for (uniform int b = 0; b < batch; ++b) {
    for (uniform int t = 0; t < steps; ++t) {
      const uniform int row = (b * steps + t) * channels;
      foreach (c = 0 ... channels) {
        float state = 0;
        if (t > 0) state = y[row - channels + c];
        const float gate = 1 / (1 + exp(-gates[row + c]));
        y[row + c] = gate * state + (1 - gate) * x[row + c];
      }
    }
  }
}
