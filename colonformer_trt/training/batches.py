"""Decoded training images, kept on disk or on the GPU, and served in batches."""

import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from colonformer_trt.core.frames import Size
from colonformer_trt.core.progress import track
from colonformer_trt.data.datasets import Sample
from colonformer_trt.data.images import read_image
from colonformer_trt.data.masks import read_mask
from colonformer_trt.data.prefetch import read_ahead

GPU_MEMORY_SHARE = 0.25


class ImageStore:
    """Decodes each sample once, to H×W×4 uint8 (RGB and mask) in a nameless file in `folder`."""

    def __init__(
        self, samples: Sequence[Sample], size: Size, device: torch.device, folder: Path | None
    ) -> None:
        self._device = device
        digest = hashlib.sha256()
        with tempfile.TemporaryFile(dir=folder) as file:
            decoded = read_ahead(partial(_decode, size=size), samples)
            for pixels, own_digest in track(decoded, "Reading images", len(samples)):
                file.write(pixels)
                digest.update(own_digest)
            file.flush()
            mapped = np.memmap(
                file, np.uint8, "r+", shape=(len(samples), size.height, size.width, 4)
            )
        self.sha256 = digest.hexdigest()
        self._pixels = torch.from_numpy(mapped)
        free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
        if mapped.nbytes < GPU_MEMORY_SHARE * free:
            self._pixels = self._pixels.to(device)

    def __len__(self) -> int:
        return len(self._pixels)

    def batches(self, order: np.ndarray, batch: int) -> Iterator[Tensor]:
        """Yield the samples that `order` numbers, on the training device."""
        for rows in torch.from_numpy(order).to(self._pixels.device).split(batch):
            pixels = self._pixels.index_select(0, rows)
            if self._device.type == "cuda" and not pixels.is_cuda:
                pixels = pixels.pin_memory().to(self._device, non_blocking=True)
            yield pixels


def _decode(sample: Sample, size: Size) -> tuple[bytes, bytes]:
    """The stored bytes, and their hash. Resized as at inference: bilinear, no antialiasing."""
    planes = np.dstack([read_image(sample.image), read_mask(sample.mask).astype(np.uint8) * 255])
    pixels = cv2.resize(planes, (size.width, size.height)).tobytes()
    return pixels, hashlib.sha256(pixels).digest()
