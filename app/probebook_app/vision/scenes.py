"""A stand-in for 3D Shapes: a shaded solid on a floor before a wall, from the same six factors."""

import functools

import numpy as np
from matplotlib.colors import hsv_to_rgb
from numpy.typing import NDArray

FACTORS = {"floor": 10, "wall": 10, "object": 10, "scale": 8, "shape": 4, "orientation": 15}
SHAPES = ("cube", "cylinder", "sphere", "capsule")
COUNT = int(np.prod(list(FACTORS.values())))
SIZE = 64

Factors = NDArray[np.int64]
Images = NDArray[np.uint8]
Points = NDArray[np.float32]

_SKY = (0.6, 0.85, 1.0)
_WALL_DISTANCE, _WALL_HEIGHT = 5.0, 2.6
_LIGHT = np.array([-0.45, 0.75, -0.48], np.float32)


def factors_of(indices: NDArray[np.int64]) -> Factors:
    """Give each scene's six factors `(n, 6)`. Scenes are numbered as in 3dshapes.h5."""
    return np.column_stack(np.unravel_index(indices, tuple(FACTORS.values())))


def concepts(factors: Factors) -> dict[str, NDArray[np.bool_]]:
    """Mark the scenes that have each concept.

    Five of the ten hues are warm: magenta, rose, red, orange and yellow-green.
    """
    floor, wall, solid = ((factors[:, :3] + 2) % 10 < 5).T
    return {
        "warm floor": floor,
        "warm wall": wall,
        "warm object": solid,
        "large": factors[:, 3] >= 4,
        "round-topped": factors[:, 4] >= 2,
    }


def render(indices: NDArray[np.int64]) -> Images:
    """Draw the scenes with these numbers, `(n, 64, 64, 3)`."""
    factors = factors_of(indices)
    hues = hsv_to_rgb(np.stack(np.broadcast_arrays(factors[:, :3] / 10, 1.0, 1.0), axis=-1))
    images = np.empty((len(factors), SIZE, SIZE, 3), np.uint8)
    for image, colours, layout in zip(images, hues, factors[:, 3:].tolist(), strict=True):
        surface, light = _trace(*layout)
        image[:] = (255 * np.vstack([colours, _SKY]).astype(np.float32)).take(surface, 0) * light
    return images


@functools.cache
def _trace(scale: int, shape: int, orientation: int) -> tuple[NDArray[np.uint8], Points]:
    """Find what each pixel sees (floor, wall, object, sky), and the light there."""
    solid = functools.partial(_distance, SHAPES[shape], 0.6 + 0.4 * scale / 7)
    eye, rays = _camera(np.radians(-30 + 60 * orientation / 14))
    to_floor = np.where(rays[1] < 0, -eye[1] / np.minimum(rays[1], -1e-9), np.inf)
    across = np.where(rays[[0, 2]] < 0, -_WALL_DISTANCE, _WALL_DISTANCE) - eye[[0, 2]]
    to_walls = np.abs(across) / np.maximum(np.abs(rays[[0, 2]]), 1e-9)
    to_solid = _march(solid, eye, rays)
    depths = np.stack([to_floor, to_walls.min(0), to_solid])
    surface, points = depths.argmin(0), eye + depths.min(0).astype(np.float32) * rays
    nudges = 1e-2 * np.eye(3, dtype=np.float32)[..., None]
    normals = np.stack([solid(points + nudge) - solid(points - nudge) for nudge in nudges]) / 2e-2
    lit = np.isinf(_march(solid, points + 0.05 * _LIGHT[:, None], _LIGHT[:, None]))
    facing = [
        np.full(lit.shape, 0.9),
        0.45 + 0.3 * to_walls.argmin(0),
        (_LIGHT @ normals).clip(0, 1),
    ]
    light = 0.4 + 0.6 * lit * np.choose(surface, facing)
    sky = (surface == 1) & (points[1] > _WALL_HEIGHT)
    surface[sky], light[sky] = 3, 1
    surface = surface.reshape(SIZE, SIZE).astype(np.uint8)
    return surface, light.reshape(SIZE, SIZE, 1).astype(np.float32)


def _camera(angle: float) -> tuple[Points, Points]:
    """Place the eye `(3, 1)` and its unit rays `(3, pixels)` around the solid. Axis 1 is up."""
    right, down = np.meshgrid(*[np.linspace(-0.5, 0.5, SIZE)] * 2)
    rays = np.stack([right.ravel(), -down.ravel() - 0.16, np.ones(SIZE**2)])
    cos, sin = np.cos(angle), np.sin(angle)
    turn = np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])
    rays = turn @ (rays / np.linalg.norm(rays, axis=0))
    return (turn @ [[0], [1.9], [-4.6]]).astype(np.float32), rays.astype(np.float32)


def _distance(shape: str, radius: float, points: Points) -> Points:
    """Give a lower bound on the distance to a solid that stands on the floor at the origin."""
    x, y, z = points
    from_axis, height = np.sqrt(x * x + z * z), np.abs(y - radius)
    if shape == "cube":
        return np.maximum(np.maximum(np.abs(x), np.abs(z)), height) - radius
    if shape == "cylinder":
        return np.maximum(from_axis, height) - radius
    if shape == "capsule":
        height, radius = np.maximum(np.abs(y - 1.3 * radius) - 0.55 * radius, 0), 0.75 * radius
    return np.sqrt(from_axis**2 + height**2) - radius


def _march(solid: "functools.partial[Points]", start: Points, rays: Points) -> Points:
    """Find how far each ray travels to the solid, which is infinite if it misses."""
    travelled = np.zeros(SIZE**2, np.float32)
    for _ in range(40):
        gap = solid(start + travelled * rays)
        travelled += np.minimum(gap, 2)
    return np.where(gap < 0.01, travelled, np.inf)
