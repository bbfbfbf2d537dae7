struct State {
  float x, y, vx, vy;
};

static inline State derivative(State s, float drag) {
  const float speed = sqrt(s.vx * s.vx + s.vy * s.vy);
  const State rate = {s.vx, s.vy, -drag * speed * s.vx, -drag * speed * s.vy - 9.81f};
  return rate;
}

static inline State advanced(State s, State rate, uniform float dt) {
  const State next = {s.x + dt * rate.x, s.y + dt * rate.y, s.vx + dt * rate.vx,
                      s.vy + dt * rate.vy};
  return next;
}

export void projectile(uniform int n, const uniform float speed[], const uniform float angle[],
                       const uniform float drag[], uniform float distance[]) {
  const uniform float dt = 0.05f;
  foreach (i = 0 ... n) {
    const float own_drag = drag[i];
    State now = {0, 1, speed[i] * cos(angle[i]), speed[i] * sin(angle[i])};
    float before_x = 0, before_y = 0;
    // The loop is uniform. A ball that has landed keeps its position, and its velocity is unused.
    bool is_flying = true;
    do {
      before_x = select(is_flying, now.x, before_x);
      before_y = select(is_flying, now.y, before_y);
      const State middle = advanced(now, derivative(now, own_drag), dt / 2);
      const State next = advanced(now, derivative(middle, own_drag), dt);
      now.x = select(is_flying, next.x, now.x);
      now.y = select(is_flying, next.y, now.y);
      now.vx = next.vx;
      now.vy = next.vy;
      is_flying = now.y > 0;
    } while (any(is_flying));
    const float fraction = before_y / (before_y - now.y);
    distance[i] = before_x + fraction * (now.x - before_x);
  }
}
