import mobula

# A bare name on the right is an input that is written in place.
mobula.from_kernel(mobula.func.adamw, "p[*n], g[*n], m[*n], v[*n] -> p, m, v")
