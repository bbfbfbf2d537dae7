"""Each plain kernel in parallel Numba.

A Python float would turn float32 arithmetic into float64, so every constant is wrapped in `f32`.
"""

from __future__ import annotations

import math

import numba
import numpy as np
from numba import prange

from plain_kernels.cases import Array

parallel = numba.njit(parallel=True, fastmath=True, error_model="numpy")
inline = numba.njit(inline="always", fastmath=True, error_model="numpy")

f32 = np.float32
ZERO, ONE = f32(0), f32(1)
K = 8

Vec3 = tuple[float, float, float]
State = tuple[float, float, float, float]


@inline
def load(points: Array, i: int) -> Vec3:
    return points[i, 0], points[i, 1], points[i, 2]


@inline
def minus(a: Vec3, b: Vec3) -> Vec3:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline
def dot(a: Vec3, b: Vec3) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vec3, b: Vec3) -> Vec3:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@parallel
def closest_point(
    n: int, m: int, queries: Array, points: Array, distance: Array, index: Array
) -> None:
    for i in prange(n):
        query = load(queries, i)
        best, best_j = f32(1e30), 0
        for j in range(m):
            delta = minus(query, load(points, j))
            d = dot(delta, delta)
            if d < best:
                best, best_j = d, j
        distance[i] = math.sqrt(best)
        index[i] = best_j


@parallel
def forces(n: int, position: Array, mass: Array, force: Array) -> None:
    for i in prange(n):
        here = load(position, i)
        x, y, z = ZERO, ZERO, ZERO
        for j in range(n):
            delta = minus(load(position, j), here)
            squared = f32(0.01) + dot(delta, delta)
            pull = mass[j] / (squared * math.sqrt(squared))
            x += pull * delta[0]
            y += pull * delta[1]
            z += pull * delta[2]
        force[i, 0], force[i, 1], force[i, 2] = mass[i] * x, mass[i] * y, mass[i] * z


@parallel
def composite(
    h: int,
    w: int,
    m: int,
    means: Array,
    conics: Array,
    opacities: Array,
    colours: Array,
    image: Array,
) -> None:
    for row in prange(h):
        for column in range(w):
            light, red, green, blue = ONE, ZERO, ZERO, ZERO
            for j in range(m):
                dx, dy = means[j, 0] - f32(column), means[j, 1] - f32(row)
                a, b, c = load(conics, j)
                power = f32(-0.5) * (a * dx * dx + c * dy * dy) - b * dx * dy
                if power < f32(-8):
                    continue
                alpha = min(f32(0.99), opacities[j] * math.exp(power))
                red += colours[j, 0] * (alpha * light)
                green += colours[j, 1] * (alpha * light)
                blue += colours[j, 2] * (alpha * light)
                light *= ONE - alpha
                if light < f32(1e-3):
                    break
            image[row, column, 0], image[row, column, 1], image[row, column, 2] = red, green, blue


@parallel
def recurrence(batch: int, steps: int, channels: int, gates: Array, x: Array, y: Array) -> None:
    for b in prange(batch):
        for c in range(channels):
            state = ZERO
            for t in range(steps):
                gate = ONE / (ONE + math.exp(-gates[b, t, c]))
                state = gate * state + (ONE - gate) * x[b, t, c]
                y[b, t, c] = state


@parallel
def hash_grid(
    n: int, levels: int, size: int, points: Array, resolutions: Array, table: Array, features: Array
) -> None:
    for i in prange(n):
        for level in range(levels):
            scale = f32(resolutions[level])
            sx, sy, sz = points[i, 0] * scale, points[i, 1] * scale, points[i, 2] * scale
            x, y, z = math.floor(sx), math.floor(sy), math.floor(sz)
            u, v, w = sx - f32(x), sy - f32(y), sz - f32(z)
            first, second = ZERO, ZERO
            for corner in range(8):
                a, b, c = corner & 1, (corner >> 1) & 1, corner >> 2
                weight = (u if a else ONE - u) * (v if b else ONE - v) * (w if c else ONE - w)
                slot = np.uint32(
                    ((x + a) ^ (y + b) * 2654435761 ^ (z + c) * 805459861) & (size - 1)
                )
                first += weight * table[level, slot, 0]
                second += weight * table[level, slot, 1]
            features[i, level, 0], features[i, level, 1] = first, second


@inline
def scene_distance(x: float, y: float, z: float, major: float, minor: float) -> float:
    ring = math.sqrt(x * x + z * z) - major
    return min(math.sqrt(ring * ring + y * y) - minor, y + ONE)


@parallel
def sphere_trace(n: int, eye: Array, directions: Array, radii: Array, depth: Array) -> None:
    for i in prange(n):
        x, y, z = load(directions, i)
        t, steps = ZERO, 0
        while steps < 64 and t < f32(20):
            d = scene_distance(eye[0] + t * x, eye[1] + t * y, eye[2] + t * z, radii[0], radii[1])
            if d < f32(1e-3):
                break
            t += d
            steps += 1
        depth[i] = t


@parallel
def bilateral(h: int, w: int, size: int, x: Array, window: Array, y: Array) -> None:
    for row in prange(h):
        for column in range(w):
            total, weights = ZERO, ZERO
            for a in range(size):
                r = min(max(row + a - size // 2, 0), h - 1)
                for b in range(size):
                    value = x[r, min(max(column + b - size // 2, 0), w - 1)]
                    difference = value - x[row, column]
                    weight = window[a, b] * math.exp(f32(-8) * difference * difference)
                    total += weight * value
                    weights += weight
            y[row, column] = total / weights


@parallel
def bilinear(
    n: int, channels: int, h: int, w: int, image: Array, xy: Array, samples: Array
) -> None:
    for i in prange(n):
        left, top = math.floor(xy[i, 0]), math.floor(xy[i, 1])
        u, v = xy[i, 0] - f32(left), xy[i, 1] - f32(top)
        has_left, has_right = 0 <= left < w, 0 <= left + 1 < w
        has_top, has_bottom = 0 <= top < h, 0 <= top + 1 < h
        for c in range(channels):
            upper = (ONE - u) * (image[c, top, left] if has_top and has_left else ZERO)
            upper += u * (image[c, top, left + 1] if has_top and has_right else ZERO)
            lower = (ONE - u) * (image[c, top + 1, left] if has_bottom and has_left else ZERO)
            lower += u * (image[c, top + 1, left + 1] if has_bottom and has_right else ZERO)
            samples[c, i] = (ONE - v) * upper + v * lower


@parallel
def csr_product(
    rows: int, starts: Array, columns: Array, values: Array, x: Array, y: Array
) -> None:
    for row in prange(rows):
        total = ZERO
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total


@parallel
def k_nearest(
    n: int, m: int, queries: Array, points: Array, distances: Array, indices: Array
) -> None:
    # Numba has no arrays on the stack, so the insertion works in the outputs.
    for i in prange(n):
        query = load(queries, i)
        for k in range(K):
            distances[i, k], indices[i, k] = f32(1e30), -1
        for j in range(m):
            delta = minus(query, load(points, j))
            d = dot(delta, delta)
            if d >= distances[i, K - 1]:
                continue
            k = K - 1
            while k > 0 and distances[i, k - 1] > d:
                distances[i, k], indices[i, k] = distances[i, k - 1], indices[i, k - 1]
                k -= 1
            distances[i, k], indices[i, k] = d, j


@parallel
def spline(n: int, pieces: int, knots: Array, coefficients: Array, x: Array, y: Array) -> None:
    for i in prange(n):
        low, high = 0, pieces
        while high - low > 1:
            middle = (low + high) // 2
            if knots[middle] <= x[i]:
                low = middle
            else:
                high = middle
        t = x[i] - knots[low]
        value = ZERO
        for k in range(3, -1, -1):
            value = value * t + coefficients[low, k]
        y[i] = value


@inline
def intersect(origin: Vec3, direction: Vec3, a: Vec3, b: Vec3, c: Vec3) -> float:
    ab, ac = minus(b, a), minus(c, a)
    p = cross(direction, ac)
    determinant = dot(ab, p)
    if abs(determinant) < f32(1e-8):
        return -ONE
    inverse = ONE / determinant
    s = minus(origin, a)
    u = dot(s, p) * inverse
    if u < ZERO or u > ONE:
        return -ONE
    q = cross(s, ab)
    v = dot(direction, q) * inverse
    if v < ZERO or u + v > ONE:
        return -ONE
    return dot(ac, q) * inverse


@parallel
def ray_triangle(
    n: int, m: int, origins: Array, directions: Array, triangles: Array, depth: Array, hit: Array
) -> None:
    corners = triangles.reshape(3 * m, 3)
    for i in prange(n):
        origin, direction = load(origins, i), load(directions, i)
        nearest, nearest_j = f32(100), -1
        for j in range(m):
            a, b, c = load(corners, 3 * j), load(corners, 3 * j + 1), load(corners, 3 * j + 2)
            t = intersect(origin, direction, a, b, c)
            if ZERO < t < nearest:
                nearest, nearest_j = t, j
        depth[i], hit[i] = nearest, nearest_j


@parallel
def splat(n: int, h: int, w: int, xy: Array, values: Array, grid: Array) -> None:
    # Numba has no atomics on a CPU, so each thread adds into a grid of its own.
    threads = numba.get_num_threads()
    grids = np.zeros((threads, h, w), f32)
    for thread in prange(threads):
        own = grids[thread]
        for i in range(n * thread // threads, n * (thread + 1) // threads):
            left, top = math.floor(xy[i, 0]), math.floor(xy[i, 1])
            if 0 <= left < w - 1 and 0 <= top < h - 1:
                u, v = xy[i, 0] - f32(left), xy[i, 1] - f32(top)
                own[top, left] += values[i] * (ONE - v) * (ONE - u)
                own[top, left + 1] += values[i] * (ONE - v) * u
                own[top + 1, left] += values[i] * v * (ONE - u)
                own[top + 1, left + 1] += values[i] * v * u
    for row in prange(h):
        for thread in range(threads):
            for column in range(w):
                grid[row, column] += grids[thread, row, column]


@parallel
def haversine(n: int, m: int, starts: Array, ends: Array, distances: Array) -> None:
    for i in prange(n):
        cosine = math.cos(starts[i, 0])
        for j in range(m):
            north = math.sin((ends[j, 0] - starts[i, 0]) / f32(2))
            east = math.sin((ends[j, 1] - starts[i, 1]) / f32(2))
            a = north * north + cosine * math.cos(ends[j, 0]) * east * east
            distances[i, j] = f32(2 * 6371) * math.atan2(math.sqrt(a), math.sqrt(ONE - a))


@parallel
def depthwise(
    batch: int,
    channels: int,
    h: int,
    w: int,
    size: int,
    x: Array,
    filters: Array,
    bias: Array,
    y: Array,
) -> None:
    pad = size // 2
    for c in prange(channels):
        for n in range(batch):
            for row in range(h):
                for column in range(w):
                    total = bias[c]
                    for a in range(size):
                        for b in range(size):
                            in_row, in_column = row + a - pad, column + b - pad
                            if 0 <= in_row < h and 0 <= in_column < w:
                                total += filters[c, a, b] * x[n, c, in_row, in_column]
                    y[n, c, row, column] = total


@parallel
def rbf_matrix(
    n: int, m: int, features: int, a: Array, b: Array, length_scale: Array, covariance: Array
) -> None:
    width = f32(2) * length_scale[0] * length_scale[0]
    for i in prange(n):
        for j in range(m):
            squared = ZERO
            for k in range(features):
                delta = a[i, k] - b[j, k]
                squared += delta * delta
            covariance[i, j] = math.exp(-squared / width)


@inline
def derivative(s: State, drag: float) -> State:
    speed = math.sqrt(s[2] * s[2] + s[3] * s[3])
    return s[2], s[3], -drag * speed * s[2], -drag * speed * s[3] - f32(9.81)


@inline
def advanced(s: State, rate: State, dt: float) -> State:
    return s[0] + dt * rate[0], s[1] + dt * rate[1], s[2] + dt * rate[2], s[3] + dt * rate[3]


@parallel
def projectile(n: int, speed: Array, angle: Array, drag: Array, distance: Array) -> None:
    dt = f32(0.05)
    for i in prange(n):
        now = ZERO, ONE, speed[i] * math.cos(angle[i]), speed[i] * math.sin(angle[i])
        before = now
        while now[1] > ZERO:
            before = now
            middle = advanced(now, derivative(now, drag[i]), dt / f32(2))
            now = advanced(now, derivative(middle, drag[i]), dt)
        fraction = before[1] / (before[1] - now[1])
        distance[i] = before[0] + fraction * (now[0] - before[0])


@inline
def linear_light(value: float) -> float:
    if value <= f32(0.04045):
        return value / f32(12.92)
    return ((value + f32(0.055)) / f32(1.055)) ** f32(2.4)


@inline
def lab_curve(t: float) -> float:
    return t ** f32(1 / 3) if t > f32(0.008856) else f32(7.787) * t + f32(16 / 116)


@parallel
def srgb_to_lab(h: int, w: int, rgb: Array, lab: Array) -> None:
    for row in prange(h):
        for column in range(w):
            r = linear_light(rgb[row, column, 0])
            g = linear_light(rgb[row, column, 1])
            b = linear_light(rgb[row, column, 2])
            x = lab_curve((f32(0.4124) * r + f32(0.3576) * g + f32(0.1805) * b) / f32(0.9505))
            y = lab_curve(f32(0.2126) * r + f32(0.7152) * g + f32(0.0722) * b)
            z = lab_curve((f32(0.0193) * r + f32(0.1192) * g + f32(0.9505) * b) / f32(1.089))
            lab[row, column, 0] = f32(116) * y - f32(16)
            lab[row, column, 1] = f32(500) * (x - y)
            lab[row, column, 2] = f32(200) * (y - z)
