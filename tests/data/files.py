"""Small images, masks and data sets, written by libraries other than the one that reads them."""

import numpy as np
from hypothesis import settings
from PIL import Image

from colonformer_trt.core.frames import Size
from colonformer_trt.data.synthetic import synthetic_scene

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def scene(seed=0, width=64, height=48):
    return synthetic_scene(Size(width, height), seed)


def disc(x=30, y=22, radius=14, width=64, height=48):
    rows, columns = np.ogrid[:height, :width]
    return (columns - x) ** 2 + (rows - y) ** 2 <= radius**2


def paint(mask, colour=255):
    return np.multiply.outer(mask, colour).astype(np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(path, **options)
    return path


def touch_images(root, *names):
    """An 8×6 picture of a white bar on black under each name."""
    for name in names:
        save(root / name, np.pad(np.full((2, 8), 255, np.uint8), ((2, 2), (0, 0))))


def write_set(folder, masks):
    """A set with one image for each name and mask in `masks`."""
    for seed, (name, mask) in enumerate(masks.items()):
        save(folder / "images" / f"{name}.png", scene(seed, *mask.shape[::-1])[0])
        save(folder / "masks" / f"{name}.png", paint(mask))
    return folder
