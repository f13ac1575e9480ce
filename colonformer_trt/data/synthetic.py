"""Made-up frames, for checks that must work with no data at hand."""

import cv2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.frames import Size


def synthetic_scene(size: Size, seed: int) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """An RGB picture of pink folds with one raised lump, and the lump's mask."""
    random = np.random.default_rng(seed)
    y, x = np.ogrid[0 : 1 : size.height * 1j, 0 : 1 : size.width * 1j]

    def texture(cells: int) -> NDArray:
        coarse = random.standard_normal((cells, cells), np.float32)
        return cv2.resize(coarse, (size.width, size.height), interpolation=cv2.INTER_CUBIC)

    centre_x, centre_y = random.uniform(0.3, 0.7, 2)
    radius_x, radius_y = random.uniform(0.12, 0.22, 2)
    distance = np.hypot((x - centre_x) / radius_x, (y - centre_y) / radius_y).astype(np.float32)
    lump = distance < 1
    dome = np.sqrt(np.clip(1 - distance**2, 0, 1))
    shadow = 0.35 * np.exp(-((6 * (distance - 1)) ** 2))
    light = 0.7 + 0.1 * texture(5) + 0.02 * texture(24) + dome * (0.3 + 0.06 * texture(96)) - shadow
    colour = np.array([[215, 120, 85], [235, 135, 105]], np.float32)[lump.view(np.uint8)]
    return np.clip(light[..., None] * colour, 0, 255).astype(np.uint8), lump


def probe_images(size: Size, scenes: int = 2) -> list[NDArray[np.uint8]]:
    """Scenes, then what a covered lens, glare and a bad cable give.

    The dark and bright frames carry sensor noise. On a perfectly flat frame every pixel rounds
    the same way, and axial attention adds those errors up as it never does on a picture.
    """
    random, shape = np.random.default_rng(0), (size.height, size.width, 3)
    return [
        *(synthetic_scene(size, seed)[0] for seed in range(scenes)),
        *(random.integers(*levels, shape, np.uint8) for levels in ((0, 16), (240, 256), (0, 256))),
    ]
